"""What a Run had done when its last controller went away."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.record import events


class Past:
    def __init__(self, entries: Sequence[events.Entry] = ()) -> None:
        self.entries = entries
        self.pins: events.RunPinned | None = None
        self.has_sandbox = False
        self.decided: dict[str, events.CallDecided] = {}
        self.returned: dict[str, events.ToolReturned] = {}
        self.call_ids: set[str] = set()
        self.saved: events.ResultsSaved | None = None
        self.tool_lists: dict[str, events.ToolsPinned] = {}
        self.replies: Counter[str] = Counter()
        self.bytes_carried = self.approvals = self.rejections = self.settled_checks = 0
        self.seconds = 0.0
        """Of its time limit."""
        self._checks = 0
        for entry, following in zip(entries, [*entries[1:], None], strict=False):
            self.take(event := entry.event)
            was_waiting = isinstance(event, events.ApprovalRequested | events.Interrupted)
            if self.has_sandbox and following and not was_waiting:
                is_gap = isinstance(following.event, events.Resumed | events.Interrupted)
                self.seconds += 0 if is_gap else (following.time - entry.time).total_seconds()

    def take(self, event: events.Event) -> None:
        match event:
            case events.RunPinned():
                self.pins = event
            case events.SandboxStarted(purpose="task"):
                self.has_sandbox = True
            case events.ConnectionClosed():
                self.bytes_carried += event.sent + event.received
            case events.ModelReplied():
                self.replies[event.role] += 1
                self.call_ids |= {call.id for call in event.calls}
            case events.CallDecided() if event.origin != "exec":
                self.decided[event.call_id] = event
                if event.origin == "check":
                    self._checks = int(event.call_id.rpartition("-")[2])
            case events.ToolReturned():
                self.returned[event.call_id] = event
                if event.tool == "finish" and event.ran:
                    self.rejections, self.settled_checks = self.rejections + 1, self._checks
            case events.ApprovalRequested():
                self.approvals = event.approval
            case events.ResultsSaved():
                self.saved = event
            case events.ToolsPinned():
                self.tool_lists.setdefault(event.server, event)
