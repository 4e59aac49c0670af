"""The daemon's state as Prometheus metrics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import nlargest

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from closcast.api import Direction

from ..core import Core
from ..groups.rates import Measurement
from . import bandwidth, views

MOST_DIRECTIONS, MOST_GROUPS = 256, 100
"""Only the fullest directions and the largest groups have series of their own."""

_LINK_STATES = "down", "silent", "lossy", "damped", "miswired", "drained"
_PER_SWITCH = {
    "flows": "Our flow entries in the switch.",
    "flow_budget": "The most flow entries that we may put in the switch.",
    "group_entries": "Our group entries in the switch.",
    "group_budget": "The most group entries that we may put in the switch.",
}


@dataclass(slots=True)
class _Snapshot:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def exposition(busy: Mapping[str, Measurement], core: Core, packets: Mapping[str, int]) -> bytes:
    process = ProcessCollector(registry=None).collect()
    return generate_latest(_Snapshot([*_metrics(busy, core, packets), *process]))


def standby_exposition() -> bytes:
    return generate_latest(_Snapshot([_active(False), *ProcessCollector(registry=None).collect()]))


def _active(is_active: bool) -> Metric:
    return _gauge("active", "1 if this daemon is in charge, and 0 on a standby.", is_active)


def _metrics(
    busy: Mapping[str, Measurement], core: Core, packets: Mapping[str, int]
) -> Iterator[Metric]:
    status, census = views.status(core), core.catalog.census
    switches, unmet = status["switches"], core.catalog.unmet
    yield _active(True)
    yield _gauge("ready", "1 if every switch holds the desired rules.", status["ready"])
    yield _gauge("problems", "The problems that `status` lists.", len(status["problems"]))
    yield _gauge(
        "groups_refused", "Groups and changes that wait for room.", len(views.refusals(core))
    )
    yield _gauge("groups_silenced", "Groups that failures cut off.", len(unmet.silenced))
    yield _gauge("groups_barring", "Closed groups that outsiders have joined.", len(unmet.barred))
    yield _gauge("groups_cut_off", "Groups with receivers cut off.", len(census.cut_off))
    yield _gauge(
        "updates_pending",
        "Changes of a group or of static rules, not yet confirmed.",
        core.installer.backlog,
    )
    yield _gauges("groups", "Groups that are served.", "encoding", status["encodings"])
    states = Counter[str](link["state"] for link in status["links"])
    lossy = core.network.lossy_links()
    yield _gauge("links_lossy", "Links that lose frames, in use or not.", len(lossy))
    states["lossy"] -= sum(
        why == "lossy" and link not in core.planner.fabric.down
        for link, why in views.unused_links(core).items()
    )
    links = {state: states[state] for state in _LINK_STATES}
    yield _gauges("links_unused", "Links that carry no traffic.", "state", links)
    ready = {switch["name"]: switch["state"] == "ready" for switch in switches}
    yield _gauges("switch_ready", "1 if the switch is connected and in step.", "switch", ready)
    for key, text in _PER_SWITCH.items():
        values = {s["name"]: n for s in switches if isinstance(n := s.get(key), int)}
        yield _gauges(f"switch_{key}", text, "switch", values)
    yield _counter("changes_sent", "Entries written or deleted.", status["changes_sent"])
    yield _counter("writes_rejected", "Writes that a switch rejected.", core.trouble.rejections)
    yield _counter("packets_read", "Frames taken from switches.", packets.get("read", 0))
    yield _counter("packets_dropped", "Frames over a port's rate.", packets.get("dropped", 0))
    yield _counter("packets_ignored", "Frames malformed, forged or not ours.", core.edge.ignored)
    yield _gauge("pairs_together", "Pairs that are not kept apart.", len(unmet.together))
    yield from _link_rates(core)
    yield from _group_rates(busy, core)


def _link_rates(core: Core) -> Iterator[Metric]:
    def fullness(one: Direction) -> tuple[float, float]:
        load = max(one["reserved"], one["measured"] or 0)
        return load / one["rate"] if one["rate"] else 0, load

    yield _gauge("links_full", "Directions measured full.", len(bandwidth.full_links(core)))
    labels = "link", "sender", "receiver"
    capacity = _rates("link_capacity", "The link's own rate.", *labels)
    reserved = _rates("link_reserved", "Reserved by groups with a rate.", *labels)
    measured = _rates("link_measured", "Sent during the last poll.", *labels)
    for one in nlargest(MOST_DIRECTIONS, bandwidth.directions(core), key=fullness):
        values = one["rate"], one["reserved"], one["measured"]
        for family, value in zip((capacity, reserved, measured), values, strict=True):
            if value is not None:
                family.add_metric([one["link"], one["sender"], one["receiver"]], value)
    yield from (capacity, reserved, measured)


def _group_rates(busy: Mapping[str, Measurement], core: Core) -> Iterator[Metric]:
    over, census = bandwidth.groups_over(core), core.catalog.census
    yield _gauge("groups_over_rate", "Groups that send over their rates.", len(over))
    reserved = _rates("group_reserved", "The group's rate.", "group")
    for name in nlargest(MOST_GROUPS, census.rates, key=census.rates.__getitem__):
        reserved.add_metric([name], census.rates[name])
    measured = _rates("group_measured", "Sent during the last poll.", "group", "shared")
    for name in nlargest(MOST_GROUPS, busy, key=lambda name: (name in over, busy[name].rate)):
        measured.add_metric([name, str(busy[name].sharers > 1).lower()], round(busy[name].rate))
    yield from (reserved, measured)


def _rates(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"closcast_{name}_bits_per_second", text, labels=labels)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"closcast_{name}", text, value)


def _counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(f"closcast_{name}", text, value)


def _gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"closcast_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
