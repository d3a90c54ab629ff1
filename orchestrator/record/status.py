"""A Run's status, derived from its events."""

import hashlib
from datetime import datetime

from pydantic import Field

from orchestrator.errors import EXIT_CODES, INVALID_INPUT_EXIT_CODE, Phase
from orchestrator.record import events
from orchestrator.spec.base import Data

MAX_HOSTS = 200


class Totals(events.Usage):
    steps: int = 0
    tool_calls: int = 0
    judge_calls: int = 0
    unpriced_tokens: int = 0

    def add(self, usage: events.Usage) -> None:
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cached_tokens += usage.cached_tokens
        self.estimated |= usage.estimated
        if usage.cost_usd is None:
            self.unpriced_tokens += usage.tokens
        else:
            self.cost_usd = round((self.cost_usd or 0) + usage.cost_usd, 10)


class Status(Data):
    id: str
    trace_id: str
    phase: Phase = Phase.Pending
    reason: str = ""
    message: str = ""
    report: str = ""
    replay: bool = False
    usage: Totals = Field(default_factory=lambda: Totals())
    refusals: int = 0
    hosts: int = 0
    hosts_tried: list[str] = []
    approvals_pending: list[int] = []
    results: str | None = None
    created_at: datetime | None = None
    finished_at: datetime | None = None

    @classmethod
    def new(cls, run_id: str) -> "Status":
        return cls(id=run_id, trace_id=hashlib.sha256(run_id.encode()).hexdigest()[:32])

    @property
    def exit_code(self) -> int:
        return INVALID_INPUT_EXIT_CODE if self.reason == "InvalidInput" else EXIT_CODES[self.phase]

    @property
    def seconds(self) -> float | None:
        return (self.finished_at - self.created_at).total_seconds() if self.finished_at and self.created_at else None

    def apply(self, entry: events.Entry) -> None:
        match event := entry.event:
            case events.ModelReplied():
                self.usage.add(event.usage)
                self.usage.steps += event.role == "agent"
                self.usage.judge_calls += event.role != "agent"
            case events.ModelFailed():
                self.usage.add(event.usage)
            case events.CallDecided():
                self.usage.tool_calls += event.origin in ("agent", "script")
                self.refusals += not event.allowed
            case events.ConnectionTried():
                self.refusals += not event.allowed
                own = event.via == "direct" and event.allowed  # a server inside the sandbox
                if not own and event.target not in self.hosts_tried and self.hosts < MAX_HOSTS:
                    self.hosts_tried.append(event.target)
                    self.hosts += 1
            case events.RunCreated():
                self.created_at = entry.time
            case events.RunPinned():
                self.phase, self.replay = Phase.Running, event.replay
            case events.ApprovalRequested():
                self.approvals_pending.append(event.approval)
                self.phase = Phase.AwaitingApproval
            case events.ApprovalAnswered():
                self.approvals_pending.remove(event.approval)
                self.phase = Phase.AwaitingApproval if self.approvals_pending else Phase.Running
            case events.ResultsSaved():
                self.results = event.folder
            case events.RunEnded():
                self.phase, self.reason, self.message = event.phase, event.reason, event.message
                self.report, self.finished_at, self.approvals_pending = event.report, entry.time, []
