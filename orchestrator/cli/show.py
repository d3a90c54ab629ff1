"""The show command."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from orchestrator.cli.common import PHASE_STYLES, AsJson, RunName, ServerUrl, open_desk, print_json, say
from orchestrator.desk.timeline import describe, headline, hosts, pins, process_tree, totals
from orchestrator.record import events
from orchestrator.record.past import Past
from orchestrator.text import one_line

SHOWN_PROCESSES, SHOWN_FILES = 25, 100


def show(
    run: RunName,
    /,
    *,
    all: Annotated[bool, Parameter(help="Cut no list short.")] = False,
    server: ServerUrl = None,
    as_json: AsJson = False,
) -> None:
    """Show a Run's timeline, processes, files and hosts."""
    found = (desk := open_desk(server)).find(run)
    if as_json:
        return print_json({**found.as_manifest, "events": [json.loads(line) for line in desk.lines(found.status.id)]})
    status, entries = found.status, desk.entries(found.status.id)
    say(headline(found.name, status) + f": {status.message}" * bool(status.message), PHASE_STYLES.get(status.phase))
    say(f"{totals(status)}; id {status.id}, trace {status.trace_id}", "dim")
    sections: dict[str, list[tuple[str, str | None]]] = {
        "Pinned": [(str(line), None) for entry in entries for line in pins(entry.event)],
        "Timeline": list(timeline(entries, None if all else SHOWN_PROCESSES)),
        "Files changed": [(text, None) for text in files(Past(entries).saved, None if all else SHOWN_FILES)],
        "Hosts tried": [(str(line), None) for line in hosts(entries)],
        "Report": [(line, None) for line in status.report.splitlines()],
    }
    for title, lines in sections.items():
        if lines:
            say(f"\n{title}", "bold")
        for text, style in lines:
            say(f"  {text}", style)
    return say(f"\nResults are in {status.results}" if status.results and not server else "", "dim")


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
