"""Plays back recorded replies, each role's in their order. Tools, gate and checks all run for real."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.errors import InvalidInput
from orchestrator.llm.chat import Draft, ModelError
from orchestrator.llm.conversation import Conversation
from orchestrator.record.events import ModelReplied, Usage
from orchestrator.spec.base import read_text


def recorded_replies(lines: Iterable[str], source: str) -> list[ModelReplied]:
    replies = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and (fields := json.loads(line))["type"] == "ModelReplied":
                replies.append(ModelReplied.model_validate(fields["data"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InvalidInput(f"{source}:{number}: not an event as `orchestrator events` prints them") from None
    if not replies:
        raise InvalidInput(f"{source} has no model replies to play back")
    return replies


def replies_in_file(path: str) -> list[ModelReplied]:
    return recorded_replies(read_text(Path(path)).split("\n"), path)


class ReplayModel:
    name = "replay"

    def __init__(self, replies: Iterable[ModelReplied], played: Mapping[str, int]) -> None:
        """`played` is how many of each role a resumed Run has had already."""
        self.left: dict[str, deque[ModelReplied]] = defaultdict(deque)
        for reply in replies:
            self.left[reply.role].append(reply)
        for role, count in played.items():
            self.left[role] = deque(list(self.left[role])[count:])

    async def stream(self, conversation: Conversation, draft: Draft) -> None:
        if not self.left[draft.role]:
            raise ModelError(f"the replay has no further reply for the role {draft.role}")
        reply = self.left[draft.role].popleft()
        draft.text, draft.calls = [reply.text], [call.model_copy() for call in reply.calls]
        draft.finish_reason, draft.usage = reply.finish_reason, reply.usage.model_copy()

    def cost(self, usage: Usage) -> float:
        return 0

    async def close(self) -> None:
        """It holds nothing."""
