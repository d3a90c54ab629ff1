"""The HTTP API's routes that take Runs and their inputs in."""

import itertools
import re
from collections.abc import AsyncIterator

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from pydantic_core import from_json

from orchestrator.controller.plan import Plan
from orchestrator.desk.submission import Checked, Preview
from orchestrator.errors import InvalidInput
from orchestrator.record.reader import PIECE
from orchestrator.record.uploads import Uploads
from orchestrator.server.api import Runs
from orchestrator.server.visit import Tenant, Visit, Visiting
from orchestrator.spec.base import Manifest
from orchestrator.spec.data import Data, Json
from orchestrator.spec.documents import MAX_DEPTH, MAX_VALUES, Document, height, parse_documents
from orchestrator.spec.load import Sourced, validate
from orchestrator.spec.run import Run

MAX_MANIFEST_BYTES, MAX_MANIFESTS = 32 * 2**20, 1000
JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
router = APIRouter(prefix="/v1")


def takes(content: Json) -> Json:
    return {
        "requestBody": {"required": True, "content": {kind: {"schema": schema} for kind, schema in content.items()}}
    }


ONE = {"$ref": "#/components/schemas/Manifest"}
MANIFESTS = takes({"application/json": {"anyOf": [ONE, {"type": "array", "items": ONE}]}, "application/yaml": ONE})


class Uploaded(Data):
    upload: str = Field(description="Name it in a Run as `inputs: [{upload: ID, to: .}]`, within an hour.")
    size: int


def read_manifests(body: bytes, content_type: str) -> list[Sourced[Manifest]]:
    if content_type.partition(";")[0].strip().lower() == "application/json":
        bare = JSON_STRING.sub(b"", body)
        if sum(map(bare.count, (b",", b"[", b"{"))) > MAX_VALUES:
            raise InvalidInput(f"the body holds more than {MAX_VALUES:,} values")
        try:
            data = from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        except ValueError as error:
            raise InvalidInput(f"the body is not valid JSON: {error}") from None
        if height(data) > MAX_DEPTH:
            raise InvalidInput(f"the body is nested more than {MAX_DEPTH} levels deep")
        documents = [
            Document("manifest", item, {(): n}) for n, item in enumerate(data if isinstance(data, list) else [data], 1)
        ]
    else:
        documents = parse_documents(body, "line")
    if len(documents) > MAX_MANIFESTS:
        raise InvalidInput(f"one request holds at most {MAX_MANIFESTS:,} manifests")
    manifests = [validate(document, None) for document in documents]
    if not any(isinstance(manifest, Run) for manifest in manifests):
        raise InvalidInput("there is no Run among the manifests")
    return [Sourced(manifest, f"the submitted {manifest.kind} {manifest.name}") for manifest in manifests]


async def planned(visit: Visit, named: str | None) -> tuple[str, list[Sourced[Manifest]], list[Plan]]:
    body, kind = await visit.request.body(), visit.request.headers.get("Content-Type", "")
    manifests = await run_in_threadpool(read_manifests, body, kind)
    names = {name for name in (named, *(entry.manifest.metadata.namespace for entry in manifests)) if name}
    if len(names) > 1:
        raise InvalidInput(f"one submission goes to one tenant, not to {' and '.join(sorted(names))}")
    await visit.require("submit", tenant := visit.host.tenant_for(visit.caller, next(iter(names), None)))
    return tenant, manifests, await visit.host.plan(visit.caller, tenant, manifests)


@router.post("/checks", openapi_extra=MANIFESTS)
async def check_runs(visit: Visiting, tenant: Tenant = None) -> Preview:
    """Takes what `POST /v1/runs` takes, and starts nothing. Uploads need not exist yet."""
    tenant, _, plans = await planned(visit, tenant)
    items = [
        Checked(name=plan.run.name, tenant=tenant, digest=plan.digest(), files=plan.files, disk=plan.spec.sandbox.disk)
        for plan in plans
    ]
    cursor = await run_in_threadpool(visit.store.last_cursor)
    return Preview(items=items, cursor=cursor, max_upload=visit.host.uploads.max_size)


@router.post("/runs", status_code=201, openapi_extra=MANIFESTS)
async def submit_runs(visit: Visiting, tenant: Tenant = None) -> Runs:
    """Runs, with any Policies, Models, McpServers and Skills of their own. All start, or none."""
    tenant, manifests, plans = await planned(visit, tenant)
    for upload in {upload for plan in plans for upload in plan.uploads}:
        await run_in_threadpool(Uploads(visit.store.database, tenant).claim, upload)
    return Runs(items=await visit.host.start(visit.caller, tenant, manifests, plans))


async def in_pieces(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    piece = bytearray()
    async for chunk in chunks:
        piece += chunk
        if len(piece) >= PIECE:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


@router.post(
    "/uploads", status_code=201, openapi_extra=takes({"application/x-tar": {"type": "string", "format": "binary"}})
)
async def upload_input(visit: Visiting, tenant: Tenant = None) -> Uploaded:
    """A tar file, compressed or not, or a zip file."""
    await visit.require("submit", tenant := visit.host.tenant_for(visit.caller, tenant))
    uploads, size = Uploads(visit.store.database, tenant), int(visit.request.headers.get("Content-Length", 0))
    if not size:
        raise InvalidInput("the body is empty; send a tar or zip file")
    upload, numbers = await run_in_threadpool(uploads.reserve, size, visit.host.uploads.quota), itertools.count()
    try:
        async for piece in in_pieces(visit.request.stream()):
            await run_in_threadpool(uploads.add, upload, next(numbers), piece)
    except Exception:
        await run_in_threadpool(uploads.remove, upload)
        raise
    return Uploaded(upload=upload, size=size)
