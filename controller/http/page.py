"""The live page, and the four questions that it asks.

Each answer's `Server-Timing` gives the processor time that it took, by which the page paces itself.
The time that it waited would not do: after a stall, the page would ask less often for no reason.
"""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Annotated, Any, TypeVar
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import Field

from closcast.report import live_page
from closcast.report.listing import Listing, SearchListing, node_listing

from ..core import Core
from ..runtime import Runtime, UnavailableError
from . import live, operations
from .bulletin import Bulletin
from .routes import Daemon
from .trace import unserved

T = TypeVar("T")
Pages = Annotated[tuple[Annotated[str, Field(pattern=r"^\w+:[0-9]{1,9}$")], ...], Query()]
"""The wanted page of each list, as LIST:NUMBER."""

_SIFTED_AT_ONCE = 2048
_LISTINGS_KEPT = 4

_listings: WeakKeyDictionary[Core, tuple[object, dict[Hashable, Listing]]] = WeakKeyDictionary()

router = APIRouter(include_in_schema=False)


def _kept_listings(core: Core, now: float) -> dict[Hashable, Listing]:
    """Those of the present plan, the least lately used first."""
    version = core.installer.mark, core.installer.changes_sent, core.planner.base
    if core not in _listings or _listings[core][0] != version:
        _listings[core] = version, {}
    return _listings[core][1]


class _Answering:
    """Calls the core, and adds up what that costs."""

    def __init__(self, daemon: Runtime, cost: float = 0) -> None:
        self._daemon, self._cost = daemon, cost

    async def call(self, function: Callable[[Core, float], T]) -> T:
        return await self._daemon.call(partial(self._timed, function))

    async def lists(self, key: Hashable, listing: Listing, pages: Sequence[str]) -> dict[str, Any]:
        """`listing` is filled in, unless one for this key has been and the plan is as it was."""

        def sift(names: Sequence[str], core: Core, now: float) -> None:
            listing.sift(core.planner, names)

        kept = await self.call(_kept_listings)
        if (known := kept.pop(key, None)) is None:
            names = await self.call(lambda core, now: list(core.planner.groups))
            for part in operations.parts(names, _SIFTED_AT_ONCE):
                await self.call(partial(sift, part))
        kept[key] = listing = known or listing
        if len(kept) > _LISTINGS_KEPT:
            del kept[next(iter(kept))]
        wanted = {name: int(page) for name, page in (text.split(":") for text in pages)}
        return await self.call(partial(live.lists, listing, wanted))

    def response(self, document: object) -> Response:
        response = self._timed(JSONResponse, document)
        response.headers["Server-Timing"] = f"cpu;dur={1000 * self._cost:.1f}"
        return response

    def _timed(self, function: Callable[..., T], *arguments: object) -> T:
        start, result = time.thread_time(), function(*arguments)
        self._cost += time.thread_time() - start
        return result


@router.get("/")
def page() -> Response:
    return HTMLResponse(live_page(), headers={"X-Frame-Options": "DENY"})


@router.get("/report/overview")
async def overview(request: Request, known: str = "") -> Response:
    """It says at once why it cannot answer, as `status` does, and so does a standby."""
    bulletin: Bulletin = request.app.state.bulletin
    status = await bulletin.status()
    if status["age"] or not status["encoding"]:
        raise UnavailableError(f"the daemon is busy {'planning' if status['age'] else 'loading'}")
    answering = _Answering(await request.app.state.duty.in_charge(), bulletin.cost)
    return answering.response(await answering.call(partial(live.overview, status, known)))


@router.get("/report/search")
async def search(
    daemon: Daemon, text: str = "", refused: str | None = None, page: Pages = ()
) -> Response:
    answering = _Answering(daemon)
    lists = await answering.lists((text, refused), SearchListing(text, refused), page)
    return answering.response(lists)


@router.get("/report/node")
async def node(daemon: Daemon, name: str, page: Pages = ()) -> Response:
    answering = _Answering(daemon)
    lists = await answering.lists(name, node_listing(daemon.fabric, name), page)
    joins = await answering.call(lambda core, now: sorted(unserved(core, name).items()))
    return answering.response(lists | {"joins": joins})


@router.get("/report/group")
async def group(daemon: Daemon, name: str, host: str = "") -> Response:
    answering = _Answering(daemon)
    return answering.response(await answering.call(partial(live.group, name, host)))
