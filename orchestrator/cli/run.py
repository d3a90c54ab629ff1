"""The commands that start Runs, and take them up again."""

import functools
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from orchestrator.cli import batch
from orchestrator.cli.common import (
    AsJson,
    BackendOption,
    CeilingFile,
    Namespace,
    Positive,
    RunName,
    ServerUrl,
    open_desk,
    print_json,
    say,
    warn,
)
from orchestrator.cli.progress import Progress
from orchestrator.cli.supervise import summarize, supervise
from orchestrator.desk.launch import launcher, remote_launcher
from orchestrator.errors import InvalidInput, Phase
from orchestrator.record.status import StoredRun
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.data import Json
from orchestrator.spec.load import Sourced, from_options
from orchestrator.spec.run import Run


def run(
    *files: Annotated[Path, Parameter(allow_leading_hyphen=False)],
    task: str | None = None,
    input: list[Path] | None = None,
    output: list[str] | None = None,
    check: list[str] | None = None,
    policy: str | None = None,
    model: str | None = None,
    backend: BackendOption = "auto",
    out: Path = Path("results"),
    parallel: Positive = 32,
    each: Path | None = None,
    label: list[str] | None = None,
    junit: Path | None = None,
    ceiling: CeilingFile = None,
    server: ServerUrl = None,
    namespace: Namespace = None,
    detach: bool = False,
    quiet: bool = False,
    as_json: AsJson = False,
) -> int:
    """Run the Runs in manifest files, or one task.

    Parameters
    ----------
    files: Manifests, or folders of them.
    task: A task to run, in place of a Run manifest.
    input: With --task: a file or folder for the workspace.
    output: With --task: a path or glob to keep.
    check: With --task: a command that must pass.
    policy: With --task: the Policy's name.
    model: The model's name at the default endpoint.
    out: Where each Run's folder of results goes.
    parallel: How many Runs go at once.
    each: A JSON Lines file. Each Run goes once for each row, with the row's values as environment variables.
    label: KEY=VALUE, added to every Run.
    junit: A file for a JUnit summary.
    detach: With --server: print each Run's id, and do not wait.
    quiet: Show no progress.
    """
    catalog = Catalog.of_files(files, model)
    runs = catalog.own(Run)
    if task is not None and not runs:
        runs = [
            task_run(
                task,
                input or [],
                {"outputs": output, "policy": policy, "checks": [{"command": c} for c in check or ()]},
            )
        ]
    elif task is not None or input or output or check or policy:
        raise InvalidInput("--task, with --input, --output, --check and --policy, takes the place of a Run manifest")
    if not runs:
        raise InvalidInput("there is no Run to run; give a file that holds one (see `orchestrator init`), or --task")
    if bad := next((pair for pair in label or () if not all(pair.partition("=")[:2])), None):
        raise InvalidInput(f"--label {bad}: write it as KEY=VALUE")
    labels = dict(pair.partition("=")[::2] for pair in label or ())
    runs = [Sourced(entry.manifest.labelled(labels), entry.source) for entry in runs]
    runs = list(batch.for_each(runs, batch.read_rows(each))) if each else runs
    if (detach or namespace) and not server:
        raise InvalidInput("--detach and --namespace are for use with --server")
    if detach and server:
        for started in remote_launcher(server, catalog, ceiling, namespace, out, warn).submit(runs):
            print_json(started.as_manifest) if as_json else say(started.status.id)
        return 0
    starter = launcher(server, catalog, ceiling, namespace, out, warn, backend, parallel)
    if junit:  # A path that cannot be written is found now, and no older summary passes for this one.
        write_summary(junit, [])
    on_end = functools.partial(summarize, as_json=as_json, with_report=len(runs) == 1)
    ends = supervise(starter.launch(runs), Progress(len(runs) > 1, quiet), on_end)
    if junit:
        write_summary(junit, ends)
    if len(ends) > 1 and not as_json:
        phases = [end.status.phase for end in ends]
        say(", ".join(f"{phases.count(phase)} {phase}" for phase in Phase if phase in phases), "bold")
    return max(end.status.exit_code for end in ends)


def task_run(task: str, inputs: list[Path], options: Json, name: str = "task") -> Sourced[Run]:
    """One folder becomes the workspace; several keep their names."""
    sources = [{"from": str(path), "to": "." if len(inputs) == 1 else path.resolve().name} for path in inputs]
    return from_options(Run, name, {"task": task, "inputs": sources, **options}, "the options")


def write_summary(path: Path, results: list[StoredRun]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(batch.junit(results))
    except OSError as error:
        raise InvalidInput(f"--junit {path}: {error.strerror}") from None


def resume(
    run: RunName,
    /,
    *,
    out: Path = Path("results"),
    server: ServerUrl = None,
    quiet: bool = False,
    as_json: AsJson = False,
) -> int:
    """Go on with a Run whose process was killed, in its own sandbox. No command runs twice.

    Parameters
    ----------
    out: With --server, where the Run has gone on by itself: where its results are brought.
    quiet: Show no progress.
    """
    launch = launcher(server, Catalog(), None, None, out, warn).resume(open_desk(server).find(run))
    on_end = functools.partial(summarize, as_json=as_json, with_report=True)
    return supervise(launch, Progress(False, quiet), on_end)[0].status.exit_code


def download(
    run: RunName, /, *, out: Path = Path("results"), server: ServerUrl = None, as_json: AsJson = False
) -> None:
    """Copy a Run's results, as last saved, into a new folder.

    Parameters
    ----------
    out: Where that folder goes.
    """
    from orchestrator.desk.download import download as bring

    folder = bring(desk := open_desk(server), found := desk.find(run), out)
    print_json({"run": found.status.id, "folder": str(folder)}) if as_json else say(os.path.relpath(folder))
