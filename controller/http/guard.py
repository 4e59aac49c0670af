"""Who may use the API, and how much they may send.

Beyond this machine, a caller needs the token. On it, the danger is a web page in the user's own
browser: it can send requests to loopback, or point a DNS name of its own there. The first shows in
`Origin` or `Sec-Fetch-Site`, and the second in `Host`.
"""

from __future__ import annotations

import asyncio
import hmac
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_REQUEST_BYTES = 64 << 20
_OPEN = {"/", "/v1/health", "/v1/role"}
"""These tell nothing of the fabric's groups or hosts, and need no token."""

Refusal = tuple[HTTPStatus, str]


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        refusal = self._stranger(headers, scope) or _other_site(headers, scope) or _large(headers)
        if refusal is None:
            await self._app(scope, receive, send)
            return
        # A client that is still sending would see a broken pipe instead of the reason.
        if "expect" not in headers:
            await _discard(receive, 4 * MAX_REQUEST_BYTES)
        await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)

    def _stranger(self, headers: Headers, scope: Scope) -> Refusal | None:
        if self._token is None:
            if _names_this_machine(headers.get("host", "")):
                return None
            return HTTPStatus.FORBIDDEN, "without a token, the Host must be localhost or loopback"
        shown = headers.get("authorization", "").encode("latin-1")
        if scope["path"] in _OPEN or hmac.compare_digest(shown, f"Bearer {self._token}".encode()):
            return None
        return HTTPStatus.UNAUTHORIZED, "this daemon needs its token: set CLOSCAST_TOKEN"


def _names_this_machine(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    return False


def _other_site(headers: Headers, scope: Scope) -> Refusal | None:
    origin = headers.get("origin")
    foreign_origin = origin is not None and origin.partition("://")[2] != headers.get("host")
    # A link from another site may lead to the page, which holds no data itself.
    foreign_fetch = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign_origin or (foreign_fetch and scope["path"] != "/"):
        return HTTPStatus.FORBIDDEN, "requests from other sites' pages are refused"
    return None


def _large(headers: Headers) -> Refusal | None:
    if "transfer-encoding" in headers:
        return HTTPStatus.LENGTH_REQUIRED, "a request needs a Content-Length"
    if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        reason = f"a request is at most {MAX_REQUEST_BYTES >> 20} MiB: send it in parts"
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason
    return None


async def _discard(receive: Receive, most: int) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(10):
            while most > 0 and (part := await receive()).get("more_body"):
                most -= len(part["body"])
