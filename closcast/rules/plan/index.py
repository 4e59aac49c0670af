"""From a switch or a link to the holdings that use it, so that no change scans them all."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

from closcast.rules.plan.record import Holding


class Index:
    """`holdings` are the ledger's, by their serials."""

    def __init__(self, switches: int, holdings: Mapping[int, Holding]) -> None:
        self.users: list[dict[Holding, None]] = [{} for _ in range(switches)]
        self._holdings = holdings
        self._crossing: dict[int, array[int]] = defaultdict(partial(array, "q"))
        self._left: Counter[int] = Counter()
        for holding in holdings.values():
            self.enter(holding)

    def crossing(self, links: Iterable[int]) -> list[Holding]:
        serials = {serial for link in links for serial in self._crossing.get(link, ())}
        return [self._holdings[serial] for serial in sorted(serials) if serial in self._holdings]

    def enter(self, holding: Holding) -> None:
        crossing, serial = self._crossing, holding.serial
        for switch in holding.route.entries:
            self.users[switch][holding] = None
        for link in holding.route.links:
            crossing[link].append(serial)

    def strike(self, holding: Holding) -> None:
        for switch in holding.route.entries:
            del self.users[switch][holding]
        for link in holding.route.links:
            # Millions of these are kept as plain numbers, and swept when half have gone.
            self._left[link] += 1
            if 2 * self._left[link] > len(serials := self._crossing[link]) + 8:
                self._crossing[link] = array("q", filter(self._holdings.__contains__, serials))
                del self._left[link]
