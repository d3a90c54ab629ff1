"""Puts a reply together from what an endpoint sends."""

import json
import re
from collections.abc import Iterator

from orchestrator.llm.chat import ContextFull, Draft, ModelError
from orchestrator.llm.conversation import compact
from orchestrator.record.events import ToolCall, Usage
from orchestrator.spec.data import Json

MAX_REPLY_CHARACTERS, MAX_CALLS = 4 * 2**20, 1000
MAX_TOKENS = 10**9  # in one reply's usage, so that sums of them fit the record
MAX_EXTRA_PARTS = 32  # objects and lists in what a provider wants back with a call
CONTEXT_FULL = re.compile(
    r"(?i)context.{0,20}(length|window|size)|(prompt|input|conversation).{0,30}too long|too many (input )?tokens"
    r"|exceeds.{0,30}maximum.{0,30}tokens"
).search


def explanation(error: object) -> str:
    return " ".join(str(error.get("message", error) if isinstance(error, dict) else error)[:10_000].split())


class EventStream:
    """The data of server-sent events, from bytes that may be cut anywhere."""

    def __init__(self) -> None:
        self.line, self.data = bytearray(), bytearray()
        self.after_return = False

    def feed(self, piece: bytes) -> Iterator[bytes]:
        parts = piece.removeprefix(b"\n" * self.after_return).splitlines(keepends=True)
        self.after_return = piece.endswith(b"\r")
        for part in parts:
            self.line += part
            if part.endswith((b"\r", b"\n")):
                if self.line.startswith(b"data:"):
                    self.data += self.line[5:]
                elif self.line.isspace() and self.data:
                    yield bytes(self.data.strip())
                    self.data.clear()
                self.line.clear()


class Assembler:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.by_index: dict[int, ToolCall] = {}

    def take(self, chunk: Json) -> bool:
        """Whether the chunk had content."""
        draft, before = self.draft, self.draft.size
        if error := chunk.get("error"):  # some gateways send it with the status 200
            kind = ContextFull if CONTEXT_FULL(detail := explanation(error)) else ModelError
            raise kind(f"the endpoint failed: {detail:.300}", transient=kind is ModelError)
        draft.response_id = str(chunk.get("id") or draft.response_id)
        if (usage := chunk.get("usage")) and (read := int(usage.get("prompt_tokens") or 0)) > 0:
            cached = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
            # Some providers count reasoning only in the total.
            written = max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - read, 0)
            if read + written > MAX_TOKENS:
                raise ValueError(f"a usage of more than {MAX_TOKENS:,} tokens")
            draft.usage = Usage(input_tokens=read, output_tokens=written, cached_tokens=min(max(cached, 0), read))
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            draft.finish_reason = str(choice.get("finish_reason") or "") or draft.finish_reason
            self.add(draft.text, delta.get("content") or delta.get("refusal"))
            for name in ("reasoning_content", "reasoning"):
                if delta.get(name):
                    self.add(draft.reasoning.setdefault(name, []), delta[name])
            for piece in delta.get("tool_calls") or ():
                self.add_call(piece, is_whole="delta" not in choice)
        if draft.size > MAX_REPLY_CHARACTERS:
            raise ModelError(f"the reply is longer than {MAX_REPLY_CHARACTERS:,} characters")
        if draft.size > before:
            draft.on_growth(draft)
        return draft.size > before

    def add(self, pieces: list[str], content: str | list[Json] | None) -> None:
        text = "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""
        self.draft.size += len(text)
        pieces.append("" + text)

    def add_call(self, piece: Json, is_whole: bool) -> None:
        function, index = piece.get("function") or {}, piece.get("index") or 0
        call = self.by_index.get(index)
        # Some servers give every call the index 0, or none.
        is_next = (
            call
            and function.get("name")
            and (piece.get("id", call.id) not in (call.id, "", None) or "index" not in piece)
        )
        if not call or is_next or is_whole:
            if len(self.draft.calls) >= MAX_CALLS:
                raise ModelError(f"the reply has more than {MAX_CALLS:,} calls")
            call = self.by_index[index] = ToolCall(id=str(piece.get("id") or ""), name="", arguments="")
            self.draft.calls.append(call)
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else compact(arguments).decode()
        call.name = call.name or str(function.get("name") or "")
        call.arguments += arguments
        if "extra_content" in piece:
            extra = json.dumps(piece["extra_content"], allow_nan=False)
            if extra.count("[") + extra.count("{") > MAX_EXTRA_PARTS:
                raise ValueError("a call's extra_content has too many parts")
            call.extra = {"extra_content": piece["extra_content"]}
        self.draft.size += len(arguments) + len(function.get("name") or "")
