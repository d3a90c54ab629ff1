# demo, test and install each set up all that they need.
.PHONY: demo test install lint bench

demo: install
	@examples/demo.sh

test:
	@scripts/setup.sh test
	.venv/bin/pytest -n 3 --dist worksteal

install:
	@scripts/setup.sh

lint:
	@scripts/setup.sh test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo
