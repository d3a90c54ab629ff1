"""The HTTP API's routes about Runs that exist."""

import functools
import os
import posixpath
import warnings
from collections.abc import Iterator
from typing import IO, Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, Response, StreamingResponse
from pydantic import Field

from orchestrator.desk.desk import EVENTS_AT_ONCE, Answer, Answered, Spent
from orchestrator.errors import EXIT_CODES, Phase
from orchestrator.evaluate.figures import Figures, grouped
from orchestrator.record.status import Rework, StoredRun
from orchestrator.server.visit import After, NamedRun, PageStart, Selector, Tenant, Visiting, Wait
from orchestrator.spec.data import Data

router = APIRouter(prefix="/v1")
warnings.filterwarnings("ignore", "The 'alias' attribute")  # FastAPI's own, for a body whose schema is built late


class Runs(Data):
    items: list[StoredRun]
    next: str | None = Field(None, description="Give it as `page` to go on.")


class Costs(Data):
    items: list[Figures]


class Lines(Response):
    media_type = "application/x-ndjson"

    def render(self, content: list[str]) -> bytes:
        return "".join(f"{line}\n" for line in content).encode()


class Download(StreamingResponse):
    """Never shown by a browser, whatever it holds and whatever it is called."""

    media_type = "application/octet-stream"

    def __init__(self, file: IO[bytes], name: str, status_code: int = 200) -> None:
        def pieces() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(2**20), b"")

        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
            "Content-Length": str(os.fstat(file.fileno()).st_size),
            "Content-Security-Policy": "sandbox; default-src 'none'",
        }
        super().__init__(pieces(), status_code, headers)


@router.get("/runs")
def list_runs(
    visit: Visiting,
    selector: Selector = "",
    phase: Annotated[list[Phase] | None, Query()] = None,
    tenant: Tenant = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    page: PageStart = "",
    manifests: bool = False,
) -> Runs:
    """Newest first, of all tenants that the caller may see."""
    items, following = visit.desk.page(selector, phase or (), tenant, limit, manifests, page)
    return Runs(items=items, next=following)


@router.get("/runs/{run}")
async def read_run(run: NamedRun) -> StoredRun:
    return run


@router.get("/runs/{run}/events", response_class=Lines)
async def follow_run(visit: Visiting, run: NamedRun, after: After = 0, wait: Wait = 0) -> Lines:
    """Up to 2,000 events whose `seq` is above `after`, one a line, exactly as signed. The last is `RunEnded`."""
    read = functools.partial(visit.store.lines, run.status.id, after, EVENTS_AT_ONCE)
    return Lines(await visit.changes.news(read, bool, run.status.id, wait))


@router.get("/events", response_class=Lines)
async def follow_all(
    visit: Visiting,
    after: After = 0,
    run: str | None = None,
    selector: Selector = "",
    tenant: Tenant = None,
    wait: Wait = 0,
) -> Lines:
    """Up to 500 events after a cursor. The header `Orchestrator-Cursor` holds the next request's `after`."""
    run_id = (await run_in_threadpool(visit.desk.find, run)).status.id if run else None
    store = visit.store if tenant is None else visit.store.within([tenant])
    lines, cursor = await visit.changes.news(
        lambda: store.feed(after, run_id, selector), lambda found: found[0], run_id, wait
    )
    return Lines(lines, headers={"Orchestrator-Cursor": str(cursor)})


@router.post("/runs/{run}/cancel", status_code=202)
async def cancel_run(visit: Visiting, run: NamedRun) -> StoredRun:
    """The Run stops and keeps its work. Follow it to see its end."""
    await visit.host.cancel(visit.caller, await run_in_threadpool(visit.desk.unfinished, run.status.id))
    return run


@router.post("/runs/{run}/approvals/{approval}")
async def answer_approval(visit: Visiting, run: NamedRun, approval: int, answer: Answer) -> Answered:
    """`approval` is in the Run's `status.approvalsPending`, and the whole call in its `ApprovalRequested` event."""
    await visit.require("approve", run.tenant)
    return await run_in_threadpool(visit.desk.answer, run.status.id, approval, answer)


@router.post("/runs/{run}/rework")
async def record_rework(visit: Visiting, run: NamedRun, spent: Spent) -> Rework:
    await visit.require("rework", run.tenant)
    return await run_in_threadpool(visit.desk.add_rework, run.status.id, spent)


@router.get("/runs/{run}/results", response_class=Download)
def download_results(visit: Visiting, run: NamedRun) -> Download:
    """All result files as a tar file."""
    return Download(visit.desk.results(run.status.id), f"{run.name}.tar")


@router.get("/runs/{run}/results/{name:path}", response_class=Download)
def download_result(visit: Visiting, run: NamedRun, name: str) -> Download:
    """`report.md`, `changes.patch`, `outputs/PATH`, or another name from the last `ResultsSaved` event."""
    return Download(visit.desk.result(run.status.id, name), posixpath.basename(name))


@router.get("/runs/{run}/bundle", response_class=Download)
def download_bundle(visit: Visiting, run: NamedRun) -> Download:
    """The signed record with the results, for `orchestrator verify`."""
    return Download(visit.desk.bundle(run.status.id), f"{run.status.id}.zip")


@router.get("/runs/{run}/seal")
def read_seal(visit: Visiting, run: NamedRun) -> Response:
    """The signature over a finished Run's events."""
    return Response(visit.desk.seal(run.status.id), media_type="application/json")


@router.get("/key", response_class=PlainTextResponse)
def read_key(visit: Visiting) -> str:
    """The public key that verifies the records, in PEM form."""
    return visit.desk.public_key()


@router.get("/costs")
def read_costs(visit: Visiting, by: str | None = None, selector: Selector = "", tenant: Tenant = None) -> Costs:
    """Cost per solved task. `by` is `model`, `skill`, `name`, `tenant` or `label:KEY`."""
    return Costs(items=grouped(visit.desk.runs(selector, EXIT_CODES, tenant), by))
