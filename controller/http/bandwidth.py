"""What is reserved and what is measured, as the API's documents and as problems."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from closcast import api
from closcast.fabric.units import format_rough_rate

from ..core import Core
from ..groups.rates import Measurement
from ..groups.unmet import summary

FULL = 0.95
"""A link is full at this share of its rate: counters leave out the gaps between frames."""
OVER = 1.1
"""A group is over its rate by more than the error of a measurement."""


def directions(core: Core) -> list[api.Direction]:
    """Both directions of every link, hosts' links included."""
    fabric, reserved = core.planner.fabric, core.planner.reserved
    measured = core.rounds.meter.of_arcs(fabric)
    return [
        {
            "link": fabric.link_name(link),
            "sender": fabric.names[node],
            "receiver": fabric.names[fabric.peer(node, link)],
            "rate": fabric.links[link].rate,
            "reserved": reserved.get(arc := fabric.arc(link, node), 0),
            "measured": round(measured[arc]) if arc in measured else None,
        }
        for link, ends in enumerate(fabric.ends)
        for node in ends
    ]


def full_links(core: Core) -> dict[str, str]:
    """The fullest first."""
    fabric, full = core.planner.fabric, []
    for arc, measured in core.rounds.meter.of_arcs(fabric).items():
        if (rate := fabric.links[arc >> 1].rate) and measured >= FULL * rate:
            sender, receiver = fabric.arc_names(arc)
            text = (
                f"the link {fabric.link_name(arc >> 1)} is full from {sender} to {receiver}: "
                f"{format_rough_rate(measured)} measured, of {format_rough_rate(rate)}"
            )
            full.append((-measured / rate, str(arc), text))
    return {arc: text for _, arc, text in sorted(full)}


def busy(names: Iterable[str], core: Core) -> dict[str, Measurement]:
    """Those of these groups that send, and those with a rate that are measured idle."""
    found = ((name, core.rounds.meter.of_group(name)) for name in names)
    return {n: one for n, one in found if one and (one.rate or core.planner.groups[n].rate)}


def groups_over(core: Core) -> dict[str, str]:
    rates = core.catalog.census.rates
    return {
        name: f"group {name!r} sends over its rate: {format_rough_rate(found.rate)} measured, "
        f"{format_rough_rate(rates[name])} reserved"
        for name, found in busy(sorted(rates), core).items()
        if found.rate > OVER * rates[name]
    }


def problems(core: Core) -> Iterator[str]:
    yield from summary(full_links(core), "directions of links are full")
    yield from summary(groups_over(core), "groups send over their rates")
