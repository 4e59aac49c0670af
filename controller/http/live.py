"""What the live page shows beyond the plan: measured rates, and the states of links and switches.

All of it is what the core last heard. No switch is asked, so one that hangs holds up nothing.
"""

from __future__ import annotations

from collections.abc import Mapping

from closcast import api
from closcast.report import views as documents
from closcast.report.fates import Fates
from closcast.report.listing import Listing
from closcast.report.views import Document

from ..core import Core
from ..install.channel import Channel
from . import bandwidth, views
from .trace import trace

_HUNG_SECONDS = 3
"""A switch that has owed an answer for so long is said not to answer."""
_ABSENT, _HUNG = "is not connected", "does not answer"


def overview(status: api.Status, known: str, core: Core, now: float) -> Document:
    fabric, states = core.planner.fabric, _switch_states(core, now)
    load = core.rounds.meter.of_arcs(fabric)
    for switch in _hung(core, now):
        for link in fabric.ports[switch].values():
            load.pop(arc := fabric.arc(link, switch), None)
            if not fabric.is_switch(fabric.peer(switch, link)):
                load.pop(arc ^ 1, None)
    ailing = [f"{fabric.names[switch]} {state}" for switch, state in states.items()]
    problems = [*status["problems"], *ailing], status["refused"], status["unreachable"]
    poll = core.settings.poll
    return documents.overview(core.planner, known) | {
        "linkStates": sorted(_link_states(core).items()),
        "switchStates": list(states.items()),
        "lacks": [
            (fabric.index.get(s["name"]), s["lacks"]) for s in status["switches"] if s["lacks"]
        ],
        "load": [round(load[arc]) if arc in load else None for arc in range(2 * len(fabric.links))],
        "loadMeaning": "Measured between each switch's last two polls."
        if poll
        else "With --poll 0, nothing is measured.",
        "fullAt": bandwidth.FULL,
        "problems": documents.problem_rows(*problems),
        "cutOff": len(core.catalog.census.cut_off),
    }


def lists(listing: Listing, pages: Mapping[str, int], core: Core, now: float) -> Document:
    answer, hung = listing.pages(core.planner, pages), _hung(core, now)
    for item in (item for page in answer.values() for item in page["items"]):
        item["measured"] = _measured(core, item["row"][0], hung)
    return answer


def group(key: str, host: str, core: Core, now: float) -> Document | None:
    """With `trace`'s verdict on the host, if one is named."""
    planner = core.planner
    if (view := documents.group_view(planner, key)) is None:
        return None
    name = view["row"][0]
    view["measured"] = _measured(core, name, _hung(core, now))
    if host in planner.fabric.host_names:
        sender = Fates(planner).sender_for(planner.groups[name], host)
        view["verdict"] = {"sender": sender, **trace(core, name, sender, hosts=[host])["hosts"][0]}
    return view


def _measured(core: Core, name: str, hung: set[int]) -> Document | None:
    """None if it is not known. What a hung switch last counted is not the present rate."""
    planner, found = core.planner, core.rounds.meter.of_group(name)
    if found is None or not hung.isdisjoint(planner.route(name).entries):
        return None
    is_over = found.rate > bandwidth.OVER * (planner.groups[name].rate or found.rate)
    return {"rate": round(found.rate), "sharers": found.sharers, "isOver": is_over}


def _switch_states(core: Core, now: float) -> dict[int, str]:
    """Of those that are not as they should be."""

    def state(channel: Channel) -> str | None:
        if not channel.connected:
            return _ABSENT
        if channel.silent_since is not None and now - channel.silent_since > _HUNG_SECONDS:
            return _HUNG
        return None if channel.in_service else "is being brought up to date"

    channels, switches = core.installer.channels, core.planner.fabric.switches
    return {node: why for node, s in enumerate(switches) if (why := state(channels[s.name]))}


def _hung(core: Core, now: float) -> set[int]:
    return {switch for switch, state in _switch_states(core, now).items() if state == _HUNG}


def _link_states(core: Core) -> dict[int, list[str]]:
    """All that holds of each link that is unused or lossy. One may be both failed and drained."""
    network, planner = core.network, core.planner
    outages, drained = network.outages(), network.drained_links(network.drained)
    lossy, spare = set(network.lossy_links()), network.bonds.passed_over(outages)
    connected = {c.dpid for c in core.installer.channels.values() if c.connected}

    def cause(link: int) -> str | None:
        """A link has failed only if a switch that is connected says so."""
        ends, outage = network.ends(link), outages.get(link)
        if outage not in (None, "down"):
            return outage
        if any(dpid in connected and not network.is_up((dpid, port)) for dpid, port in ends):
            return "failed"
        if any(dpid not in connected for dpid, _ in ends) or outage:
            return "unknown"
        return "spare" if link in spare else None

    states = {}
    for link in views.unused_links(core).keys() | planner.fabric.down:
        why = cause(link)
        found = [
            *filter(None, [why]),
            *["drained"] * (link in drained),
            *["lossy"] * (link in lossy),
        ]
        is_used = not why and link not in planner.fabric.down
        states[link] = (found or ["held"]) + ["in use"] * is_used
    return states
