"""The ways in which a Run ends."""

from enum import StrEnum


class Phase(StrEnum):
    Pending = "Pending"
    Running = "Running"
    AwaitingApproval = "AwaitingApproval"
    Succeeded = "Succeeded"
    Failed = "Failed"
    Stopped = "Stopped"
    Error = "Error"
    Cancelled = "Cancelled"

    @property
    def finished(self) -> bool:
        return self in EXIT_CODES


EXIT_CODES = {Phase.Succeeded: 0, Phase.Failed: 1, Phase.Stopped: 3, Phase.Error: 4, Phase.Cancelled: 130}
INVALID_INPUT_EXIT_CODE = 2

REASONS = {
    Phase.Pending: "HandedOver",
    Phase.Succeeded: "Completed",
    Phase.Failed: "CheckFailed ReviewRejected CommandFailed CommandRefused NotFinished",
    Phase.Stopped: "TimeLimit TokenLimit StepLimit ToolCallLimit CostLimit RefusalLimit ContextLimit "
    "BudgetLimit RepeatLimit MemoryLimit DiskLimit ProcessLimit",
    Phase.Error: "ModelUnavailable JudgeUnavailable SandboxUnavailable SandboxLost ProtectionMissing ToolUnavailable "
    "ControllerLost RecordUnavailable CollectorUnavailable ServerUnavailable InvalidInput ResultsNotSaved "
    "InternalError",
    Phase.Cancelled: "Cancelled",
}
PHASES = {reason: phase for phase, reasons in REASONS.items() for reason in reasons.split()}


class Stop(Exception):
    """Ends a Run from wherever the cause is met."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.phase, self.reason, self.message = PHASES[reason], reason, message


class InvalidInput(Stop):
    """Something that the user wrote is wrong, and the message says what."""

    def __init__(self, message: str) -> None:
        super().__init__("InvalidInput", message)


class NotFound(InvalidInput):
    """A name that nothing has yet. On a cluster, the Run waits for it."""


class Denied(InvalidInput):
    """The caller of a server may not do that."""


class Conflict(InvalidInput):
    """The Run is not in the state that the request takes for granted."""


class TooMuch(InvalidInput):
    """A server has no room for more just now."""


HTTP_STATUSES: dict[type[InvalidInput], int] = {
    NotFound: 404,
    Denied: 403,
    Conflict: 409,
    TooMuch: 429,
    InvalidInput: 400,
}


def refused_with(status: int, message: str) -> InvalidInput:
    """What a server means by a status below 500."""
    kinds = {number: kind for kind, number in HTTP_STATUSES.items()} | {401: Denied}
    return kinds.get(status, InvalidInput)(message)


class HandedOver(Stop):
    """This controller lets go of a Run, and leaves its sandbox to the next."""

    def __init__(self, message: str = "another controller has taken the Run over") -> None:
        super().__init__("HandedOver", message)
