"""Any endpoint that speaks OpenAI's Chat Completions.

Not through OpenAI's SDK, which takes longer to load than a sandbox to start, and a third of the controller's time.
"""

import asyncio
import contextlib
import email.utils
import functools
import json
import os
import re
import ssl
import time
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from orchestrator.errors import InvalidInput
from orchestrator.llm.chat import ContextFull, Draft, ModelError
from orchestrator.llm.conversation import Conversation, Style, compact
from orchestrator.llm.prices import pricing
from orchestrator.llm.reply import CONTEXT_FULL, Assembler, EventStream, explanation
from orchestrator.locations import version
from orchestrator.record.events import Usage
from orchestrator.spec.base import without_credentials
from orchestrator.spec.connection import basic, company_proxy, tls_context
from orchestrator.spec.model import ModelSpec

MAX_RESPONSE_BYTES = 128 * 2**20  # A stream wraps each token in some hundred bytes.
LINGER_SECONDS = 0.05  # for the end of a finished stream, without which its connection cannot be used again
UNREADABLE = (ValueError, TypeError, AttributeError, LookupError, RecursionError, OverflowError)
ACCOUNT_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


class LiveModel:
    def __init__(self, spec: ModelSpec, key: str | None, headers: dict[str, str]) -> None:
        self.spec, self.name, self.place = spec, spec.model or "", without_credentials(spec.base_url)
        base = URL(spec.base_url)
        self.url = base.with_user(None).joinpath("chat/completions").with_query(base.query)
        self.proxy = proxy_for(spec, base)
        # Loading the system's certificates is slow, and plain HTTP needs none.
        needs_tls = "https" in (base.scheme, self.proxy and self.proxy.scheme)
        self.tls = tls_context(spec.tls) if needs_tls else True
        self.headers = own_headers(spec, base, key) | {name.lower(): value for name, value in headers.items()}
        settings = {"model": self.name, "stream": True, "stream_options": {"include_usage": True}, **spec.parameters}
        self.request_start = compact({name: value for name, value in settings.items() if value is not None})[:-1]

    @functools.cached_property
    def session(self) -> aiohttp.ClientSession:
        """Made at first use, since it needs the event loop and the rest is made in a thread."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.tls, limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=2**16,
        )

    def cost(self, usage: Usage) -> float | None:
        return price(usage) if (price := pricing(self.spec)) else None

    async def close(self) -> None:
        await self.session.close()

    async def stream(self, conversation: Conversation, draft: Draft) -> None:
        fields = conversation.fields(Style(not draft.constrained, self.spec.send_reasoning))
        try:
            async with asyncio.timeout(self.spec.timeout) as patience:
                await self.receive(b"%s,%s}" % (self.request_start, fields), Assembler(draft), patience)
        except aiohttp.ClientError as error:
            raise self.unreachable(error) from None
        except TimeoutError:
            raise ModelError(f"{self.place} sent no content for {self.spec.timeout:g} s", transient=True) from None
        except UNREADABLE as error:
            raise ModelError(f"{self.place} sent something that is not a chat reply ({error!s:.100})", True) from None
        if not draft.finish_reason and not draft.usage:
            raise ModelError(f"the reply from {self.place} was cut off", transient=True)

    async def receive(self, body: bytes, assembler: Assembler, patience: asyncio.Timeout) -> None:
        request = self.session.post(self.url, data=body, headers=self.headers, proxy=self.proxy, allow_redirects=False)
        async with request as response:
            if response.status >= 300:
                raise self.refusal(response, await whole(response))
            if "event-stream" not in response.headers.get("content-type", "event-stream"):
                assembler.take(json.loads(await whole(response)))
                return
            events = EventStream()
            async for piece in pieces(response):
                for data in filter(None, events.feed(piece)):
                    if data.startswith(b"[DONE]"):
                        with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                            async with asyncio.timeout(LINGER_SECONDS):
                                await response.content.wait_eof()
                        return
                    if assembler.take(json.loads(data)):  # Keep-alives and empty chunks are no sign of life.
                        patience.reschedule(asyncio.get_running_loop().time() + self.spec.timeout)

    def unreachable(self, error: aiohttp.ClientError) -> ModelError:
        # The text of a response's error holds the address, which may be a proxy's with its password.
        cause = error.message if isinstance(error, aiohttp.ClientResponseError) else root_cause(error)
        lasting = isinstance(cause, ssl.SSLCertVerificationError)
        hint = "; a private CA goes in the Model's tls.caFile" * lasting
        detail = explanation(cause) or type(cause).__name__
        return ModelError(f"cannot reach {self.place}: {detail:.300}{hint}", transient=not lasting)

    def refusal(self, response: aiohttp.ClientResponse, body: bytes) -> ModelError:
        error: object = body.decode(errors="replace")
        with contextlib.suppress(*UNREADABLE):
            error = (answer := json.loads(body)).get("error", answer)
        status, detail = response.status, explanation(error)
        code = error.get("code") if isinstance(error, dict) else None
        message = f"{self.place} answered {status}: {detail:.1000}"
        if status == 413 or (status in (400, 422, 500) and CONTEXT_FULL(f"{detail} {code}")):
            return ContextFull(message)
        transient = (status in (408, 409, 429) or status >= 500) and code != "insufficient_quota"
        return ModelError(message, transient, retry_after(response.headers.get("retry-after", "")))


async def pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    left = MAX_RESPONSE_BYTES
    while piece := await response.content.readany():
        if (left := left - len(piece)) < 0:
            raise ModelError(f"the endpoint sent more than {MAX_RESPONSE_BYTES >> 20} MiB for one reply")
        yield piece


async def whole(response: aiohttp.ClientResponse) -> bytes:
    return b"".join([piece async for piece in pieces(response)])


def proxy_for(spec: ModelSpec, url: URL) -> URL | None:
    place = url.host or "", url.port or 0
    if not (address := spec.proxy or company_proxy(*place, url.scheme) or company_proxy(*place, "all")):
        return None
    with contextlib.suppress(ValueError):
        if (proxy := URL(address)).scheme in ("http", "https"):
            return proxy
    raise InvalidInput(f"the proxy for {spec.model} cannot be used; only HTTP proxies can. See the proxy variables")


def own_headers(spec: ModelSpec, url: URL, key: str | None) -> dict[str, str]:
    headers = {"content-type": "application/json", "user-agent": f"orchestrator/{version()}"}
    if url.user or url.password:
        headers["authorization"] = basic(url.user or "", url.password or "").decode()
    elif key:
        headers["authorization"] = f"Bearer {key}"
    if spec.api_key and spec.api_key.env == "OPENAI_API_KEY":  # They belong with that key, and no other Model's.
        headers |= {name: value for name, variable in ACCOUNT_HEADERS.items() if (value := os.environ.get(variable))}
    return headers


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
