"""The API's longer operations: those that wait for the switches, or take the core in turns."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import TypeVar

from closcast import api
from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.fabric import Fabric, group_from_document
from closcast.fabric.identifiers import number
from closcast.fabric.units import format_rate

from ..core import Core
from ..groups.declarations import Declaration
from ..groups.rates import Measurement
from ..groups.requests import PART, GroupRequest, turn
from ..install.channel import Survey
from ..runtime import Runtime
from . import bandwidth, views

T = TypeVar("T")

CONFIRM_SECONDS = 120
_IN_FLIGHT = 16 * PART
_COUNTED_AT_ONCE = 128 * PART
_LEAST_RATE = 1000
"""A number is bits a second. A smaller one is more likely to be meant as Mbit/s, and is refused."""


class TimedOutError(ClosCastError):
    """What was waited for has not happened."""


def declaration(spec: api.GroupSpec, fabric: Fabric) -> Declaration:
    entry = {key: value for key, value in spec.items() if key != "lease"}
    if isinstance(rate := spec.get("rate"), int | float) and _LEAST_RATE <= rate < math.inf:
        entry["rate"] = format_rate(rate)
    group = group_from_document(entry, fabric)
    lease = spec.get("lease")
    if lease is not None and not 0 < lease < 1e9:
        raise InputError(f"group {group.name!r}: a lease is a number of seconds above 0")
    return Declaration(group, lease)


async def confirmed(runtime: Runtime, request: GroupRequest) -> None:
    def check(core: Core, now: float) -> bool | None:
        if core.requests.is_done(request):
            return True
        if core.is_deserted(now):
            raise TimedOutError("the change is accepted, but not installed: no switch is connected")
        return None

    try:
        await asyncio.wait_for(runtime.until(check), CONFIRM_SECONDS)
    except TimeoutError:
        late = ", ".join((await runtime.read(lambda core: core.installer.laggards()))[:8])
        raise TimedOutError(f"the change is accepted, but not yet confirmed by {late}") from None


async def apply(runtime: Runtime, change: Callable[[Core, float], GroupRequest]) -> None:
    request = await runtime.change(change)
    await confirmed(runtime, request)
    for reason in request.refused.values():
        raise RefusedError(reason)


async def add_many(runtime: Runtime, specs: Sequence[api.GroupSpec]) -> api.Added:
    fabric = runtime.fabric
    wanted = await asyncio.to_thread(lambda: [declaration(spec, fabric) for spec in specs])
    groups, names = [one.group for one in wanted], {one.group.name for one in wanted}
    await runtime.read(lambda core: core.catalog.declared.check(groups))
    await runtime.read(lambda core: core.catalog.declared.check_partners(groups))
    # A partner that is removed between two parts must not fail the rest.
    names.update(group.apart_from for group in groups if group.apart_from)
    wanted.sort(key=lambda one: turn(one.group))
    requests: list[GroupRequest] = []
    addresses: dict[str, str] = {}
    size = await runtime.read(lambda core: core.requests.part_size(len(wanted)))
    in_flight = _IN_FLIGHT // size
    for part in parts(wanted, size):
        await runtime.until(lambda core, now: core.agenda.may_ask(now) or None)
        requests.append(await runtime.change(partial(_add, part, names)))
        addresses |= {one.group.name: str(one.group.address) for one in requests[-1].after}
        if len(requests) > in_flight:
            await confirmed(runtime, requests[-1 - in_flight])
    if requests:
        await confirmed(runtime, requests[-1])
    refused = {name: why for request in requests for name, why in request.refused.items()}
    added = (spec["name"] for spec in specs if spec["name"] not in refused)
    return {"addresses": {name: addresses[name] for name in added}, "refused": refused}


async def remove_many(runtime: Runtime, names: Sequence[str]) -> None:
    """In the order of their addresses, so that blocks go whole, and need no room to be split."""

    def in_order(core: Core) -> list[str]:
        groups = core.planner.groups
        return sorted(names, key=lambda n: number(str(groups[n].address)) if n in groups else 0)

    left: dict[str, str] = {}
    request = GroupRequest(0)
    for part in parts(await runtime.read(in_order), 8 * PART):
        request = await runtime.change(partial(_remove, [*left, *part]))
        left = request.refused
    await confirmed(runtime, request)
    for reason in left.values():
        raise RefusedError(f"{len(left):,} of these groups stay: {reason}")


async def counted(runtime: Runtime, view: Callable[[Core], T]) -> T:
    """A view that needs the census, which may take several turns."""

    def attempt(core: Core) -> tuple[T] | None:
        return (view(core),) if core.catalog.census.count(_COUNTED_AT_ONCE) else None

    while not (result := await runtime.read(attempt)):
        pass
    return result[0]


async def busy_groups(runtime: Runtime) -> dict[str, Measurement]:
    busy: dict[str, Measurement] = {}
    for part in parts(await runtime.read(lambda core: list(core.planner.groups)), 32 * PART):
        busy |= await runtime.read(partial(bandwidth.busy, part))
    return busy


async def all_groups(runtime: Runtime) -> list[api.GroupInfo]:
    groups = []
    for part in parts(await runtime.read(views.group_names)):
        groups += await runtime.read(partial(_describe, part))
    return groups


async def member(runtime: Runtime, group: str, host: str, present: bool, timeout: float) -> None:
    runtime.fabric.node(host)

    def planned(core: Core, now: float) -> GroupRequest | None:
        so = views.is_member(core, group, host) == present
        return GroupRequest(core.installer.mark) if so else None

    try:
        async with asyncio.timeout(timeout):
            await confirmed(runtime, await runtime.until(planned))
    except TimeoutError:
        state = "not" if present else "still"
        raise TimedOutError(f"after {timeout:g} s, {host} is {state} in {group}") from None


async def differences(runtime: Runtime) -> list[api.Difference]:
    """Read every switch, once what is on its way has arrived."""
    survey: Survey = {}

    def ask(core: Core, now: float) -> list[str] | None:
        if core.installer.is_improving:
            return None
        channels = [channel for channel in core.installer.channels.values() if channel.connected]
        for channel in channels:
            core.installer.read(channel, survey)
        return [channel.name for channel in channels]

    def compare(core: Core, now: float) -> list[api.Difference] | None:
        channels = (core.installer.channels.get(name) for name in asked if name not in survey)
        waiting = any(channel and channel.reads for channel in channels)
        return None if waiting else views.differences(core, survey)

    await confirmed(runtime, await runtime.read(lambda core: GroupRequest(core.installer.mark)))
    asked = await runtime.until(ask)
    return await runtime.until(compare)


def parts(items: Sequence[T], size: int = PART) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _add(
    part: Sequence[Declaration], beside: Collection[str], core: Core, now: float
) -> GroupRequest:
    return core.requests.add(part, now, beside)


def _remove(names: Sequence[str], core: Core, now: float) -> GroupRequest:
    return core.requests.remove(names, now)


def _describe(names: Sequence[str], core: Core) -> list[api.GroupInfo]:
    known = core.planner.groups, core.catalog.declared
    return [views.group(core, name) for name in names if any(name in kind for kind in known)]
