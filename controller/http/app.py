"""Puts the HTTP application together: the API, metrics, the live page, and errors as JSON."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from closcast.errors import ClosCastError, InputError, RefusedError

from ..duty import Duty
from ..runtime import UnavailableError, UnknownOutcomeError
from . import operations, page, reducers, views
from .bulletin import Bulletin
from .metrics import exposition, standby_exposition
from .rendezvous import Rendezvous
from .routes import router

_STATUS: dict[type, HTTPStatus] = {
    InputError: HTTPStatus.BAD_REQUEST,
    RefusedError: HTTPStatus.CONFLICT,
    operations.TimedOutError: HTTPStatus.GATEWAY_TIMEOUT,
    UnknownOutcomeError: HTTPStatus.GATEWAY_TIMEOUT,
    UnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    ClosCastError: HTTPStatus.INTERNAL_SERVER_ERROR,
}


def make_app(duty: Duty, bulletin: Bulletin) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from the Internet.
    app = FastAPI(title="closcast", version=views.our_version(), docs_url=None, redoc_url=None)
    app.state.duty, app.state.bulletin, app.state.rendezvous = duty, bulletin, Rendezvous()
    app.state.agency = reducers.Agency()
    app.include_router(router)
    app.include_router(reducers.router)
    app.include_router(page.router)
    app.add_api_route("/metrics", _metrics, include_in_schema=False)
    app.add_exception_handler(ClosCastError, _failed)
    app.add_exception_handler(RequestValidationError, _invalid)
    return app


async def _metrics(request: Request) -> Response:
    duty: Duty = request.app.state.duty
    if (daemon := duty.runtime) is None:
        return Response(standby_exposition(), media_type=CONTENT_TYPE_LATEST)
    busy, packets = await operations.busy_groups(daemon), dict(daemon.packets)
    text = await operations.counted(daemon, lambda core: exposition(busy, core, packets))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


async def _failed(request: Request, error: Exception) -> Response:
    status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
    is_passing = isinstance(error, UnavailableError | UnknownOutcomeError)
    return JSONResponse({"detail": str(error)}, status, {"Retry-After": "1"} if is_passing else {})


async def _invalid(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return JSONResponse({"detail": f"{place}: {first['msg']}"}, HTTPStatus.BAD_REQUEST)
