"""A Run's events, gathered into the rows of its timeline."""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.desk.timeline import describe, process_tree
from orchestrator.record import events


class Span(NamedTuple):
    kind: str
    start: float
    end: float


@dataclass(slots=True)
class Row:
    seq: int
    at: float
    label: str
    text: str
    style: str | None = None
    spans: list[Span] = field(default_factory=list)
    decided: events.CallDecided | None = None
    returned: events.ToolReturned | None = None
    is_call: bool = False
    asks: bool = False
    processes: list[events.Process] = field(default_factory=list)
    connections: list[events.ConnectionTried] = field(default_factory=list)
    execs: list[events.CallDecided] = field(default_factory=list)
    answers: list[events.ApprovalAnswered] = field(default_factory=list)

    @property
    def refusals_within(self) -> int:
        return sum(not found.allowed for found in self.connections) + sum(not found.allowed for found in self.execs)

    @property
    def needs_attention(self) -> bool:
        has_failed = bool(self.returned and self.returned.failed)
        return has_failed or self.style in ("bad", "warn") or bool(self.refusals_within)

    def shown_processes(self, most: int) -> list[tuple[int, events.Process]]:
        """The first ones, and as many of those that were refused."""
        later = [process for process in self.processes[most:] if process.refused][:most]
        return [(min(depth, 20), process) for depth, process in process_tree(self.processes[:most] + later)]


class Story:
    pinned: events.RunPinned | None = None
    saved: events.ResultsSaved | None = None

    def __init__(self, entries: list[events.Entry]) -> None:
        self.rows: list[Row] = []
        self.checks: dict[str, events.CheckRan] = {}
        self.reviews: list[events.Reviewed] = []
        self.asked: dict[int, events.ApprovalRequested] = {}
        self.setting: list[events.Event] = []
        self._calls: dict[str, Row] = {}
        self._thinking: list[Span] = []
        for entry in entries:
            at = (entry.time - entries[0].time).total_seconds()
            if not self.take_call(entry, at):
                self.take_other(entry, at)

    def add(self, entry: events.Entry, at: float, label: str, text: str, style: str | None = None) -> Row:
        """The time that the model took goes to the row that its reply brought about."""
        self.rows.append(row := Row(entry.seq, at, label, text, style, self._thinking))
        self._thinking = []
        return row

    def call(self, entry: events.Entry, at: float, call_id: str, text: str) -> Row:
        if call_id not in self._calls:
            self._calls[call_id] = row = self.add(entry, at, "call", text)
            row.is_call = True
        return self._calls[call_id]

    def take_call(self, entry: events.Entry, at: float) -> bool:
        match event := entry.event:
            case events.CallDecided(origin="exec"):
                self.call(entry, at, event.call_id, "outside any call").execs.append(event)
            case events.CallDecided():
                row = self.call(entry, at, event.call_id, "")
                row.decided, row.text = event, event.summary
                row.label = "call" if event.origin in ("agent", "script") else event.origin
                row.spans.append(Span("person" if row.answers else "gate", at - event.seconds, at))
            case events.ToolReturned():
                (row := self.call(entry, at, event.call_id, event.tool)).returned = event
                row.spans.append(Span("tool", at - event.seconds, at))
            case events.ProcessesStarted():
                self.call(entry, at, event.call_id, f"in the sandbox {event.sandbox}").processes += event.processes
            case events.ConnectionTried():
                self.call(entry, at, event.call_id, f"in the sandbox {event.sandbox}").connections.append(event)
            case events.ApprovalRequested():
                self.asked[event.approval] = event
                self.call(entry, at, event.call_id, event.action).asks = True
            case events.ApprovalAnswered():
                self._calls[self.asked[event.approval].call_id].answers.append(event)
            case _:
                return False
        return True

    def take_other(self, entry: events.Entry, at: float) -> None:
        match event := entry.event:
            case events.ModelReplied():
                if event.role == "agent":
                    self._thinking.append(Span("model", at - event.seconds, at))
                    if event.text.strip():
                        self.add(entry, at, "agent", event.text.strip(), "dim")
                    for call in (call for call in event.calls if call.name == "finish"):
                        self._calls[call.id] = self.add(entry, at, "finish", "The agent hands in its work.")
                return None
            case events.SandboxStarted():
                self.setting.append(event)
                if all(event.protections.values()):
                    row = self.add(entry, at, "sandbox", f"ready for the {event.purpose}", "dim")
                    return row.spans.append(Span("sandbox", at - event.seconds, at))
            case events.RunPinned():
                self.pinned = event
                self.setting.append(event)
            case events.ResultsSaved():
                self.saved = event
            case events.CheckRan():
                self.checks[event.check] = event
            case events.Reviewed():
                self.reviews.append(event)
                self._thinking.append(Span("gate", at - event.seconds, at))
            case events.RunEnded():
                self.add(entry, at, "end", f"{event.phase}: {event.message}", None)
        if line := describe(entry):
            self.add(entry, at, *line)
        return None
