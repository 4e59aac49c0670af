"""Tells the planner what the groups without a rate should count by, and does so seldom.

Each word from here may move routes. So a group's figure follows its measured rate only once several
polls in a row have been well to one side of it: noise, a burst or a short pause changes nothing.

A group that sends nothing counts by its weight, since its traffic may be about to start. That is
given up only when bandwidth is short: it would otherwise keep a link from those who do send.
"""

from __future__ import annotations

from closcast.fabric import Fabric
from closcast.rules.plan.planner import Planner

from .rates import Meter

BAND = 4 / 3
"""A measured rate within this factor of what a group counts by changes nothing."""
POLLS_UP, POLLS_DOWN, POLLS_IDLE = 2, 3, 6
IDLE = 1.0
"""Kilobits a second. A group that sends no more is idle."""
_CROWDED = 0.5
_AT_ONCE = 500


class Weigher:
    def __init__(self, planner: Planner, meter: Meter) -> None:
        self._planner, self._meter = planner, meter
        self._readings: dict[str, list[float]] = {}
        """The latest, in kbit/s, of the groups that are busy or have lately been."""
        self._to_weigh: list[str] = []
        self._is_crowded = False

    def begin_round(self) -> None:
        """Call it when every switch has been polled. A round that is not over goes on instead."""
        if self._to_weigh:
            return
        groups, measured = self._planner.groups, self._planner.measured
        self._readings = {name: some for name, some in self._readings.items() if name in groups}
        names = self._meter.busy_groups().union(self._readings)
        self._is_crowded = self._has_crowded_link(self._planner.fabric)
        if self._is_crowded:
            names.update(n for n, group in groups.items() if measured.get(n, group.weight) > IDLE)
        self._to_weigh = sorted(names)

    def advance(self) -> None:
        """A few groups at a time, so that repairs need not wait."""
        planner, news = self._planner, dict[str, float | None]()
        part, self._to_weigh = self._to_weigh[:_AT_ONCE], self._to_weigh[_AT_ONCE:]
        for name in filter(planner.groups.__contains__, part):
            if (found := self._meter.sample(name)) and not planner.groups[name].rate:
                figure = self._weigh(name, found.rate / 1000 / found.sharers)
                news |= {name: figure} if figure != planner.measured.get(name) else {}
        if news:
            planner.measure(news)

    def _weigh(self, name: str, reading: float) -> float | None:
        group, figure = self._planner.groups[name], self._planner.measured.get(name)
        self._readings[name] = readings = [*self._readings.get(name, ()), reading][-POLLS_IDLE:]
        if reading > IDLE:
            return _followed(figure, readings)
        if len(readings) < POLLS_DOWN or max(readings[-POLLS_DOWN:]) > IDLE:
            return figure
        # A job pauses between its transfers, and its trees end with their leases.
        if self._is_crowded and not group.job and max(readings) <= IDLE:
            del self._readings[name]
            return IDLE if group.weight > IDLE else None
        if len(readings) < POLLS_IDLE or max(readings) > IDLE:
            return figure
        del self._readings[name]
        return figure if figure == IDLE else None

    def _has_crowded_link(self, fabric: Fabric) -> bool:
        return any(
            rate > _CROWDED * (fabric.links[arc >> 1].rate or rate / _CROWDED)
            for arc, rate in self._meter.of_arcs(fabric).items()
            if all(map(fabric.is_switch, fabric.ends[arc >> 1]))
        )


def _followed(figure: float | None, readings: list[float]) -> float | None:
    """The first poll of a feed sees only a part of it, so the highest reading counts."""
    up, down = readings[-POLLS_UP:], readings[-POLLS_DOWN:]
    if len(up) == POLLS_UP and min(up) > (figure * BAND if figure else IDLE):
        return max(up)
    if figure and len(down) == POLLS_DOWN and max(down) * BAND < figure:
        return max(down)
    return figure
