"""Signing in. The cookie holds the caller's token, encrypted, so that any replica can check each request."""

import contextlib
import re
import zlib
from urllib.parse import parse_qs

from cryptography.fernet import InvalidToken
from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from orchestrator.record.audit import Signer
from orchestrator.server.console.pages import render

SESSION_SECONDS = 12 * 3600
PURPOSE = b"session "  # The same key encrypts other things.
router = APIRouter()


def cookie_name(request: Request) -> str:
    """Browsers do not keep the cookies of one host's ports apart."""
    return f"orchestrator-{request.url.port or ''}"


class Sessions:
    def __init__(self, signer: Signer) -> None:
        self.cipher = signer.cipher

    def cookie(self, token: str) -> str:
        return self.cipher.encrypt(PURPOSE + zlib.compress(token.encode())).decode()

    def token(self, request: Request) -> str | None:
        with contextlib.suppress(InvalidToken, KeyError, ValueError):
            content = self.cipher.decrypt(request.cookies[cookie_name(request)], SESSION_SECONDS)
            if content.startswith(PURPOSE):
                return zlib.decompress(content.removeprefix(PURPOSE)).decode()
        return None


@router.get("/login")
async def login_page(request: Request, next: str = "/") -> Response:
    return render(request, "login.html", next=next, hint=request.app.state.host.sign_in_hint)


@router.post("/login")
async def login(request: Request) -> Response:
    form = {
        name: values[0].strip() for name, values in parse_qs((await request.body()).decode(errors="replace")).items()
    }
    token, wanted, state = form.get("token", ""), form.get("next", ""), request.app.state
    if not (token and await state.host.identify(token)):
        problem = "That token is wrong or has expired."
        return render(request, "login.html", 401, next=wanted, hint=state.host.sign_in_hint, problem=problem)
    response = RedirectResponse(wanted if re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else "/", 303)
    is_secure = request.headers.get("Origin", str(request.url)).startswith("https:")
    response.set_cookie(cookie_name(request), state.sessions.cookie(token), httponly=True, secure=is_secure)
    return response


@router.post("/logout")
async def logout(request: Request) -> Response:
    (response := RedirectResponse("/login", 303)).delete_cookie(cookie_name(request))
    return response
