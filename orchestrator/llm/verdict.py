"""Asks a judge, and reads its answer strictly: nothing is repaired or guessed."""

import json
import re
from typing import Any

from pydantic import StrictBool

from orchestrator.llm.chat import Chat, ModelError
from orchestrator.llm.conversation import Conversation, Message, compact
from orchestrator.record.events import Role
from orchestrator.spec.data import Data, Json

REMINDER = 'That was not a verdict. Reply with JSON alone: {"reason": "...", "approve": true or false}'
SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string", "maxLength": 400}, "approve": {"type": "boolean"}},
    "required": ["reason", "approve"],
    "additionalProperties": False,
}


class JudgeUnavailable(Exception):
    def __init__(self, message: str, did_reply: bool = False) -> None:
        super().__init__(message)
        self.did_reply = did_reply


class Answer(Data):
    reason: str = ""
    approve: StrictBool
    escalate: StrictBool = False


def unique_keys(pairs: list[tuple[str, Any]]) -> Json:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return fields


def read_answer(text: str) -> Answer | None:
    """The verdict must end the reply and be the only one, so that one quoted from the data cannot pass for it."""
    text = re.sub(r"(?s)\A\s*<think>.*?</think>", "", text).strip().removesuffix("```").rstrip()
    if not (start := re.search(r'\{\s*"', text)):
        return None
    try:
        fields = json.loads(text[start.start() :], object_pairs_hook=unique_keys, strict=False)
        return Answer.model_validate({name: value for name, value in fields.items() if value is not None})
    except (ValueError, RecursionError):
        return None


async def ask_judge(judge: Chat, role: Role, instructions: str, question: Json) -> Answer:
    # Not every endpoint takes a schema, so it is sent only to a model that has shown that it needs one.
    conversation = Conversation(reply_schema=SCHEMA if judge.spec.tool_calls == "json" else None)
    conversation.add(Message("system", instructions))
    conversation.add(Message("user", compact(question).decode()))
    for _ in range(2):
        try:
            reply = await judge.complete(conversation, role)
        except ModelError as error:
            raise JudgeUnavailable(str(error)) from None
        if answer := read_answer(reply.text):
            return answer
        conversation.add(Message("assistant", reply.text))
        conversation.add(Message("user", REMINDER))
        conversation.reply_schema = SCHEMA
    raise JudgeUnavailable("its reply was not a verdict", did_reply=True)
