"""Any endpoint that speaks OpenAI's Chat Completions."""

import asyncio
import contextlib
import email.utils
import json
import os
import re
import ssl
import time
from collections.abc import AsyncGenerator
from typing import Any

import httpx2
import openai

from orchestrator.llm.chat import ContextFull, Draft, ModelError
from orchestrator.llm.conversation import Conversation, Style, compact
from orchestrator.llm.prices import pricing
from orchestrator.record.events import ToolCall, Usage
from orchestrator.spec.base import without_credentials
from orchestrator.spec.data import Json
from orchestrator.spec.model import ModelSpec
from orchestrator.spec.tls import tls_context

MAX_REPLY_CHARACTERS, MAX_CALLS = 4 * 2**20, 1000
MAX_RESPONSE_BYTES = 128 * 2**20  # A stream wraps each token in some hundred bytes.
MAX_TOKENS = 10**9  # in one reply's usage, so that sums of them fit the record
MAX_EXTRA_PARTS = 32  # objects and lists in what a provider wants back with a call
CONTEXT_FULL = re.compile(
    r"(?i)context.{0,20}(length|window|size)|(prompt|input|conversation).{0,30}too long|too many (input )?tokens"
    r"|exceeds.{0,30}maximum.{0,30}tokens"
).search


class LiveModel:
    def __init__(self, spec: ModelSpec, key: str | None, headers: dict[str, str]) -> None:
        self.spec, self.name = spec, spec.model or ""
        url = httpx2.URL(spec.base_url)
        # Loading the system's certificates is slow, and plain HTTP needs none.
        needs_tls = "https" in (url.scheme, (spec.proxy or "")[:5])
        verify = tls_context(spec.tls) if needs_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.client = openai.AsyncOpenAI(
            api_key=key or "none",
            base_url=url.copy_with(query=None),
            default_query=dict(url.params),
            max_retries=0,  # A stream can also fail half way, so retries are made one level up.
            timeout=httpx2.Timeout(None, connect=10),
            http_client=openai.DefaultAsyncHttpxClient(
                verify=verify, proxy=spec.proxy, follow_redirects=False, event_hooks={"response": [limit_size]}
            ),
        )
        given = {name.lower() for name in headers}
        unwanted = [name for name in ambient_headers(spec) + ["Authorization"] * (not key) if name.lower() not in given]
        self.headers: dict[str, Any] = dict.fromkeys(unwanted, openai.omit) | headers
        settings = {"model": self.name, "stream": True, "stream_options": {"include_usage": True}, **spec.parameters}
        self.request_start = compact({name: value for name, value in settings.items() if value is not None})[:-1]

    def cost(self, usage: Usage) -> float | None:
        return price(usage) if (price := pricing(self.spec)) else None

    async def close(self) -> None:
        await self.client.close()

    async def stream(self, conversation: Conversation, draft: Draft) -> None:
        body = b"%s,%s}" % (
            self.request_start,
            conversation.fields(Style(not draft.constrained, self.spec.send_reasoning)),
        )
        place = without_credentials(self.spec.base_url)
        try:
            async with asyncio.timeout(self.spec.timeout) as patience:
                await self.receive(body, Assembler(draft), patience)
        except TimeoutError:
            raise ModelError(f"{place} sent no content for {self.spec.timeout:g} s", transient=True) from None
        except openai.APIStatusError as error:
            raise status_error(place, error) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = root_cause(error)
            lasting = isinstance(cause, ssl.SSLCertVerificationError)
            hint = "; a private CA goes in the Model's tls.caFile" * lasting
            raise ModelError(f"cannot reach {place}: {cause or type(cause).__name__}{hint}", not lasting) from None
        except openai.APIError as error:
            kind = ContextFull if CONTEXT_FULL(error.message) else ModelError
            raise kind(f"{place} failed: {error.message:.300}", transient=kind is ModelError) from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError, OverflowError) as error:
            raise ModelError(f"{place} sent something that is not a chat reply ({error!s:.100})", True) from None
        if not draft.finish_reason and not draft.usage:
            raise ModelError(f"the reply from {place} was cut off", transient=True)

    async def receive(self, body: bytes, assembler: "Assembler", patience: asyncio.Timeout) -> None:
        # Plain data and ready-made bytes: the SDK's typed path costs milliseconds a step on a long history.
        chunks = await self.client.post(
            "/chat/completions",
            cast_to=object,
            content=body,
            options={"headers": self.headers},
            stream=True,
            stream_cls=openai.AsyncStream[Any],
        )
        async with chunks:
            if "event-stream" not in chunks.response.headers.get("content-type", "event-stream"):
                await chunks.response.aread()
                assembler.take(chunks.response.json())
                return
            async for chunk in chunks:
                if assembler.take(chunk):  # Keep-alives and empty chunks are no sign of life.
                    patience.reschedule(asyncio.get_running_loop().time() + self.spec.timeout)


async def limit_size(response: httpx2.Response) -> None:
    """The SDK would hold a line, a body or an error of any length. It reads all of them through this one method."""
    read = response.aiter_bytes

    async def read_within_limit(chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        left = MAX_RESPONSE_BYTES
        async with contextlib.aclosing(read(chunk_size)) as pieces:
            async for piece in pieces:
                if (left := left - len(piece)) < 0:
                    raise ModelError(f"the endpoint sent more than {MAX_RESPONSE_BYTES >> 20} MiB for one reply")
                yield piece

    response.aiter_bytes = read_within_limit  # type: ignore[method-assign]


class Assembler:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.by_index: dict[int, ToolCall] = {}

    def take(self, chunk: Json) -> bool:
        """Whether the chunk had content."""
        draft, before = self.draft, self.draft.size
        if error := chunk.get("error"):  # some gateways send it with the status 200
            raise ModelError(f"the endpoint failed: {error!s:.300}", transient=True)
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


def ambient_headers(spec: ModelSpec) -> list[str]:
    """The SDK takes these from the environment, where they belong with OPENAI_API_KEY and no other Model."""
    if spec.api_key and spec.api_key.env == "OPENAI_API_KEY":
        return []
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    return ["OpenAI-Organization", "OpenAI-Project", *(name for name in custom if name.lower() != "authorization")]


def status_error(place: str, error: openai.APIStatusError) -> ModelError:
    detail = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body)
    message = f"{place} answered {error.status_code}: {' '.join(detail.split()):.1000}"
    if error.status_code in (400, 413, 422, 500) and (
        CONTEXT_FULL(f"{detail} {error.code}") or error.status_code == 413
    ):
        return ContextFull(message)
    transient = (
        error.status_code in (408, 409, 429) or error.status_code >= 500
    ) and error.code != "insufficient_quota"
    return ModelError(message, transient, retry_after(error.response.headers.get("retry-after", "")))


def retry_after(header: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    with contextlib.suppress(ValueError, OverflowError):
        return max(0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    return None


def root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, ssl.SSLError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error
