"""Commands about Runs that are going on or over."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from orchestrator.cli.common import (
    PHASE_STYLES,
    AsJson,
    Follow,
    Namespace,
    RunName,
    Selector,
    ServerUrl,
    Whole,
    open_desk,
    print_json,
    print_table,
    say,
    warn,
)
from orchestrator.desk.desk import Answer
from orchestrator.desk.timeline import cost, headline
from orchestrator.errors import Phase, Stop
from orchestrator.locations import whoami
from orchestrator.record import events
from orchestrator.record.status import StoredRun
from orchestrator.spec.data import Json

CANCEL_SECONDS = 30


def list_runs(
    *,
    selector: Selector = "",
    phase: list[Phase] | None = None,
    limit: Whole = 50,
    namespace: Namespace = None,
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """List Runs, newest first.

    Parameters
    ----------
    phase: Only Runs in this phase.
    limit: At most so many; 0 for all.
    """
    runs = open_desk(server).runs(selector, phase or (), namespace, limit or None, manifests=as_json)
    if as_json:
        for run in runs:
            print_json(run.as_manifest)
        return
    rows = [
        [
            status.id,
            run.reference.lstrip("/") + " [replay]" * status.replay,
            status.phase,
            status.reason,
            f"{status.created_at.astimezone():%Y-%m-%d %H:%M}" if status.created_at else "",
            f"{status.seconds:.1f} s" if status.seconds else "",
            f"{status.usage.tokens:,}",
            cost(status),
        ]
        for run in runs
        for status in [run.status]
    ]
    print_table(["ID", "NAME", "PHASE", "REASON", "STARTED", "TIME", "TOKENS", "COST"], rows)


def logs(run: RunName, /, *, follow_run: Follow = False, server: ServerUrl = None, as_json: AsJson = False) -> None:
    """Print a Run's calls with their output."""
    desk = open_desk(server)
    for entry in desk.follow(desk.find(run).status.id, float("inf") if follow_run else 0):
        match event := entry.event:
            case _ if as_json:
                print(entry.line)
            case events.RunPinned(replay=True):
                say("[replay]", "dim")
            case events.CallDecided() if event.origin != "exec":
                say(f"$ {event.summary}", "bold")
            case events.ToolReturned():
                say(event.output.removesuffix("\n"))
            case events.ModelReplied(role="agent") if event.text.strip():
                say(event.text.strip(), "dim")
            case events.RunEnded():
                say(f"{event.phase} ({event.reason}): {event.message}", PHASE_STYLES.get(event.phase))
        print(end="", flush=follow_run)


def cancel(run: RunName, /, *, server: ServerUrl = None, as_json: AsJson = False) -> None:
    """Stop a Run, keeping its work."""
    found = (desk := open_desk(server)).find(run)
    if found.status.reason == "Interrupted" and not server:
        take_up_to_stop(found)
    else:
        desk.cancel(found.status.id)
    for _ in desk.follow(found.status.id, CANCEL_SECONDS):
        pass
    found = desk.find(found.status.id)
    print_json(found.as_manifest) if as_json else say(headline(found.name, found.status))


def take_up_to_stop(run: StoredRun) -> None:
    """No process has the Run, and its work is still in its sandbox."""
    from orchestrator.cli.progress import Progress
    from orchestrator.cli.supervise import supervise
    from orchestrator.controller.plan import Planner
    from orchestrator.desk.launch import Here
    from orchestrator.spec.catalog import Catalog

    launch = Here(Planner(Catalog()), Path(), warn).resume(run, Stop("Cancelled", f"cancelled by {whoami()}"))
    supervise(launch, Progress(False, quiet=True), lambda _: None)


ApprovalId = Annotated[int | None, Parameter(name="--id", help="Answer only if this is the approval that waits.")]
ForRun = Annotated[bool, Parameter(help="Give the same answer whenever the same rules ask again in this Run.")]
Comment = Annotated[str, Parameter(help="Goes to the model and into the record.")]


def approve(
    run: RunName,
    /,
    *,
    approval: ApprovalId = None,
    for_run: ForRun = False,
    comment: Comment = "",
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """Let a waiting call run."""
    answer(
        run, approval, {"approved": True, "scope": "run" if for_run else "once", "comment": comment}, server, as_json
    )


def reject(
    run: RunName,
    /,
    *,
    approval: ApprovalId = None,
    for_run: ForRun = False,
    comment: Comment = "",
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a waiting call."""
    answer(
        run, approval, {"approved": False, "scope": "run" if for_run else "once", "comment": comment}, server, as_json
    )


def answer(reference: str, approval: int | None, decision: Json, server: str | None, as_json: bool) -> None:
    from orchestrator.spec.load import checked

    status = (desk := open_desk(server)).find(reference).status
    approval = approval or next(iter(status.approvals_pending), 0)
    taken = desk.answer(status.id, approval, checked(Answer, decision, "the options"))
    print_json(taken.dump()) if as_json else say(f"{'Approved' if taken.approved else 'Rejected'}: {taken.action}")
