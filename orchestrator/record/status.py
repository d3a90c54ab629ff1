"""A Run's status, derived from its events."""

import hashlib
from datetime import datetime
from typing import NamedTuple

from pydantic import Field

from orchestrator.errors import EXIT_CODES, INVALID_INPUT_EXIT_CODE, Phase
from orchestrator.record import events
from orchestrator.spec.data import Data, Json

MAX_HOSTS = 200
NAME_LABEL = "orchestrator.dev/name"  # the name that was asked for, where a Run object had it already


class Totals(events.Usage):
    steps: int = 0
    tool_calls: int = 0
    judge_calls: int = 0
    unpriced_tokens: int = 0
    tiers: dict[str, int] = {}
    """The acting models' replies."""
    fallbacks: int = 0

    def add(self, usage: events.Usage) -> None:
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cached_tokens += usage.cached_tokens
        self.estimated |= usage.estimated
        if usage.cost_usd is None:
            self.unpriced_tokens += usage.tokens
        else:
            self.cost_usd = round((self.cost_usd or 0) + usage.cost_usd, 10)


class Rework(Data):
    cost_usd: float = Field(ge=0, alias="costUSD")
    minutes: float | None = None
    solved: bool | None = None
    """Overrides whether the Run counts as solved."""
    by: str
    at: datetime
    comment: str = ""


class Status(Data):
    id: str
    trace_id: str
    phase: Phase = Phase.Pending
    reason: str = ""
    message: str = ""
    report: str = ""
    solved: bool = False
    reward: float | None = None
    replay: bool = False
    model: str | None = None
    skills: list[str] = []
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
        self.count(entry.event)
        match event := entry.event:
            case events.RunCreated():
                self.created_at = entry.time
            case events.RunPinned():
                self.phase, self.replay, self.skills = Phase.Running, event.replay, list(event.skills)
                self.model = "replay" if event.replay else event.models.get("agent", {}).get("model")
            case events.ApprovalRequested():
                self.approvals_pending.append(event.approval)
                self.phase, self.message = Phase.AwaitingApproval, f"approval {event.approval}: {event.action:.1000}"
            case events.ApprovalAnswered():
                self.approvals_pending.remove(event.approval)
                self.phase = Phase.AwaitingApproval if self.approvals_pending else Phase.Running
                self.message = ""
            case events.Interrupted():
                self.phase, self.reason, self.approvals_pending = Phase.Pending, "Interrupted", []
                self.message = f"its process was killed; `orchestrator resume {self.id}` goes on with it"
            case events.Resumed():
                self.phase, self.reason, self.message, self.approvals_pending = Phase.Running, "", "", []
            case events.CheckRan() if event.reward is not None:
                self.reward = event.reward
            case events.ResultsSaved():
                self.results = event.folder or None
            case events.RunEnded():
                self.phase, self.reason, self.message = event.phase, event.reason, event.message
                self.report, self.solved = event.report, event.solved
                self.finished_at, self.approvals_pending = entry.time, []

    def count(self, event: events.Event) -> None:
        usage = self.usage
        match event:
            case events.ModelReplied():
                usage.add(event.usage)
                usage.steps += event.role == "agent"
                usage.judge_calls += event.role.endswith("Judge")
                if event.tier:
                    usage.tiers[event.tier] = usage.tiers.get(event.tier, 0) + 1
            case events.ModelFailed():
                usage.add(event.usage)
            case events.Routed():
                usage.fallbacks += event.fallback
            case events.CallDecided():
                usage.tool_calls += event.origin in ("agent", "script")
                self.refusals += not event.allowed
            case events.ConnectionTried():
                self.refusals += not event.allowed
                own = event.via == "direct" and event.allowed  # a server inside the sandbox
                if not own and event.target not in self.hosts_tried and self.hosts < MAX_HOSTS:
                    self.hosts_tried.append(event.target)
                    self.hosts += 1


class StoredRun(Data):
    name: str
    tenant: str = ""
    number: int = Field(0, description="Its place in the record, for paging; 0 while it waits on a cluster.")
    labels: dict[str, str] = {}
    status: Status
    rework: list[Rework] = []
    manifest: Json | None = None

    @property
    def asked_name(self) -> str:
        return self.labels.get(NAME_LABEL, self.name)

    @property
    def reference(self) -> str:
        return f"{self.tenant}/{self.name}"

    @property
    def as_manifest(self) -> Json:
        return {**(self.manifest or {}), "status": self.status.dump()}


class Outcome(NamedTuple):
    """What a Run cost, and whether that solved its task."""

    id: str
    solved: bool
    tokens: int
    cost: float
    priced: bool
    model: str = ""
    namespace: str = ""
    created: float = 0

    @classmethod
    def of(cls, status: Status) -> "Outcome":
        usage = status.usage
        return cls(status.id, status.solved, usage.tokens, usage.cost_usd or 0, not usage.unpriced_tokens)


def opening(entry: events.Entry) -> tuple[Json, Status]:
    """A Run's metadata and its status so far, from the first event that a process hears of it."""
    if isinstance(entry.event, events.Resumed):
        return entry.event.metadata, Status.model_validate(entry.event.status)
    assert isinstance(entry.event, events.RunCreated)
    return entry.event.manifest["metadata"], Status.new(entry.run_id)
