"""The moves that improve a route. Each loses no packet, and is taken back unless it gains enough.

A gain is counted in crossings of the moved group's packets: those that it saves, and its tolls.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Holding, NoRoomError, Refusal
from closcast.rules.plan.replacement import Replacement, carry_out
from closcast.rules.plan.routing import may_lengthen, yardstick
from closcast.rules.plan.service import Service
from closcast.trees.model import STEEPNESS

GAIN = 0.05
"""The least that a move must gain."""
_ROUNDING = 1e-6


class Mover:
    """`peak` is what tolls are measured against, which stays the same all through a sweep."""

    def __init__(self, ledger: Ledger, peak: float) -> None:
        self._ledger, self._peak, self._service = ledger, peak, Service(ledger)
        self._terms = ledger.terms._replace(horizon=0, peak=peak or None, thorough=True)

    def better(self, holding: Holding, bar: float) -> bool:
        """`bar` is the least tolls that would be worth a move which shortens nothing."""
        return (
            self._part(holding)
            or self._service.fuse(holding.block.value, self._ledger.terms)
            or self._move(holding, bar)
        )

    def overtake(self, holding: Holding, other: Holding) -> bool:
        """Route a group as if another were not there, and then that other.

        One that came earlier may have taken, with no need, the only links that would do.
        """
        ledger, room, peak = self._ledger, self._ledger.room, self._yardstick(holding)

        def burden(arcs: Iterable[int], fill: Sequence[float]) -> float:
            return float(sum([(fill[arc] / peak) ** STEEPNESS * peak for arc in arcs]))

        before, traffic, trades = room.arcs[:], room.traffic, self._trades(holding)
        with suppress(NoRoomError), ledger.attempt():
            with room.without(other.route, other.weight):
                news = carry_out(ledger, _anew(holding), self._terms)
            _require(news[0].route.links != holding.route.links)
            news += carry_out(ledger, _anew(other), self._terms)
            used = {arc for each in (holding, other, *news) for arc in each.route.traffic.arcs}
            saved = (traffic - room.traffic) / holding.weight
            eased = (burden(used, before) - burden(used, room.arcs)) / holding.weight
            _require(saved + eased >= GAIN and (trades or saved > -_ROUNDING))
            return True
        return False

    def _part(self, holding: Holding) -> bool:
        ledger, fabric = self._ledger, self._ledger.base.layout.fabric

        def overlap(holding: Holding) -> int:
            return sum(ground.size for ground in ledger.pairs.shared(fabric, holding).values())

        if before := overlap(holding):
            with suppress(NoRoomError), ledger.attempt():
                (new,) = self._service.place(_anew(holding), holding.groups[0], ledger.terms)
                _require(overlap(new) < before)
                return True
        return False

    def _move(self, holding: Holding, bar: float) -> bool:
        """It takes free entries, or else buys those that save other groups less."""
        ledger, room, route = self._ledger, self._ledger.room, holding.route
        traffic, paid, trades = room.traffic, self._tolls(holding), self._trades(holding)
        for buys in (False, True)[: 1 + bool(route.waste or route.is_detour)]:
            with suppress(NoRoomError), ledger.attempt():
                if buys:
                    (new,) = self._service.clearing.buy(_anew(holding), self._terms)
                else:
                    (new,) = carry_out(ledger, _anew(holding), self._terms)
                saved, eased = (traffic - room.traffic) / holding.weight, paid - self._tolls(new)
                eased = min(eased, 0) if buys else eased  # Those that it moves may pay more.
                if trades or self._trades(new):
                    _require(saved + eased >= (GAIN if saved >= GAIN else bar))
                else:
                    _require(saved >= GAIN or (saved > -_ROUNDING and eased >= bar))
                return True
        return False

    def _trades(self, holding: Holding) -> bool:
        return may_lengthen(self._ledger.room, holding.groups[0], holding.route)

    def _yardstick(self, holding: Holding) -> float:
        return yardstick(holding.groups[0], holding.weight, max(self._peak, holding.weight / 4))

    def _tolls(self, holding: Holding) -> float:
        peak, reserves = self._yardstick(holding), bool(holding.groups[0].rate)
        return self._ledger.room.strain(holding.route, holding.weight, peak, reserves=reserves)


def _anew(holding: Holding) -> Replacement:
    return Replacement([holding], [holding.draft])


def _require(gains: bool) -> None:
    if not gains:
        raise NoRoomError(Refusal())
