"""The typed events that make up a Run's record."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Literal, Self

from pydantic import Field

from orchestrator.errors import Phase
from orchestrator.spec.data import Data, Decision, Json, sha256
from orchestrator.text import spelled_out

SCHEMA_VERSION = 1
UNKNOWN_TOOL = "spec.tools"  # the "rule" that refuses a tool which the Run lacks
Change = Literal["added", "modified", "deleted"]
Tier = Literal["light", "default", "max"]
Role = Literal["agent", "journal", "commandJudge", "resultJudge"]


class Event(Data):
    types: ClassVar[dict[str, type["Event"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Event.types[cls.__name__] = cls


class RunCreated(Event):
    manifest: Json


class RunPinned(Event):
    """All that decides how the Run behaves. Nothing in it changes afterwards."""

    backend: str
    image: str
    image_digest: str
    models: dict[str, Json]
    policies: list[Json]
    skills: dict[str, str]
    """The digest of each NAME@VERSION."""
    tools: list[str]
    programs: list[str]
    limits: Json
    inputs_digest: str
    replay: bool
    version: str


class ToolsPinned(Event):
    """An MCP server's tools, as the model is shown them for the whole Run."""

    server: str
    image_digest: str | None = None
    definitions: dict[str, Json]


class SandboxStarted(Event):
    purpose: str
    protections: dict[str, bool]
    landlock_abi: int
    seconds: float


class Interrupted(Event):
    """The Run's controller was found dead."""


class Resumed(Event):
    """Another controller goes on with the Run."""

    metadata: Json
    status: Json


class Noted(Event):
    """Something that the user should know, such as an input that was withheld."""

    text: str


class Prompted(Event):
    """A message to the agent other than a tool's result."""

    role: Literal["system", "user"] = "user"
    text: str


class Usage(Data):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = Field(None, alias="costUSD")
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class ToolCall(Data):
    id: str = ""
    name: str
    arguments: str
    extra: Json | None = None
    """Fields that the provider wants back with the call."""


class ModelReplied(Event):
    role: Role = "agent"
    tier: Tier | None = None
    model: str = ""
    text: str = ""
    reasoning: dict[str, str] = {}
    """Under the field names that the provider used."""
    calls: list[ToolCall] = []
    finish_reason: str = "stop"
    response_id: str = ""
    usage: Usage = Field(default_factory=lambda: Usage())
    seconds: float = 0


class ModelFailed(Event):
    """An attempt that brought no whole reply. What it had streamed still counts."""

    role: Role
    model: str
    error: str
    text: str = ""
    usage: Usage
    seconds: float


class Routed(Event):
    tier: Tier
    reason: str
    fallback: bool


class Condensed(Event):
    """The history was dropped, but for its last steps. `text` now follows the task."""

    text: str
    kept_steps: int
    before: int
    after: int


class CallDecided(Event):
    """Written before the call has any effect."""

    call_id: str
    tool: str
    arguments: Json
    cwd: str
    origin: Literal["agent", "script", "setup", "check", "exec"]
    decision: Decision
    """What the policy said; `allowed` is what came of it."""
    rule: str | None = None
    allowed: bool
    by: str
    reason: str
    seconds: float

    @property
    def summary(self) -> str:
        if self.tool in ("shell", "exec") and "command" in self.arguments:
            return spelled_out(str(self.arguments["command"]))
        if "path" in self.arguments and "/" not in self.tool:
            return f"{self.tool} {self.arguments['path']}"
        return f"{self.tool} {json.dumps(self.arguments, ensure_ascii=False)}"


class ApprovalRequested(Event):
    approval: int
    call_id: str
    action: str
    reason: str
    expires: datetime


class ApprovalAnswered(Event):
    approval: int
    approved: bool
    by: str
    scope: Literal["once", "run"] = "once"
    comment: str = ""


class ToolReturned(Event):
    call_id: str
    tool: str
    output: str
    """Exactly what the model was shown."""
    failed: bool
    ran: bool = True
    exit_code: int | None = None
    seconds: float = 0

    @property
    def is_of_a_check(self) -> bool:
        """A model's own ids never start so."""
        return self.call_id.startswith("check-")


class Process(Data):
    pid: int
    parent: int
    file: str
    argv: list[str]
    refused: bool = False


class ProcessesStarted(Event):
    call_id: str
    sandbox: str
    processes: list[Process]


class ConnectionTried(Event):
    call_id: str
    sandbox: str
    via: Literal["proxy", "direct", "dns"]
    host: str
    port: int | None = None
    allowed: bool
    reason: str = ""
    address: str | None = None
    request: str | None = None

    @property
    def target(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


class ConnectionClosed(Event):
    host: str
    port: int
    sent: int
    received: int
    error: str = ""


class ChangesUndone(Event):
    paths: list[str]


class CheckRan(Event):
    check: str
    passed: bool
    hidden: bool = False
    reward: float | None = None
    detail: str
    seconds: float


class Reviewed(Event):
    approved: bool
    reason: str
    seconds: float


class ResultsSaved(Event):
    folder: str
    """Empty where results are kept in the database."""
    changes: dict[str, Change]
    digests: dict[str, str]
    executable: list[str] = []


class RunEnded(Event):
    phase: Phase
    reason: str
    message: str
    report: str
    solved: bool = False
    """The hidden checks passed; without any, the Run succeeded."""


@dataclass(frozen=True)
class Entry:
    """An event in its place in a Run's hash chain. `line` is what is stored, hashed and exported."""

    run_id: str
    seq: int
    time: datetime
    event: Event
    line: str

    @classmethod
    def parse(cls, line: str) -> Self:
        fields = json.loads(line)
        event = Event.types[fields["type"]].model_validate(fields["data"])
        return cls(fields["run"], fields["seq"], datetime.fromisoformat(fields["time"]), event, line)


def digest(line: str) -> str:
    return sha256(line.encode())
