"""What the groups and the links carry, in bits a second, as of each switch's last poll.

A packet passes one gate of its group, however many switches and labelled copies follow. So a
group's rate is the sum over its gates. The entries of an open route cannot tell its senders'
packets from those of other switches, so there it is the rate of the busiest switch.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from closcast.fabric import Fabric, Group
from closcast.fabric.identifiers import ip_text, number
from closcast.rules.model.addresses import around_any, size
from closcast.rules.plan.planner import Planner

from ..events import PortsRead, TableRead
from .counters import Counters
from .membership import source_of

_HELD_ROUNDS = 3
"""How long a rate stands after its gates have moved. The new ones have a rate after two polls."""


class Measurement(NamedTuple):
    rate: float
    sharers: int
    """The groups whose packets it counts, since they share their rules."""


class Meter:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._switches: dict[str, Counters] = {}
        self._due: dict[str, TableRead | None] = {}
        """The switches that are being polled, each with its table once that has come."""
        self._masks: list[int] = []
        self._round = 0
        self._held: dict[str, tuple[int, str | None, Measurement]] = {}
        """For each busy group: the round in which it was last measured, its address, and what."""

    def expect(self, switch: str) -> None:
        """Take the next reading of its table, and of its ports after that, as a sample."""
        self._due.setdefault(switch, None)

    def table_read(self, switch: str, event: TableRead) -> bool:
        """Returns whether its ports are wanted now. Between polls, too little time has passed."""
        if switch in self._due:
            self._due[switch] = event
        return switch in self._due

    def ports_read(self, switch: str, event: PortsRead) -> set[int]:
        """Returns the IP sources, and the MACs, whose own rules have counted more."""
        if (table := self._due.get(switch)) is None:
            return set()
        del self._due[switch]
        counters = self._switches.setdefault(switch, Counters())
        sources = counters.take(table, event, self._planner.options)
        self._masks = sorted({*self._masks, *counters.masks}, key=int.bit_count, reverse=True)
        return sources

    def forget(self, switch: str) -> None:
        self._switches.pop(switch, None)
        self._due.pop(switch, None)

    def end_round(self, switches: Container[str]) -> None:
        """Forget all other switches, and the rates that have stood for long enough."""
        for switch in [switch for switch in self._switches if switch not in switches]:
            self.forget(switch)
        self._round += 1
        oldest = self._round - _HELD_ROUNDS
        self._held = {name: held for name, held in self._held.items() if held[0] >= oldest}

    def busy_groups(self) -> set[str]:
        """The groups at the addresses for which a gate has counted anything."""
        blocks = {block for counters in self._switches.values() for block, _ in counters.busy}
        addresses = (block.value + n for block in blocks for n in range(size(block)))
        return {group.name for at in addresses for group in self._planner.at(ip_text(at))}

    def of_group(self, name: str) -> Measurement | None:
        """None if it has no rules, or they have not been there for a whole poll."""
        group = self._planner.groups.get(name)
        if group is None or name in self._planner.refused:
            return None
        if found := self._measure(group):
            return found
        _, address, held = self._held.get(name, (0, None, None))
        return held if address == group.address else None

    def sample(self, name: str) -> Measurement | None:
        """Call it once a round. What it finds stands in while the group's gates move."""
        group = self._planner.groups[name]
        if found := self._measure(group):
            self._held[name] = self._round, group.address, found
        return found

    def of_arcs(self, fabric: Fabric) -> dict[int, float]:
        """By the sender's port, or by the receiver's if the sender is a host or has not told."""
        rates: dict[int, float] = {}
        for node, switch in enumerate(fabric.switches):
            counters = self._switches.get(switch.name)
            for port, link in fabric.ports[node].items():
                if counters and (found := counters.ports.get(port)):
                    arc = fabric.arc(link, node)
                    rates[arc] = found.sent
                    rates.setdefault(arc ^ 1, found.received)
        return rates

    def _measure(self, group: Group) -> Measurement | None:
        planner, route = self._planner, self._planner.route(group.name)
        names, source = planner.fabric.names, source_of(group, planner.fabric)
        switches = [self._switches.get(names[switch]) for switch in route.entries]
        for block in around_any(number(str(group.address)), self._masks):
            flow = block, source
            if there := [counters for counters in switches if counters and counters.has(flow)]:
                if any(flow in counters.unsteady for counters in there):
                    return None
                rates = [counters.busy.get(flow, 0.0) for counters in there]
                rate = max(rates) if route.is_open else sum(rates)
                return Measurement(rate, planner.sharers(group.name))
        return None
