"""What is reserved and what is measured, as the API's documents and as problems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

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


def groups_over(core: Core, measured: Mapping[str, Measurement]) -> dict[str, str]:
    groups = core.planner.groups
    return {
        name: f"group {name!r} sends over its rate: {format_rough_rate(found.rate)} measured, "
        f"{format_rough_rate(rate)} reserved"
        for name, found in measured.items()
        if name in groups and (rate := groups[name].rate) and found.rate > OVER * rate
    }


def problems(core: Core, measured: Mapping[str, Measurement]) -> Iterator[str]:
    yield from summary(full_links(core), "directions of links are full")
    yield from summary(groups_over(core, measured), "groups send over their rates")
