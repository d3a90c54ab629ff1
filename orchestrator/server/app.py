"""The API and the console as one application, and the serving of it."""

import asyncio
import contextlib
import gc
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from orchestrator.errors import HTTP_STATUSES, InvalidInput, Stop
from orchestrator.locations import version
from orchestrator.record import uploads
from orchestrator.record.audit import Signer
from orchestrator.record.store import Store
from orchestrator.server import api, submit
from orchestrator.server.changes import Changes
from orchestrator.server.console import pages, sessions
from orchestrator.server.guard import Guard, refusal
from orchestrator.server.host import Host
from orchestrator.spec.data import Json
from orchestrator.spec.load import KINDS, explain

EXPIRY_SECONDS = 60


async def on_error(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            status, message = 400, explain(first := error.errors()[0])[1]
            if first["loc"] == ("body",):
                message = "the body must be a JSON object, sent with `Content-Type: application/json`"
        case HTTPException():
            status, message = error.status_code, error.detail
        case InvalidInput():
            status, message = HTTP_STATUSES[type(error)], error.message
        case Stop():
            status, message = 503, error.message
        case _:
            status, message = 400, "the request was cut off"
    is_a_page = "text/html" in request.headers.get("Accept", "")
    return pages.error_page(request, status, message) if is_a_page else refusal(status, message)


class Application(FastAPI):
    def openapi(self) -> Json:
        """With what the guard and the error handler do, of which the routes know nothing."""
        if self.openapi_schema:
            return self.openapi_schema
        described, template = super().openapi(), "#/components/schemas/{model}"
        _, manifests = models_json_schema([(kind, "validation") for kind in KINDS.values()], ref_template=template)
        schemas = described["components"]["schemas"]
        schemas |= manifests["$defs"] | {"Manifest": {"oneOf": [{"$ref": template.format(model=k)} for k in KINDS]}}
        schemas["Error"] = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
        del schemas["HTTPValidationError"], schemas["ValidationError"]
        error = {
            "description": "The cause",
            "content": {"application/json": {"schema": {"$ref": template.format(model="Error")}}},
        }
        for operation in (operation for path in described["paths"].values() for operation in path.values()):
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = error
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"] = [{"token": []}]
        return described


def application(host: Host, changes: Changes) -> FastAPI:
    app = Application(
        title="Orchestrator",
        version=version(),
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.host, app.state.changes = host, changes
    app.state.sessions = sessions.Sessions(Signer(changes.store.folder))
    for router in (api.router, submit.router):
        app.include_router(router)
    for router in (pages.router, sessions.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(pages.__file__).parent / "static"))
    for kind in (Stop, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, on_error)
    limits = dict.fromkeys(("/v1/runs", "/v1/checks"), submit.MAX_MANIFEST_BYTES) | {
        "/v1/uploads": host.uploads.max_size
    }
    app.add_middleware(Guard, host.identify, limits, app.state.sessions.token)
    return app


def listen(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InvalidInput(f"cannot listen on {address} at port {port}: {error}; see --host and --port") from None


async def until_signal() -> None:
    leaving = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, leaving.set)
    await leaving.wait()
    asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)  # A second Ctrl-C leaves at once.


class Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the controller's, whose Runs must be seen to first.


@contextlib.asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app, log_config=None, access_log=False, ws="none", server_header=False, timeout_graceful_shutdown=5
    )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    running = asyncio.create_task((server := Server(config)).serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await running


@contextlib.asynccontextmanager
async def open_doors(host: Host, home: Path, listener: socket.socket) -> AsyncIterator[None]:
    """Requests have a connection to the record of their own, so that a long one holds up no Run."""

    async def expire_uploads() -> None:
        while True:
            await asyncio.sleep(EXPIRY_SECONDS)
            with contextlib.suppress(Stop):
                await asyncio.to_thread(uploads.expire, changes.store.database, host.needed_uploads())

    changes, expiring = Changes(Store(home)), asyncio.create_task(expire_uploads())
    async with serving(application(host, changes), listener):
        gc.freeze()  # or a page of many events would have the collector walk all that was imported
        try:
            yield
        finally:
            expiring.cancel()
            changes.close()
