"""Commands about Runs that are going on or over."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from orchestrator.cli.common import (
    PHASE_STYLES,
    AsJson,
    Follow,
    RunName,
    Selector,
    Whole,
    open_store,
    print_json,
    print_table,
    say,
    wait_for,
    whoami,
)
from orchestrator.cli.timeline import cost, describe, headline, process_tree, totals
from orchestrator.controller.owners import sweep
from orchestrator.errors import InvalidInput, Phase, Stop
from orchestrator.record import events
from orchestrator.record.past import Past
from orchestrator.record.store import Store, StoredRun
from orchestrator.spec.base import Json
from orchestrator.text import one_line

POLL_SECONDS = 0.1
SHOWN_PROCESSES, SHOWN_FILES = 25, 100
ANSWER_SECONDS = 30


def as_manifest(store: Store, run: StoredRun) -> Json:
    return {**store.manifest(run.status.id), "status": run.status.dump()}


def follow(store: Store, run_id: str, seconds: float = float("inf")) -> Iterator[events.Entry]:
    """A Run's events until it ends, or until so many seconds have passed."""
    seq, give_up = 0, time.monotonic() + seconds
    while True:
        for entry in store.entries(run_id, seq):
            seq = entry.seq
            yield entry
            if isinstance(entry.event, events.RunEnded):
                return
        if time.monotonic() >= give_up:
            return
        print(end="", flush=True)
        time.sleep(POLL_SECONDS)
        wait_for(sweep(store))


def list_runs(
    *, selector: Selector = "", phase: list[Phase] | None = None, limit: Whole = 50, as_json: AsJson = False
) -> None:
    """List Runs, newest first.

    Parameters
    ----------
    phase: Only Runs in this phase.
    limit: At most so many; 0 for all.
    """
    store = open_store()
    runs = store.runs(selector, phase or (), limit or None)
    if as_json:
        for run in runs:
            print_json(as_manifest(store, run))
        return
    rows = [
        [
            status.id,
            run.name + " [replay]" * status.replay,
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


def show(
    run: RunName, /, *, all: Annotated[bool, Parameter(help="Cut no list short.")] = False, as_json: AsJson = False
) -> None:
    """Show a Run's timeline, processes, files and hosts."""
    store = open_store()
    found = store.find(run)
    if as_json:
        return print_json(
            {**as_manifest(store, found), "events": [json.loads(line) for line in store.lines(found.status.id)]}
        )
    status, entries = found.status, store.entries(found.status.id)
    say(headline(found.name, status) + f": {status.message}" * bool(status.message), PHASE_STYLES.get(status.phase))
    say(f"{totals(status)}; id {status.id}, trace {status.trace_id}", "dim")
    sections: dict[str, list[tuple[str, str | None]]] = {
        "Pinned": [(text, None) for entry in entries for text in pins(entry.event)],
        "Timeline": list(timeline(entries, None if all else SHOWN_PROCESSES)),
        "Files changed": [(text, None) for text in files(Past(entries).saved, None if all else SHOWN_FILES)],
        "Hosts tried": [(text, None) for text in hosts(entries)],
        "Report": [(line, None) for line in status.report.splitlines()],
    }
    for title, lines in sections.items():
        if lines:
            say(f"\n{title}", "bold")
        for text, style in lines:
            say(f"  {text}", style)
    return say(f"\nResults are in {status.results}" if status.results else "", "dim")


def pins(event: events.Event) -> Iterator[str]:
    if isinstance(event, events.RunPinned):
        yield f"image    {event.image} {event.image_digest:.19} on {event.backend}"
        yield from (f"policy   {policy['name']} {policy['digest']:.19}" for policy in event.policies)
        yield from (f"skill    {name} {digest:.19}" for name, digest in event.skills.items())
        for role, model in event.models.items():
            yield f"model    {role}: " + (f"{model['model']} at {model['baseUrl']}" if "model" in model else "replay")
        yield f"tools    {', '.join(event.tools)}; programs: {', '.join(event.programs) or 'the core set'}"
        yield f"limits   {', '.join(f'{name} {value}' for name, value in event.limits.items())}"
    elif isinstance(event, events.SandboxStarted) and event.purpose == "task":
        yield f"tested   {', '.join(name for name, held in event.protections.items() if held)}"


def timeline(entries: list[events.Entry], most: int | None) -> Iterator[tuple[str, str | None]]:
    processes: dict[str, list[events.Process]] = defaultdict(list)
    for entry in entries:
        if isinstance(entry.event, events.ProcessesStarted):
            processes[entry.event.call_id] += entry.event.processes

    def tree(started: list[events.Process]) -> Iterator[tuple[str, str | None]]:
        hidden = 0
        for index, (depth, process) in enumerate(process_tree(started)):
            if most is None or index < most or process.refused:
                command = one_line(" ".join(process.argv), 120 if most else 4000)
                yield (
                    f"{'':18}{'  ' * min(depth, 20)}└ {command}{'  (refused)' * process.refused}",
                    "warn" if process.refused else "dim",
                )
            else:
                hidden += 1
        if hidden:
            yield f"{'':18}and {hidden:,} more; see --all", "dim"

    tier = None
    for entry in entries:
        event, elapsed = entry.event, f"{(entry.time - entries[0].time).total_seconds():6.1f}s  "
        if line := describe(entry):
            yield f"{elapsed}{line}", line.style
        if isinstance(event, events.Routed) and tier != (tier := event.tier) and not event.fallback:
            yield f"{elapsed}model    {tier}: {event.reason}", "dim"
        if isinstance(event, events.CallDecided) and event.origin != "exec":
            if event.origin == "check" and event.allowed:
                yield f"{elapsed}check    {one_line(event.summary)}", None
            yield from tree(processes.pop(event.call_id, []))
    for call_id, started in processes.items():
        yield f"{'':9}{call_id}", None
        yield from tree(started)


def files(event: events.ResultsSaved | None, most: int | None) -> Iterator[str]:
    if event:
        yield from (f"{state:<9}{one_line(path, 4096)}" for path, state in list(event.changes.items())[:most])
        if most and len(event.changes) > most:
            yield f"and {len(event.changes) - most:,} more; see --all"


def hosts(entries: list[events.Entry]) -> Iterator[str]:
    attempts: dict[tuple[str, str, bool], int] = defaultdict(int)
    carried: dict[tuple[str, int | None], int] = defaultdict(int)
    sizes = {}
    for event in (entry.event for entry in entries):
        if isinstance(event, events.ConnectionTried):
            attempts[event.target, event.via, event.allowed] += 1
            sizes[event.target] = event.host, event.port
        elif isinstance(event, events.ConnectionClosed):
            carried[event.host, event.port] += event.sent + event.received
    for (target, via, allowed), times in attempts.items():
        how = {
            "proxy": "through the proxy",
            "dns": "a name lookup",
            "direct": "inside the sandbox" if allowed else "direct",
        }[via]
        volume = f", {carried[sizes[target]]:,} bytes" * (allowed and via == "proxy")
        yield f"{'allowed' if allowed else 'refused':<9}{one_line(target, 300)}  ({how}, {times}x{volume})"


def logs(run: RunName, /, *, follow_run: Follow = False, as_json: AsJson = False) -> None:
    """Print a Run's calls with their output."""
    store = open_store()
    for entry in follow(store, store.find(run).status.id, float("inf") if follow_run else 0):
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


def unfinished(store: Store, reference: str) -> StoredRun:
    if (run := store.find(reference)).status.phase.finished:
        raise InvalidInput(f"the Run {run.status.id} has already ended: {run.status.phase}")
    return run


def cancel(run: RunName, /, *, as_json: AsJson = False) -> None:
    """Stop a Run, keeping its work."""
    store = open_store()
    status, message = unfinished(store, run).status, f"cancelled by {whoami()}"
    if status.reason == "Interrupted":
        from orchestrator.cli.run import go_on

        go_on(status.id, Stop("Cancelled", message), quiet=True, on_end=lambda *_: None)
    else:
        store.send(status.id, {"cancel": message})
    for _ in follow(store, run_id := status.id, ANSWER_SECONDS):
        pass
    found = store.find(run_id)
    print_json(as_manifest(store, found)) if as_json else say(headline(found.name, found.status))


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
    as_json: AsJson = False,
) -> None:
    """Let a waiting call run."""
    answer(run, approval, {"approved": True, "scope": "run" if for_run else "once", "comment": comment}, as_json)


def reject(
    run: RunName,
    /,
    *,
    approval: ApprovalId = None,
    for_run: ForRun = False,
    comment: Comment = "",
    as_json: AsJson = False,
) -> None:
    """Refuse a waiting call."""
    answer(run, approval, {"approved": False, "scope": "run" if for_run else "once", "comment": comment}, as_json)


def answer(reference: str, approval: int | None, decision: Json, as_json: bool) -> None:
    store = open_store()
    status = unfinished(store, reference).status
    if (
        not status.approvals_pending
        or (approval := approval or status.approvals_pending[0]) not in status.approvals_pending
    ):
        raise InvalidInput(
            f"the Run {status.id} is not waiting for {'that' if status.approvals_pending else 'an'} approval"
        )
    store.send(status.id, decision := {**decision, "approval": approval, "by": whoami()})
    action = ""
    for event in (entry.event for entry in follow(store, status.id, ANSWER_SECONDS)):
        if isinstance(event, events.ApprovalRequested) and event.approval == approval:
            action = event.action
        elif isinstance(event, events.ApprovalAnswered) and event.approval == approval:
            if (event.by, event.approved) != (decision["by"], decision["approved"]):
                raise InvalidInput(f"too late: {event.comment if event.by == 'nobody' else f'{event.by} has answered'}")
            return (
                print_json({**event.dump(), "action": action})
                if as_json
                else say(f"{'Approved' if event.approved else 'Rejected'}: {action}")
            )
    raise InvalidInput(f"the process that runs {status.id} has not taken the answer yet")
