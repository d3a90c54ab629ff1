"""Commands that come before a first Run."""

from pathlib import Path
from typing import Literal

from cyclopts import App

from orchestrator.cli.common import AsJson, CeilingFile, print_json, say, wait_for, warn
from orchestrator.errors import InvalidInput

image = App(name="image", help="Build the sandbox images.")

STARTER = """\
# Run it with `orchestrator run {file}`. It needs a model: set OPENAI_MODEL, with OPENAI_API_KEY or OPENAI_BASE_URL.
apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata:
  name: first-run
spec:
  task: Read the files in the workspace, and say in summary.md what they are for.
  policy: default       # or strict, read-only, vet-package, or a Policy of your own
  inputs:
    - from: .           # a copy goes into /workspace, without .env and key files
  outputs: [summary.md] # the report and a patch of all changes are always kept
  limits:
    time: 10m
    steps: 50
    tokens: 1M
  checks:
    - file: summary.md
    # - command: python3 -m pytest
"""


def init(file: Path = Path("run.yaml"), /, *, as_json: AsJson = False) -> None:
    """Write a Run manifest to start from."""
    file = file / "run.yaml" if file.is_dir() else file
    try:
        with file.open("x") as manifest:
            manifest.write(STARTER.format(file=file.name))
    except OSError as error:
        raise InvalidInput(f"{file}: {error.strerror}") from None
    print_json({"file": str(file)}) if as_json else say(f"Wrote {file}. Edit its task, then: orchestrator run {file}")


def validate(*files: Path, ceiling: CeilingFile = None, as_json: AsJson = False) -> None:
    """Check manifests, and what they name, without running anything. No key is needed."""
    from orchestrator.controller.plan import Planner
    from orchestrator.gate.rules import Policies
    from orchestrator.spec.catalog import Catalog
    from orchestrator.spec.policy import Policy
    from orchestrator.spec.run import Run

    catalog = Catalog.of_files(files)
    if not catalog.given:
        raise InvalidInput("there is no manifest to check")
    Policies([catalog.policy(entry.manifest.name) for entry in catalog.own(Policy)])
    planner = Planner(catalog, Catalog.of_operator(ceiling), has_secrets=False)
    for run in catalog.own(Run):
        for note in planner.plan(run).ceiling.take_notes():
            warn(f"{run.source}: {note}")
    for entry in catalog.given:
        manifest = entry.manifest
        print_json(manifest.dump(exclude_unset=True)) if as_json else say(
            f"{entry.source}: the {manifest.kind} {manifest.name} is valid"
        )


@image.command
def build(
    recipe: Literal["default", "minimal"] = "default",
    /,
    *,
    base: str | None = None,
    fresh: bool = False,
    as_json: AsJson = False,
) -> None:
    """Build a sandbox image. A first Run does so itself.

    Parameters
    ----------
    recipe: minimal has the core set alone.
    base: A Debian image to build on, or `bootstrap` to make one from Debian's packages.
    fresh: Use no cached layer, so as to get updated packages.
    """
    from orchestrator.sandbox.docker import images
    from orchestrator.sandbox.docker.engine import Engine

    async def build_image() -> str:
        return str((await images.build(await Engine.open(), recipe, warn, base, fresh))["Id"])

    digest = wait_for(build_image())
    print_json({"image": images.TAGS[recipe], "digest": digest}) if as_json else say(f"{images.TAGS[recipe]} {digest}")
