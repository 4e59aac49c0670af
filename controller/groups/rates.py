"""From flow counters to groups' weights, so that heavy groups earn the exact rules.

A group is counted by the most specific rule for its address that any switch holds. Groups that
share that rule share its rate equally; those that are then given rules of their own show their
true rates, and the idle ones sink back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping

from closcast.rules.model.addresses import around_any
from closcast.rules.model.table import Masked, RuleKey, RuleTable
from closcast.rules.order.cut import is_of_groups

HYSTERESIS = 2
"""A weight changes only when the smoothed rate is off by this factor."""


class Meter:
    def __init__(self) -> None:
        self._counts: dict[str, tuple[Mapping[RuleKey, int], float]] = {}
        self._rates: dict[str, dict[Masked, float]] = {}
        """For each switch, the kilobits a second to each destination that it matches."""
        self._smoothed: dict[str, float] = {}

    def observe(
        self, switch: str, table: RuleTable, counts: Mapping[RuleKey, int], now: float
    ) -> set[int]:
        """Returns the source addresses whose own rules have counted more."""
        before, then = self._counts.get(switch, (counts, now - 1))
        if now <= then:
            return set()
        self._counts[switch] = counts, now
        passed: Counter[tuple[int, Masked]] = Counter()
        for key, count in counts.items():
            if destination := key[2].ip_dst:
                passed[key[0], destination] += max(0, count - before.get(key, 0))
        # Static rules carry many groups, and would lend a busy one's rate to idle ones.
        ours = (rule.match.ip_dst for rule in table.rules.values() if is_of_groups(rule))
        rates = dict.fromkeys(filter(None, ours), 0.0)
        for (_, destination), count in passed.items():
            if destination in rates:
                rates[destination] = max(rates[destination], count * 8 / 1000 / (now - then))
        self._rates[switch] = rates
        grown = (key[2].ip_src for key, count in counts.items() if count > before.get(key, 0))
        return {source.value for source in grown if source}

    def forget(self, switch: str) -> None:
        self._counts.pop(switch, None)
        self._rates.pop(switch, None)

    def keep(self, switches: Container[str]) -> None:
        """Forget all other switches."""
        for switch in [switch for switch in self._counts if switch not in switches]:
            self.forget(switch)

    def has_seen_traffic(self) -> bool:
        """Whether any group is busy, or has lately been."""
        return bool(self._smoothed) or any(any(rates.values()) for rates in self._rates.values())

    def rates(self, addresses: Mapping[str, int]) -> dict[str, float]:
        """The smoothed kilobits a second of the groups that are not idle. Call it once a round."""
        busiest: dict[Masked, float] = {}
        for rates in self._rates.values():
            for destination, rate in rates.items():
                busiest[destination] = max(rate, busiest.get(destination, 0))
        masks = sorted({mask for _, mask in busiest}, key=int.bit_count, reverse=True)
        counted_by = {}
        for name, address in addresses.items():
            if rule := next(filter(busiest.__contains__, around_any(address, masks)), None):
                counted_by[name] = rule
        sharing = Counter(counted_by.values())
        self._smoothed = {
            name: smoothed
            for name, rule in counted_by.items()
            if (smoothed := (busiest[rule] / sharing[rule] + self._smoothed.get(name, 0)) / 2) > 0.1
        }
        return self._smoothed


def new_rate(current: float | None, declared: float, rate: float) -> float | None:
    """What a group should count by: the rate if that is above its weight, and otherwise None."""
    if rate <= declared / (HYSTERESIS if current else 1):
        return None
    return current if current and current / HYSTERESIS < rate < current * HYSTERESIS else rate
