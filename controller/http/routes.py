"""The routes under /v1. Their docstrings and types make the OpenAPI description."""

import asyncio
from collections.abc import Coroutine
from typing import Annotated, Any, TypeVar, cast

import fastapi
from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field, with_config

from closcast import api
from closcast.fabric import fabric_document, parse_hosts
from closcast.rules.model.document import table_document

from ..duty import Duty
from ..runtime import Runtime
from . import bandwidth, operations, views
from .board import Board
from .bulletin import Bulletin
from .rendezvous import Rendezvous
from .trace import trace

T = TypeVar("T")
MAX_WAIT = 86_400
MAX_RANKS = 1 << 20


async def _runtime(request: fastapi.Request) -> Any:
    return await request.app.state.duty.in_charge()


Daemon = Annotated[Runtime, Depends(_runtime)]
router = APIRouter(prefix="/v1")

# A misspelt key is an error. `api` cannot say so itself, for ranks must not import pydantic.
with_config(ConfigDict(extra="forbid"))(api.GroupSpec)


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Groups(_Body):
    groups: list[api.GroupSpec]


class Names(_Body):
    groups: list[str]


class Members(_Body):
    group: str
    hosts: list[str]


class DrainBody(_Body):
    target: str


class LocateBody(_Body):
    ips: list[str] = Field(max_length=MAX_RANKS)


class LabelsBody(_Body):
    sender: str
    receivers: list[str]


class RendezvousBody(_Body):
    job: str = Field(max_length=1000)
    rank: int = Field(ge=0)
    size: int = Field(ge=1, le=MAX_RANKS)
    value: Any
    timeout: float = Field(60, gt=0, le=MAX_WAIT)
    partial: bool = False


class NoticeBody(_Body):
    name: str = Field(max_length=1000)
    address: str = Field(max_length=100)
    secret: str = Field(max_length=100)


class ClaimBody(_Body):
    notice: NoticeBody
    replaces: str | None = None


class FindBody(_Body):
    name: str = Field(max_length=1000)
    other_than: str | None = None
    timeout: float = Field(0, ge=0, le=MAX_WAIT)


@router.get("/health")
async def health(daemon: Daemon) -> api.Health:
    """Answers as long as the daemon is in charge and works, ready or not."""
    return await daemon.read(views.health)


@router.get("/role")
async def role(request: fastapi.Request) -> api.Role:
    """Whether this daemon is the active one. It answers at once, however busy it is."""
    duty: Duty = request.app.state.duty
    return duty.role()


@router.get("/status")
async def status(request: fastapi.Request) -> api.Status:
    """Each switch's occupancy, the links that carry no traffic, and every current problem."""
    bulletin: Bulletin = request.app.state.bulletin
    return await bulletin.status()


@router.get("/links")
async def links(daemon: Daemon) -> list[api.Direction]:
    """What is reserved and what was measured at the last poll, in each direction of each link."""
    return await daemon.read(bandwidth.directions)


@router.get("/groups")
async def list_groups(daemon: Daemon) -> list[api.GroupInfo]:
    return await operations.all_groups(daemon)


@router.post("/groups")
async def add_group(
    daemon: Daemon, body: Annotated[api.GroupSpec, fastapi.Body()]
) -> api.GroupInfo:
    """Add a group, or replace the one of this name."""
    wanted = operations.declaration(body, daemon.fabric)
    await operations.apply(daemon, lambda core, now: core.requests.add([wanted], now))
    return await show_group(daemon, wanted.group.name)


@router.get("/groups/{group:path}")
async def show_group(daemon: Daemon, group: str) -> api.GroupInfo:
    """Here and elsewhere, `group` is a name or an address."""
    return await daemon.read(lambda core: views.group(core, core.catalog.find(group)))


@router.delete("/groups/{group:path}")
async def remove_group(daemon: Daemon, group: str) -> None:
    await operations.apply(
        daemon, lambda core, now: core.requests.remove([core.catalog.find(group)], now)
    )


@router.post("/bulk/add")
async def add_groups(daemon: Daemon, body: Groups) -> api.Added:
    """Add or replace many groups. Those that do not fit are named, and the rest installed."""
    return await operations.add_many(daemon, body.groups)


@router.post("/bulk/remove")
async def remove_groups(daemon: Daemon, body: Names) -> None:
    """Remove those of these groups that exist."""
    await operations.remove_many(daemon, body.groups)


@router.post("/join")
async def join(daemon: Daemon, body: Members) -> api.GroupInfo:
    hosts = parse_hosts(daemon.fabric, body.hosts)
    await operations.apply(
        daemon, lambda core, now: core.requests.join(core.catalog.find(body.group), hosts, now)
    )
    return await show_group(daemon, body.group)


@router.post("/leave")
async def leave(daemon: Daemon, body: Members) -> api.GroupInfo:
    hosts = parse_hosts(daemon.fabric, body.hosts)
    await operations.apply(
        daemon, lambda core, now: core.requests.leave(core.catalog.find(body.group), hosts, now)
    )
    return await show_group(daemon, body.group)


@router.post("/renew")
async def renew(daemon: Daemon, body: Names) -> list[str]:
    """Give these groups' leases a new term. Returns the names of those that are gone."""
    return await daemon.call(lambda core, now: core.requests.renew(body.groups, now))


@router.get("/member")
async def wait_member(
    daemon: Daemon,
    request: fastapi.Request,
    group: str,
    host: str,
    present: bool = True,
    timeout: Annotated[float, Query(gt=0, le=MAX_WAIT)] = 10,
) -> None:
    """Wait until the switches deliver the group to the host, or no longer do."""
    await while_connected(request, operations.member(daemon, group, host, present, timeout))


@router.get("/trace")
async def trace_packet(daemon: Daemon, group: str, sender: str, source: str = "") -> api.Trace:
    """One packet's way through the desired rules, and why each host does or does not get it."""
    return await daemon.read(lambda core: trace(core, group, sender, source or None))


@router.post("/drain")
async def drain(daemon: Daemon, body: DrainBody) -> None:
    """Move all traffic off a switch or a link without loss, or refuse."""
    await operations.apply(daemon, lambda core, now: core.drain(body.target))


@router.post("/undrain")
async def undrain(daemon: Daemon, body: DrainBody) -> None:
    await operations.apply(daemon, lambda core, now: core.undrain(body.target))


@router.get("/fabric")
async def fabric(daemon: Daemon) -> dict[str, Any]:
    """The fabric, given or discovered, as a fabric file."""
    return fabric_document(daemon.fabric)


@router.post("/locate")
async def locate(daemon: Daemon, body: LocateBody) -> api.Location:
    """Which hosts have these addresses, and how they lie in the fabric."""
    encoding = await daemon.read(lambda core: str(core.planner.options.encoding))
    return await asyncio.to_thread(views.locate, daemon.fabric, body.ips, encoding)


@router.post("/labels")
async def labels(daemon: Daemon, body: LabelsBody) -> api.LabelAddresses:
    """Under the `prefix` encoding, the addresses that reach these hosts with no new rule."""
    receivers = parse_hosts(daemon.fabric, body.receivers)
    found = await daemon.read(lambda core: core.planner.labels(body.sender, receivers))
    return {"addresses": list(found.addresses), "deliver_to": found.deliver_to}


@router.post("/rendezvous", response_model=list[Any], dependencies=[Depends(_runtime)])
async def rendezvous(request: fastapi.Request, body: RendezvousBody) -> Response:
    """Wait until all ranks of a job have called. Returns their values, and forgets the job."""
    place: Rendezvous = request.app.state.rendezvous
    values = await while_connected(request, place.meet(**dict(body)))
    return Response(values, media_type="application/json")


@router.post("/publishers/claim", dependencies=[Depends(_runtime)])
async def claim_name(request: fastapi.Request, body: ClaimBody) -> api.Notice:
    """Post where a publisher listens, unless another has its name. Returns the notice that stands.

    A notice gives way only to a claim that `replaces` its secret.
    """
    return _board(request).claim(cast(api.Notice, dict(body.notice)), body.replaces)


@router.post("/publishers/find", dependencies=[Depends(_runtime)])
async def find_publisher(request: fastapi.Request, body: FindBody) -> api.Notice | None:
    """A name's notice, after waiting up to `timeout` for one whose secret is not `other_than`."""
    return await while_connected(request, _board(request).find(**dict(body)))


@router.post("/publishers/withdraw", dependencies=[Depends(_runtime)])
async def withdraw_notice(request: fastapi.Request, body: NoticeBody) -> None:
    """Take this notice down, if it stands."""
    _board(request).withdraw(cast(api.Notice, dict(body)))


@router.get("/counters")
async def counters(daemon: Daemon) -> list[api.PortCounters]:
    """The counters of every linked port, read from the switches now."""
    return views.counters(daemon.fabric, await daemon.shell.port_counts())


@router.get("/tables")
async def tables(daemon: Daemon) -> dict[str, Any]:
    """The desired rule table of each switch."""
    copies = await daemon.read(lambda core: {n: t.copy() for n, t in core.planner.tables.items()})
    return await asyncio.to_thread(lambda: {n: table_document(t) for n, t in copies.items()})


@router.get("/differences")
async def differences(daemon: Daemon) -> list[api.Difference]:
    """Read every connected switch now, and list those that differ from the desired tables."""
    return await operations.differences(daemon)


def _board(request: fastapi.Request) -> Board:
    place: Rendezvous = request.app.state.rendezvous
    return place.board


async def while_connected(request: fastapi.Request, work: Coroutine[Any, Any, T]) -> T:
    """A long wait, which ends early if the caller goes away."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    task, watch = asyncio.create_task(work), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([task, watch], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise operations.TimedOutError("the caller has gone")
        return task.result()
    finally:
        task.cancel()
        watch.cancel()
