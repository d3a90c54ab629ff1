# demo, test and install each set up all that they need.
.PHONY: demo test install lint crds images bench

demo: install
	@examples/demo.sh

test:
	@scripts/setup.sh test
	.venv/bin/pytest -n 4 --dist loadgroup --durations 10

install:
	@scripts/setup.sh

lint:
	@scripts/setup.sh test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

crds: install
	.venv/bin/python -c "from orchestrator.platform.crds import chart_template as t; print(t(), end='')" > helm/templates/crds.yaml

# Builds the controller and both sandbox images. With REGISTRY=registry.example.com/team it also pushes them.
images: install
	@REGISTRY="$(REGISTRY)" TAG="$(TAG)" scripts/images.sh

# About 30 minutes. It installs the peers into a cache of their own.
bench:
	@scripts/setup.sh test
	PATH="$(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$$PATH" .venv/bin/python -m benchmarks.compare
	.venv/bin/python -m benchmarks.server
	.venv/bin/python -m benchmarks.features
	[ -z "$$TEST_KUBECONFIG" ] || .venv/bin/python -m benchmarks.cluster
