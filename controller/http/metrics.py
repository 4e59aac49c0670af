"""The daemon's state as Prometheus metrics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ..core import Core
from . import views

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


def exposition(census: views.Census, core: Core, packets: Mapping[str, int]) -> bytes:
    process = ProcessCollector(registry=None).collect()
    return generate_latest(_Snapshot([*_metrics(census, core, packets), *process]))


def standby_exposition() -> bytes:
    return generate_latest(_Snapshot([_active(False), *ProcessCollector(registry=None).collect()]))


def _active(is_active: bool) -> Metric:
    return _gauge("active", "1 if this daemon is in charge, and 0 on a standby.", is_active)


def _metrics(census: views.Census, core: Core, packets: Mapping[str, int]) -> Iterator[Metric]:
    status = views.status(census, core)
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
    links = {state: states[state] for state in ("down", "silent", "damped", "miswired", "drained")}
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


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"closcast_{name}", text, value)


def _counter(name: str, text: str, value: float) -> Metric:
    return CounterMetricFamily(f"closcast_{name}", text, value)


def _gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"closcast_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
