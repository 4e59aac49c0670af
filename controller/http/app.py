"""Puts the HTTP application together: the API, metrics, the live page, and errors as JSON."""

from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import NonNegativeInt

from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.fabric.units import format_rough_rate

from ..core import Core
from ..duty import Duty
from ..runtime import UnavailableError, UnknownOutcomeError
from . import operations, views
from .bulletin import Bulletin
from .metrics import exposition, standby_exposition
from .rendezvous import Rendezvous
from .routes import Daemon, router

_STATUS: dict[type, HTTPStatus] = {
    InputError: HTTPStatus.BAD_REQUEST,
    RefusedError: HTTPStatus.CONFLICT,
    operations.TimedOutError: HTTPStatus.GATEWAY_TIMEOUT,
    UnknownOutcomeError: HTTPStatus.GATEWAY_TIMEOUT,
    UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    ClosCastError: HTTPStatus.INTERNAL_SERVER_ERROR,
}

_pages = APIRouter(include_in_schema=False)


def make_app(duty: Duty, bulletin: Bulletin) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from the Internet.
    app = FastAPI(title="closcast", version=views.our_version(), docs_url=None, redoc_url=None)
    app.state.duty, app.state.bulletin, app.state.rendezvous = duty, bulletin, Rendezvous()
    app.include_router(router)
    app.include_router(_pages)
    app.add_exception_handler(ClosCastError, _failed)
    app.add_exception_handler(RequestValidationError, _invalid)
    return app


@_pages.get("/metrics")
async def _metrics(request: Request) -> Response:
    duty: Duty = request.app.state.duty
    if (daemon := duty.runtime) is None:
        return Response(standby_exposition(), media_type=CONTENT_TYPE_LATEST)
    busy, packets = await operations.busy_groups(daemon), dict(daemon.packets)
    text = await operations.counted(daemon, lambda core: exposition(busy, core, packets))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@_pages.get("/")
def _page() -> Response:
    from closcast.report import live_page

    return HTMLResponse(live_page(), headers={"X-Frame-Options": "DENY"})


@_pages.get("/report/overview")
async def _overview(daemon: Daemon) -> Response:
    from closcast.report import overview

    counts = await daemon.shell.port_counts()

    def view(core: Core) -> Any:
        offline = [name for name, c in core.installer.channels.items() if not c.connected]
        sent = views.link_bytes(core.network.fabric, counts)
        return overview(core.planner, sent, offline, views.unused_links(core))

    return JSONResponse(await daemon.read(view))


@_pages.get("/report/groups")
async def _groups(
    daemon: Daemon, search: str = "", only: str = "", node: str = "", page: NonNegativeInt = 0
) -> Response:
    from closcast.report import list_groups

    query = search, only, node, page
    return JSONResponse(await daemon.read(lambda core: list_groups(core.planner, *query)))


@_pages.get("/report/group")
async def _group(daemon: Daemon, name: str) -> Response:
    from closcast.report import group_view

    def view(core: Core) -> Any:
        found = group_view(core.planner, name)
        if found and (measured := core.rounds.meter.of_group(found["row"][0])):
            found["measured"] = format_rough_rate(measured.rate) + ", shared" * (
                measured.sharers > 1
            )
        return found

    return JSONResponse(await daemon.read(view))


async def _failed(request: Request, error: Exception) -> Response:
    status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
    is_passing = isinstance(error, UnavailableError | UnknownOutcomeError)
    return JSONResponse({"detail": str(error)}, status, {"Retry-After": "1"} if is_passing else {})


async def _invalid(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return JSONResponse({"detail": f"{place}: {first['msg']}"}, HTTPStatus.BAD_REQUEST)
