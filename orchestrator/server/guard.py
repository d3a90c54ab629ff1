"""Stands before every route: who calls, from which site, and with how much. No body is read until all that is known."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.errors import Stop
from orchestrator.server.host import Caller
from orchestrator.spec.units import format_size

SMALL_BODY = 64 * 2**10
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def refusal(status: int, message: str) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, challenge)


def is_from_another_site(request: Request) -> bool:
    """Another port of the same host is another site too, though a browser sends it the same cookies."""
    if site := request.headers.get("Sec-Fetch-Site"):
        is_a_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        return site not in ("same-origin", "none") and not (is_a_link and not request.url.path.startswith("/v1/"))
    return "Origin" in request.headers and request.headers["Origin"].partition("://")[2] != request.headers.get("Host")


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        identify: Callable[[str], Awaitable[Caller | None]],
        body_limits: dict[str, int],
        session_token: Callable[[Request], str | None] | None = None,
    ) -> None:
        """With `session_token` there is a console, whose sign-in page and assets are open to all."""
        self.app, self.identify, self.body_limits, self.session_token = app, identify, body_limits, session_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] != "http":
            return await self.app(scope, receive, send) if scope["type"] == "lifespan" else None
        request = Request(scope)
        try:
            refused = await self.refuse_caller(request) or self.refuse_body(request)
        except Stop as problem:
            refused = refusal(503, problem.message)
        if refused:
            refused.headers["Connection"] = "close"  # or the rest of the body would be read, to be thrown away
        return await (refused or self.app)(scope, receive, send_with_headers)

    async def refuse_caller(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if is_from_another_site(request):
            return refusal(403, "requests from the pages of other sites are refused")
        if self.session_token and (path == "/login" or path.startswith("/static/")):
            return None
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = (self.session_token and self.session_token(request)) or ""
        if caller := token.strip() and await self.identify(token.strip()):
            request.state.caller = caller
            return None
        is_a_page = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
        if self.session_token and is_a_page and not scheme and not path.startswith("/v1/"):
            wanted = quote(path) + f"?{request.url.query}" * bool(request.url.query)
            return RedirectResponse(f"/login?next={quote(wanted, safe='')}", 303)
        return refusal(
            401, "the token is wrong or has expired" if token else "this needs `Authorization: Bearer TOKEN`"
        )

    def refuse_body(self, request: Request) -> Response | None:
        if "Transfer-Encoding" in request.headers:
            return refusal(411, "a body needs a Content-Length")
        limit = self.body_limits.get(request.scope["path"], SMALL_BODY)
        if int(request.headers.get("Content-Length", 0)) > limit:
            return refusal(413, f"the body is larger than {format_size(limit)}, the most that is taken here")
        return None
