"""The run command."""

import asyncio
import contextlib
import functools
import itertools
import os
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from orchestrator.cli import batch
from orchestrator.cli.common import (
    PHASE_STYLES,
    AsJson,
    CeilingFile,
    RunName,
    open_store,
    print_json,
    say,
    wait_for,
    warn,
)
from orchestrator.cli.progress import Progress
from orchestrator.cli.timeline import headline, totals
from orchestrator.controller.controller import Controller, LocalController
from orchestrator.controller.plan import Plan, Planner
from orchestrator.errors import EXIT_CODES, InvalidInput, Phase, Stop
from orchestrator.locations import home
from orchestrator.record import otlp_settings
from orchestrator.record.recorder import Listener
from orchestrator.record.status import Status
from orchestrator.record.store import Store
from orchestrator.sandbox.backend import BackendName
from orchestrator.spec.base import Json
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.load import Sourced, from_options
from orchestrator.spec.run import Run

SHOWN_REPORT_LINES = 40
OnEnd = Callable[[Plan, Status], None]
Started = list[tuple[Plan, asyncio.Task[Status]]]


def run(
    *files: Annotated[Path, Parameter(allow_leading_hyphen=False)],
    task: str | None = None,
    input: list[Path] | None = None,
    output: list[str] | None = None,
    check: list[str] | None = None,
    policy: str | None = None,
    model: str | None = None,
    backend: Annotated[BackendName, Parameter(env_var="ORCHESTRATOR_BACKEND")] = "auto",
    out: Path = Path("results"),
    parallel: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 32,
    each: Path | None = None,
    label: list[str] | None = None,
    junit: Path | None = None,
    ceiling: CeilingFile = None,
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
    backend: auto takes Docker if it answers, else local.
    out: Where each Run's folder of results goes.
    parallel: How many Runs go at once.
    each: A JSON Lines file. Each Run goes once for each row, with the row's values as environment variables.
    label: KEY=VALUE, added to every Run.
    junit: A file for a JUnit summary.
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
    planner = Planner(catalog, Catalog.of_operator(ceiling))
    plans = [planner.plan(entry) for entry in (batch.for_each(runs, batch.read_rows(each)) if each else runs)]
    if junit:
        write_summary(
            junit, []
        )  # A path that cannot be written is found now, and no older summary passes for this one.

    on_end = functools.partial(summarize, as_json=as_json, with_report=len(plans) == 1)
    statuses = wait_for(run_plans(plans, backend, parallel, out, Progress(len(plans) > 1, quiet), on_end))
    if junit:
        write_summary(junit, [(plan.run, status) for plan, status in zip(plans, statuses, strict=True)])
    if len(plans) > 1 and not as_json:
        phases = [status.phase for status in statuses]
        say(", ".join(f"{phases.count(phase)} {phase}" for phase in Phase if phase in phases), "bold")
    return max(status.exit_code for status in statuses)


def task_run(task: str, inputs: list[Path], options: Json) -> Sourced[Run]:
    """One folder becomes the workspace; several keep their names."""
    sources = [{"from": str(path), "to": "." if len(inputs) == 1 else path.resolve().name} for path in inputs]
    return from_options(Run, "task", {"task": task, "inputs": sources, **options}, "the options")


def write_summary(path: Path, results: list[tuple[Run, Status]]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(batch.junit(results))
    except OSError as error:
        raise InvalidInput(f"--junit {path}: {error.strerror}") from None


def resume(run: RunName, /, *, quiet: bool = False, as_json: AsJson = False) -> int:
    """Go on with a Run whose process was killed, in its own sandbox. No command runs twice.

    Parameters
    ----------
    quiet: Show no progress.
    """
    on_end = functools.partial(summarize, as_json=as_json, with_report=True)
    return go_on(open_store().find(run).status.id, None, quiet, on_end).exit_code


def go_on(run_id: str, only_to_stop: Stop | None, quiet: bool, on_end: OnEnd) -> Status:
    def start(controller: Controller) -> Started:
        running = controller.resume(run_id)
        if only_to_stop:
            controller.stop_all(only_to_stop)
        return [(controller.executions[run_id].plan, running)]

    return wait_for(supervise(start, "auto", 1, Progress(False, quiet), on_end))[0]


async def run_plans(
    plans: list[Plan], backend: BackendName, parallel: int, out: Path, progress: Progress, on_end: OnEnd
) -> list[Status]:
    return await supervise(
        lambda controller: [(plan, controller.submit(plan, out)) for plan in plans], backend, parallel, progress, on_end
    )


async def supervise(
    start: Callable[[Controller], Started], backend: BackendName, parallel: int, progress: Progress, on_end: OnEnd
) -> list[Status]:
    async def finish(plan: Plan, running: Awaitable[Status]) -> Status:
        status = await running
        progress.clear()
        with contextlib.suppress(OSError):
            on_end(plan, status)
        return status

    with contextlib.ExitStack() as stack:
        async with LocalController(
            Store(home()), backend, parallel, [progress, *export_telemetry(stack)]
        ) as controller:
            progress.deliver = controller.deliver
            stop_on_signals(controller, progress)
            stack.callback(asyncio.create_task(progress.animate()).cancel)
            ends = await asyncio.gather(*itertools.starmap(finish, start(controller)), return_exceptions=True)
    for end in ends:
        if isinstance(end, BaseException):
            raise end
    return [end for end in ends if isinstance(end, Status)]


def export_telemetry(stack: contextlib.ExitStack) -> list[Listener]:
    if not (otlp_settings.endpoint("TRACES") or otlp_settings.endpoint("METRICS")):
        return []
    from orchestrator.record.otlp import Telemetry

    def close() -> None:
        if problem := telemetry.close():
            hint = " Only http/protobuf is spoken, not gRPC." * (otlp_settings.setting("TRACES", "PROTOCOL") == "grpc")
            warn(f"Some telemetry was not exported; the record is whole. {problem:.200}{hint}")

    try:
        telemetry = Telemetry()
    except ValueError as error:
        raise InvalidInput(f"the OTEL_* variables: {error}") from None
    stack.callback(close)
    return [telemetry.listener]


def stop_on_signals(controller: Controller, progress: Progress) -> None:
    received: list[signal.Signals] = []

    def on_signal(number: signal.Signals) -> None:
        received.append(number)
        controller.stop_all(
            Stop("Cancelled", "interrupted by Ctrl-C" if number == signal.SIGINT else f"ended by {number.name}")
        )
        if received.count(signal.SIGINT) == 2:
            progress.print("Saving the work. Press Ctrl-C once more to leave without it.", "warn")
        elif received.count(signal.SIGINT) > 2:
            os._exit(EXIT_CODES[Phase.Cancelled])

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)


def summarize(plan: Plan, status: Status, as_json: bool, with_report: bool) -> None:
    if as_json:
        return print_json({**plan.secrets.scrub(plan.run.dump(exclude_unset=True)), "status": status.dump()})
    if with_report and status.phase is Phase.Succeeded:
        lines = status.report.splitlines()
        say(
            "\n".join(
                ["", *lines[:SHOWN_REPORT_LINES], *["[the report goes on]"] * (len(lines) > SHOWN_REPORT_LINES), ""]
            )
        )
    say(f"{headline(plan.run.name, status)}: {status.message}", PHASE_STYLES.get(status.phase))
    saved = f"; results in {os.path.relpath(status.results)}" if status.results else ""
    say(f"  {totals(status)}{saved}; more with `orchestrator show {status.id}`", "dim")
    return print(end="", flush=True)
