"""The desk that asks a server."""

import contextlib
import fcntl
import ipaddress
import json
import os
import ssl
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from typing import IO, Any, TypeVar
from urllib.parse import quote

import httpx2

from orchestrator.desk.desk import EVENTS_AT_ONCE, Answer, Answered, Desk, Spent
from orchestrator.errors import InvalidInput, NotFound, Phase, Stop, refused_with
from orchestrator.locations import home
from orchestrator.record.status import Rework, StoredRun
from orchestrator.spec.data import Json

T = TypeVar("T")
PAGE = 1000
OUTAGE_SECONDS = 120  # for which a client that has reached its server waits for it to come back
TOKEN_FILE, SERVING = "server-token", "serving-"


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def own_token(url: httpx2.URL) -> str | None:
    """Only while this user's own server is alive at that port, since anyone could take the port after it."""
    with contextlib.suppress(OSError), (home() / f"{SERVING}{url.port}").open() as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return (home() / TOKEN_FILE).read_text() if url.host == "127.0.0.1" else None
    return None


class RemoteDesk(Desk):
    has_answered = False

    def __init__(self, url: str, token: str | None = None) -> None:
        try:
            address = httpx2.URL(url.strip())
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host or address.userinfo:
            raise InvalidInput("a server's URL looks like https://HOST or http://127.0.0.1:PORT, with no password")
        is_near, self.url = is_loopback(address.host), str(address).rstrip("/").removesuffix("/v1")
        if address.scheme == "http" and not is_near and not os.environ.get("ORCHESTRATOR_PLAIN_HTTP"):
            raise InvalidInput(f"{self.url} would get the token in clear; use https, or set ORCHESTRATOR_PLAIN_HTTP=1")
        token = (token or os.environ.get("ORCHESTRATOR_TOKEN") or own_token(address) or "").strip()
        if not token:
            own = "; your own server needs none while it runs, at http://127.0.0.1:PORT" * is_near
            raise InvalidInput(f"no token for {self.url}: set ORCHESTRATOR_TOKEN{own}")
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("a token is one line of ASCII text")
        self.client = httpx2.Client(
            base_url=f"{self.url}/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx2.Timeout(600, connect=10),
            # Loading the system's certificates is slow, and plain HTTP needs none.
            verify=ssl.create_default_context()
            if address.scheme == "https"
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not is_near,
        )

    @contextlib.contextmanager
    def exchange(self, method: str, path: str, query: Json | None = None, **options: Any) -> Iterator[httpx2.Response]:
        given = {name: value for name, value in (query or {}).items() if value not in (None, "")}
        try:
            with self.client.stream(method, path, params=given, **options) as reply:
                if not reply.is_success:
                    raise self.refusal(reply)
                self.has_answered = True
                yield reply
        except httpx2.HTTPError as error:
            raise Stop("ServerUnavailable", f"cannot reach {self.url}: {error or type(error).__name__}") from None

    def refusal(self, reply: httpx2.Response) -> Stop:
        try:
            message = str(json.loads(reply.read())["error"])
        except (ValueError, LookupError, TypeError):
            return Stop(
                "ServerUnavailable", f"{self.url} answered {reply.status_code}, and not as an orchestrator does"
            )
        if reply.is_server_error:
            return Stop("ServerUnavailable", f"{self.url}: {message}")
        return refused_with(reply.status_code, message)

    def patiently(self, ask: Callable[[], T]) -> T:
        give_up = time.monotonic() + OUTAGE_SECONDS * self.has_answered
        while True:
            try:
                return ask()
            except Stop as problem:
                if problem.reason != "ServerUnavailable" or time.monotonic() >= give_up:
                    raise
            time.sleep(0.5)

    def request(self, method: str, path: str, query: Json | None, **options: Any) -> httpx2.Response:
        with self.exchange(method, path, query, **options) as reply:
            reply.read()
            return reply

    def get(self, path: str, **query: Any) -> httpx2.Response:
        return self.patiently(lambda: self.request("GET", path, query))

    def post(self, path: str, query: Json | None = None, **options: Any) -> Json:
        return self.decoded(self.request("POST", path, query, **options))

    def decoded(self, reply: httpx2.Response) -> Json:
        try:
            return dict(reply.json())
        except (ValueError, TypeError):
            raise Stop("ServerUnavailable", f"{self.url} does not answer as an orchestrator does") from None

    def download(self, path: str) -> IO[bytes]:
        with self.exchange("GET", path) as reply:
            (file := tempfile.TemporaryFile()).writelines(reply.iter_bytes())  # noqa: SIM115
        file.seek(0)
        return file

    def runs(
        self,
        selector: str = "",
        phases: Collection[Phase] = (),
        tenant: str | None = None,
        limit: int | None = None,
        manifests: bool = False,
    ) -> list[StoredRun]:
        query: Json = {"selector": selector, "phase": list(phases), "tenant": tenant, "manifests": manifests}
        found: dict[str, StoredRun] = {}  # A waiting Run may start between two pages.
        while not limit or len(found) < limit:
            page = self.decoded(self.get("/runs", **query, limit=min(limit - len(found), PAGE) if limit else PAGE))
            found |= {run.status.id: run for run in map(StoredRun.model_validate, page["items"])}
            if not page.get("next"):
                break
            query["page"] = page["next"]
        return list(found.values())

    def find(self, reference: str, finished: bool = False) -> StoredRun:
        tenant, _, name = reference.rpartition("/")
        if not name.strip("."):
            raise NotFound(f"no Run is named {reference!r}; see `list`")
        return StoredRun.model_validate(self.decoded(self.get(place(name), tenant=tenant, finished=finished)))

    def lines(self, run_id: str, after: int = 0, wait: float = 0) -> list[str]:
        found = page = self.get(f"{place(run_id)}/events", after=after, wait=wait).text.splitlines()
        while len(page) == EVENTS_AT_ONCE:
            found = found + (page := self.get(f"{place(run_id)}/events", after=after + len(found)).text.splitlines())
        return found

    def feed(self, after: int, run_id: str | None = None, selector: str = "", wait: float = 0) -> tuple[list[str], int]:
        reply = self.get("/events", after=after, run=run_id, selector=selector, wait=wait)
        if not (cursor := reply.headers.get("Orchestrator-Cursor", "")).isdigit():
            raise Stop("ServerUnavailable", f"{self.url} does not answer as an orchestrator does")
        return reply.text.splitlines(), int(cursor)

    def cancel(self, run_id: str) -> None:
        self.post(f"{place(run_id)}/cancel")

    def answer(self, run_id: str, approval: int, answer: Answer) -> Answered:
        return Answered.model_validate(self.post(f"{place(run_id)}/approvals/{approval}", json=answer.dump()))

    def add_rework(self, run_id: str, spent: Spent) -> Rework:
        return Rework.model_validate(self.post(f"{place(run_id)}/rework", json=spent.dump()))

    def seal(self, run_id: str) -> str:
        return self.get(f"{place(run_id)}/seal").text

    def public_key(self) -> str:
        return self.get("/key").text

    def result(self, run_id: str, name: str) -> IO[bytes]:
        return self.patiently(lambda: self.download(f"{place(run_id)}/results/{quote(name, safe='')}"))

    def results(self, run_id: str) -> IO[bytes]:
        return self.patiently(lambda: self.download(f"{place(run_id)}/results"))

    def bundle(self, run_id: str) -> IO[bytes]:
        return self.patiently(lambda: self.download(f"{place(run_id)}/bundle"))


def place(run: str) -> str:
    return f"/runs/{quote(run, safe='', errors='replace')}"
