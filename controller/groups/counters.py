"""From one switch's counters, read once a poll, to the rates of its ports and of its gates.

Port counters are exact, but flow counters may lag: in Open vSwitch by up to half a second, and by
a different time at each poll. Every frame that a port receives is also counted by one rule of the
first table. So the two totals tell how much of the time between two polls the flow counters cover.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from closcast.rules.model import priority
from closcast.rules.model.table import Masked, Rule, RuleKey
from closcast.rules.options import Options
from closcast.rules.order.cut import is_of_groups

from ..events import PortCounts, PortsRead, TableRead

Flow = tuple[Masked, int | None]
"""The addresses that some gates take, and the source if they are a source-specific group's."""

_CLOCKS_AGREE = 1.0
"""A switch's clock is believed if it is within so many seconds of ours over one poll."""


class PortRates(NamedTuple):
    received: float
    sent: float


class _Sample(NamedTuple):
    table_clock: float
    port_clock: float
    uptime: float | None
    counts: Mapping[RuleKey, int]
    ports: Mapping[int, PortCounts]
    gates: Mapping[Flow, int]
    """For each flow, a digest of its gates' keys."""


class Counters:
    """Rates are in bits a second, over the time between the last two samples."""

    def __init__(self) -> None:
        self.ports: dict[int, PortRates] = {}
        self.busy: dict[Flow, float] = {}
        self.unsteady: set[Flow] = set()
        """The flows whose gates have come, gone or been reset, so that bytes went uncounted."""
        self.masks: set[int] = set()
        self._last: _Sample | None = None
        self._counting: list[RuleKey] = []
        """The rules of the first table that counted anything between the last two samples."""
        self._slip = 0.0

    def has(self, flow: Flow) -> bool:
        return flow in self.unsteady or bool(self._last and flow in self._last.gates)

    def take(self, table: TableRead, ports: PortsRead, options: Options) -> set[int]:
        """Returns the IP sources, and the MACs, whose own rules have counted more."""
        counts, last = table.byte_counts, self._last
        if last and (table.clock <= last.table_clock or ports.clock <= last.port_clock):
            return set()
        before = last.counts if last else counts
        gates, passed, reset = Counter[Flow](), Counter[Flow](), set[Flow]()
        for key, rule in table.table.rules.items():
            if flow := _flow(rule, options.first_priority):
                gates[flow] += hash(key)
                if (more := counts.get(key, 0) - before.get(key, 0)) > 0:
                    passed[flow] += more
                elif more:
                    reset.add(flow)
        new = _Sample(table.clock, ports.clock, ports.uptime, dict(counts), ports.counts, gates)
        self._last = new
        earlier = last.gates if last else {}
        self.unsteady = reset | {flow for flow, _ in gates.items() ^ earlier.items()}
        self.masks = {block.mask for block, _ in (*gates, *earlier)}
        grown = [key for key, count in counts.items() if count > before.get(key, 0)]
        counting = [key for key in grown if key[0] == options.first_table]
        if last:
            self._rate_ports(last, new)
            # Beside another control plane, our first table does not see every frame.
            lag = 0 if options.multicast_only else table.lag
            self._rate_flows(last, new, passed, counting, lag)
        self._counting = counting
        named = (key[2].ip_src or key[2].eth_dst for key in grown)
        return {address.value for address in named if address}

    def _rate_ports(self, last: _Sample, new: _Sample) -> None:
        seconds = _between(last.uptime, new.uptime, new.port_clock - last.port_clock)
        self.ports = {}
        for port in new.ports.keys() & last.ports.keys():
            was, now = last.ports[port], new.ports[port]
            more = now.rx_bytes - was.rx_bytes, now.tx_bytes - was.tx_bytes
            if min(more) >= 0:
                self.ports[port] = PortRates(*(8 * count / seconds for count in more))

    def _rate_flows(
        self,
        last: _Sample,
        new: _Sample,
        passed: Mapping[Flow, int],
        counting: list[RuleKey],
        lag: float,
    ) -> None:
        seconds = new.table_clock - last.table_clock
        # A busy rule that is deleted takes its bytes out of the total.
        is_whole = all(new.counts.get(key, 0) >= last.counts[key] for key in self._counting)
        received = sum(port.received for port in self.ports.values())
        if lag and received and is_whole:
            counted = sum(new.counts[key] - last.counts.get(key, 0) for key in counting)
            seconds = self._covered(seconds, 8 * counted / received, lag)
        earlier, doubt = self.busy, 0 if is_whole else lag / seconds
        self.busy = {flow: 8 * passed[flow] / seconds for flow in passed.keys() - self.unsteady}
        for flow in earlier.keys() & self.busy.keys() if doubt else ():
            if abs(self.busy[flow] - earlier[flow]) <= doubt * earlier[flow]:
                self.busy[flow] = earlier[flow]

    def _covered(self, seconds: float, by_totals: float, lag: float) -> float:
        """Lag never adds up. A shortfall that does is of frames that no rule of ours counts."""
        slip = seconds - by_totals
        if not by_totals or abs(slip) > lag:
            return seconds
        before, self._slip = self._slip, min(max(self._slip + slip, -2 * lag), 2 * lag)
        return seconds - (self._slip - before)


def _between(then: float | None, now: float | None, by_ours: float) -> float:
    """Our own clock is the last resort, since an answer may wait before it is read."""
    if then is None or now is None or now <= then or abs(now - then - by_ours) > _CLOCKS_AGREE:
        return by_ours
    return now - then


def _flow(rule: Rule, first_priority: int) -> Flow | None:
    """None unless it passes on packets as their senders sent them. Branches would count twice."""
    rank, match = rule.priority - first_priority, rule.match
    is_gate = priority.GATE <= rank < priority.NO_ENTRY or rank == priority.BOUNCED
    if not (is_gate and match.ip_dst and rule.actions and is_of_groups(rule)):
        return None
    is_specific = priority.SPECIFIC <= rank < priority.NO_ENTRY
    return match.ip_dst, match.ip_src.value if is_specific and match.ip_src else None
