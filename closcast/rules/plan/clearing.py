"""The one way to make room: for a group, a repair, a drain, or the static rules.

An entry that only shortens a route is a *loan*. A full switch first calls in its loans, the one
that saves least traffic first, and moves the groups that have another way. Then it moves groups
that must have room made for them in turn. None of that loses a packet. Only then does a port that
has more than its fair share give way. What still finds no room waits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from math import inf

from closcast.fabric import Group
from closcast.rules.plan import blocks
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, Holding, NoRoomError, Refusal
from closcast.rules.plan.replacement import Replacement, carry_out, darken
from closcast.rules.route.room import FULL, Terms

LEAST_SHARE = 8
"""No port gives way while it has this few groups, or its even share of the smallest table."""
_TRIES = 8
"""The routes that are tried for one group, as room is made for each or turns out not to be."""
_PATIENCE = 48, 24
"""So many groups may fail to move: off one switch as things are, or anywhere with room made."""
_HOPE = 4, 16
"""No more room is sought once so many groups in a row have got none: at one switch, or at all."""
_NUISANCE = FULL / 1e6
"""Moving another group is dearer than any waste of one's own."""


class Clearing:
    """Its patience runs out, so it serves one batch of changes and no more."""

    def __init__(self, ledger: Ledger, terms: Terms) -> None:
        self._ledger, self._terms = ledger, terms
        self._victims: dict[int, list[tuple[float, int, Holding]]] = {}
        self._setbacks: Counter[int | None] = Counter()
        self._in_vain: Counter[int | None] = Counter()
        self.spared: set[Holding] = set()
        """Those that must stay as they are."""

    def ask(self, switch: int) -> float:
        """The traffic that it would cost to free an entry, as far as is known."""
        return next((loss for loss, _ in self._candidates(switch, 0)), inf)

    def place(self, change: Replacement, terms: Terms, *, fair: bool = False) -> list[Holding]:
        """Make a change and the room for it, or raise NoRoomError and change nothing."""
        try:
            return carry_out(self._ledger, change, terms)
        except NoRoomError as error:
            if not error.lacks:
                raise
            terms, switch = terms._replace(ask=self._nuisance, thorough=True), error.refusal.switch
            members = [(d.groups[0].senders, d.groups[0].receivers) for d in change.drafts]
            case = *error.lacks.items(), *members, *change.olds, change.lossy, terms.closed
            has_hope = self._in_vain[switch] < _HOPE[0] and self._in_vain.total() < _HOPE[1]
            if has_hope and case not in self._ledger.hopeless:
                with suppress(NoRoomError):
                    placed = self._insist(change, terms, len(_PATIENCE))
                    del self._in_vain[switch]
                    return placed
                self._in_vain[switch] += 1
                self._ledger.hopeless.add(case)
            if fair and (bar := self._bar(change)) < max(self._ledger.shares.values(), default=0):
                with suppress(NoRoomError):
                    return self._insist(change, terms, 0, bar)
            raise

    def buy(self, change: Replacement, terms: Terms) -> list[Holding]:
        """Make a change, and call in the loans that are worth less than they would be to it."""
        return self._insist(change, terms._replace(ask=self.ask, buys=True), 1)

    def shrink(self, switch: int, most: int, closed: frozenset[int] = frozenset()) -> bool:
        """Move groups until a switch holds at most so many of their entries, if that can be."""
        return self._clear(switch, most, closed, len(_PATIENCE))

    def _insist(
        self, change: Replacement, terms: Terms, depth: int, bar: float = inf
    ) -> list[Holding]:
        ledger, hard, added = self._ledger, set[int](), set(change.olds) - self.spared
        mark, ask = ledger.mark(), terms.ask
        terms = terms._replace(ask=lambda s: inf if s in hard or not ask else ask(s))
        self.spared |= added
        try:
            for _ in range(_TRIES):
                try:
                    return carry_out(ledger, change, terms)
                except NoRoomError as error:
                    lacks, last = error.lacks, error
                if not lacks or not terms.barred.isdisjoint(lacks):
                    break
                if not hard.isdisjoint(lacks):
                    terms = terms._replace(barred=terms.barred | hard.intersection(lacks))
                    continue
                before = ledger.mark()
                closed = terms.closed | terms.barred | last.crowded
                for switch in sorted(lacks, key=self.ask, reverse=True):
                    most = ledger.room.used[switch] - lacks[switch]
                    if not (
                        self._clear(switch, most, closed, depth) or self._share(switch, most, bar)
                    ):
                        hard.add(switch)
                        ledger.undo(before)
                        break
        finally:
            self.spared -= added
        ledger.undo(mark)
        raise last

    def _clear(self, switch: int, most: int, closed: frozenset[int], depth: int) -> bool:
        used = self._ledger.room.used
        terms = self._terms._replace(closed=closed, barred=frozenset([switch]), thorough=True)
        for level in range(depth) if most >= 0 else ():
            where = None if level else switch
            for _, victim in self._candidates(switch, level):
                if used[switch] <= most:
                    break
                if (case := (switch, level, closed, victim)) in self._ledger.hopeless:
                    continue
                if self._shift(victim, terms, level):
                    self._setbacks[where] = max(0, self._setbacks[where] - 2)
                else:
                    self._ledger.hopeless.add(case)
                    self._setbacks[where] += 1
        return used[switch] <= most

    def _shift(self, victim: Holding, terms: Terms, depth: int) -> bool:
        """A block needs gates on its leaves, which its groups may do without if they part."""
        ways = [[victim.draft], *blocks.as_singles(self._ledger, victim)]
        for change in (Replacement([victim], drafts) for drafts in ways):
            with suppress(NoRoomError):
                if depth:
                    return bool(self._insist(change, terms._replace(ask=self._nuisance), depth))
                return bool(carry_out(self._ledger, change, terms))
        return False

    def _candidates(self, switch: int, level: int) -> Iterator[tuple[float, Holding]]:
        """Those that may give up their entries on a switch, and what each would lose by it."""
        users = self._ledger.users[switch]
        known = self._victims.get(switch)
        if known is None or 2 * sum(holding in users for _, _, holding in known[:64]) < len(
            known[:64]
        ):
            losses = ((self._loss(each, switch), each.serial, each) for each in users)
            known = self._victims[switch] = sorted(each for each in losses if each[0] < inf)
        for loss, _, holding in known:
            if self._setbacks[None if level else switch] >= _PATIENCE[level]:
                return
            if holding.serial and holding not in self.spared:
                yield loss, holding

    def _loss(self, holding: Holding, switch: int) -> float:
        saving = holding.route.saving(switch)
        if saving == inf and blocks.as_singles(self._ledger, holding):
            saving = 3
        return saving * holding.weight

    def _nuisance(self, switch: int) -> float:
        return (1 + self.ask(switch)) * _NUISANCE

    # Fair shares

    def _bar(self, change: Replacement) -> int:
        """The groups that each of a holding's members must have, for it to give way to this."""
        layout = self._terms.layout
        even = min(filter(None, layout.flow_budgets), default=0) // max(len(layout.fabric.hosts), 1)
        claims = (self._claim(draft.groups[0]) + 1 for draft in change.drafts)
        return max(LEAST_SHARE, even, *claims)

    def _claim(self, group: Group) -> int:
        """What its most modest member has. A declared group has nothing to answer for."""
        return min((self._ledger.shares[h] for h in group.receivers if group.is_joined), default=0)

    def _share(self, switch: int, most: int, bar: float) -> bool:
        ledger, name = self._ledger, self._terms.layout.fabric.names[switch]
        text = f"has given way on {name}, where its port had more than a fair share"
        while ledger.room.used[switch] > most and bar < inf:
            there = (h for h in reversed(ledger.users[switch]) if h not in self.spared)
            claims = {h: min(map(self._claim, h.groups)) for h in there}
            if not claims or claims[victim := max(claims, key=claims.__getitem__)] <= bar:
                break
            darken(ledger, victim, Refusal(text, switch), Cause.SQUEEZE)
        return ledger.room.used[switch] <= most
