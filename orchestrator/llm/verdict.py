"""Asks a judge, and reads its answer strictly: nothing is repaired or guessed."""

import json
import re
from typing import Any

from pydantic import StrictBool

from orchestrator.llm.chat import Chat, Conversation, ModelError, compact
from orchestrator.spec.base import Data, Json

REMINDER = 'That was not a verdict. Reply with JSON alone: {"reason": "...", "approve": true or false}'


class JudgeUnavailable(Exception):
    pass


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
    try:
        return Answer.model_validate(json.loads(text[text.index("{") :], object_pairs_hook=unique_keys, strict=False))
    except (ValueError, RecursionError):
        return None


async def ask_judge(judge: Chat, instructions: str, question: Json) -> Answer:
    conversation = Conversation()
    conversation.add("system", instructions)
    conversation.add("user", compact(question).decode())
    for _ in range(2):
        try:
            reply = await judge.complete(conversation)
        except ModelError as error:
            raise JudgeUnavailable(str(error)) from None
        if answer := read_answer(reply.text):
            return answer
        conversation.add("assistant", reply.text or "(empty)")
        conversation.add("user", REMINDER)
    raise JudgeUnavailable("its reply was not a verdict")
