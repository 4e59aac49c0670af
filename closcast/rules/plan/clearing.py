"""The one way to make room: for a group, a repair, a drain, or the static rules.

An entry that only shortens a route is a *loan*. A full switch first calls in its loans, the one
that saves least traffic first, and moves the groups that have another way. Then it moves groups
that must have room made for them in turn. None of that loses a packet. Only then does a port that
has more than its fair share give way. What still finds no room waits.

A link's rate is cleared in the same way, by moving the groups that have reserved it. After a
failure, a group may also take the reservations of lighter ones that the failure has broken.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from math import inf

from closcast.fabric import Group
from closcast.rules.plan import blocks
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, Holding, NoRoomError, Refusal
from closcast.rules.plan.replacement import Replacement, carry_out, darken
from closcast.rules.route.reservations import is_arc
from closcast.rules.route.room import Terms

LEAST_SHARE = 8
"""No port gives way while it has this few groups, or its even share of the smallest table."""
_TRIES = 8
"""The routes that are tried for one group, as room is made for each or turns out not to be."""
_PATIENCE = 48, 24
"""So many groups may fail to move: off one switch as things are, or anywhere with room made."""
_HOPE = 4, 16
"""No more room is sought once so many groups in a row have got none: at one switch, or at all."""
_BIDS = 2

Way = Callable[[int, int, frozenset[int]], bool]
"""Has groups take at most so much of a resource, and no more of some others. False if it cannot."""


class Clearing:
    """Its patience runs out, so it serves one batch of changes and no more."""

    def __init__(
        self, ledger: Ledger, terms: Terms, *, afresh: bool = False, repairs: bool = False
    ) -> None:
        self._ledger, self._terms, self._repairs = ledger, terms, repairs
        self._hopeless = set[Hashable]() if afresh else ledger.hopeless
        self._victims: dict[int, list[tuple[float, int, Holding]]] = {}
        self._setbacks: Counter[int | None] = Counter()
        self._in_vain: Counter[int | None] = Counter()
        self.insists = True
        """Whether it moves groups for a change that does not fit."""
        self.spared: set[Holding] = set()
        """Those that must stay as they are."""

    def ask(self, resource: int) -> float:
        """The traffic that it would cost to free some of a resource, as far as is known."""
        return next((loss for loss, _ in self._candidates(resource, 0)), inf)

    def place(self, change: Replacement, terms: Terms, *, fair: bool = False) -> list[Holding]:
        """Make a change and the room for it, or raise NoRoomError and change nothing."""
        ledger = self._ledger
        try:
            return carry_out(ledger, change, terms)
        except NoRoomError as error:
            if not error.lacks or any(ledger.is_shortcut(d.groups[0]) for d in change.drafts):
                raise
            terms, short = terms._replace(ask=self.ask, thorough=True), error.refusal.resource
            if self._repairs and any(map(is_arc, error.lacks)):
                with suppress(NoRoomError):
                    return self._insist(
                        change, terms._replace(ask=self._ask_broken), self._outweigh
                    )
            members = [(d.groups[0].senders, d.groups[0].receivers) for d in change.drafts]
            case = *error.lacks.items(), *members, *change.olds, change.lossy, terms.closed
            has_hope = self._in_vain[short] < _HOPE[0] and self._in_vain.total() < _HOPE[1]
            if self.insists and has_hope and case not in self._hopeless:
                with suppress(NoRoomError):
                    placed = self._insist(change, terms, self.shrink)
                    del self._in_vain[short]
                    return placed
                self._in_vain[short] += 1
                self._hopeless.add(case)
            if fair and (bar := self._bar(change)) < max(ledger.shares.values(), default=0):
                with suppress(NoRoomError):
                    return self._insist(change, terms, partial(self._share, bar))
            raise

    def buy(self, change: Replacement, terms: Terms) -> list[Holding]:
        """Make a change, and call in the loans that are worth less than they would be to it."""
        terms = terms._replace(ask=lambda r: inf if is_arc(r) else self.ask(r), buys=True)
        return self._insist(change, terms._replace(detours=False), self._call_in)

    def shrink(
        self, resource: int, most: int, closed: frozenset[int], depth: int = len(_PATIENCE)
    ) -> bool:
        """The way that moves groups without loss. Past a depth of 1, room is made for those too."""
        room, hopeless = self._ledger.room, self._hopeless
        terms = self._barring(resource, closed)
        for level in range(depth) if most >= 0 else ():
            where = None if level else resource
            for _, victim in self._candidates(resource, level):
                if room.taken(resource) <= most:
                    break
                if (case := (resource, level, closed, self._kind(victim))) in hopeless:
                    continue
                if self._shift(victim, terms, level):
                    self._setbacks[where] = max(0, self._setbacks[where] - 2)
                else:
                    hopeless.add(case)
                    self._setbacks[where] += 1
            self._dismiss(resource, most)
        return room.taken(resource) <= most

    def _call_in(self, switch: int, most: int, closed: frozenset[int]) -> bool:
        """Only the cheapest few loans can be worth buying."""
        if is_arc(switch):
            return False
        used, terms = self._ledger.room.used, self._barring(switch, closed)._replace(detours=False)
        for _, victim in islice(self._candidates(switch, 0), max(0, used[switch] - most) + _BIDS):
            if used[switch] > most and not self._shift(victim, terms, 0):
                self._setbacks[switch] += _PATIENCE[0] // (2 * _BIDS)
        return used[switch] <= most

    def _kind(self, holding: Holding) -> Hashable:
        """Where one of a kind cannot move, neither can the others."""
        group, way_up = holding.groups[0], self._terms.way_up
        if not group.may_share or holding.loose:
            return holding
        summit = way_up and way_up.summit(holding.block.value)
        return group.senders, group.receivers, len(holding.groups), summit, *holding.route.entries

    def _barring(self, resource: int, closed: frozenset[int]) -> Terms:
        return self._terms._replace(closed=closed, barred=frozenset([resource]), thorough=True)

    def _insist(self, change: Replacement, terms: Terms, way: Way) -> list[Holding]:
        ledger, hard, added = self._ledger, set[int](), set(change.olds) - self.spared
        mark, ask = ledger.mark(), terms.ask
        terms = terms._replace(ask=lambda r: inf if r in hard or not ask else ask(r))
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
                before, closed = ledger.mark(), terms.closed | terms.barred | last.crowded
                goals = {r: ledger.room.taken(r) - lacks[r] for r in lacks}
                for resource in sorted(lacks, key=self.ask, reverse=True):
                    if not way(resource, goals[resource], closed):
                        hard.add(resource)
                        ledger.undo(before)
                        break
        finally:
            self.spared -= added
        ledger.undo(mark)
        raise last

    def _shift(self, victim: Holding, terms: Terms, depth: int) -> bool:
        """A block needs gates on its leaves, which its groups may do without if they part."""
        ways = [[victim.draft], *blocks.as_singles(self._ledger, victim)]
        for change in (Replacement([victim], drafts) for drafts in ways):
            with suppress(NoRoomError):
                if depth and self._exchange(change, terms):
                    return True
                if depth:
                    way = partial(self.shrink, depth=depth)
                    return bool(self._insist(change, terms._replace(ask=self.ask), way))
                return bool(carry_out(self._ledger, change, terms))
        return False

    def _dismiss(self, resource: int, most: int) -> None:
        """A whole shortcut is a loan."""
        ledger, refusal = self._ledger, Refusal("has given way to other groups", resource)
        for victim in list(ledger.users_of(resource)):
            if ledger.room.taken(resource) <= most:
                break
            if ledger.is_shortcut(victim.groups[0]) and victim not in self.spared:
                with suppress(NoRoomError):
                    carry_out(ledger, Replacement([victim], []), self._terms)
                    ledger.conclude(victim.block.value, refusal, Cause.SQUEEZE)

    def _exchange(self, change: Replacement, terms: Terms) -> bool:
        """Where every table is full, a route with fewer entries goes in on a spare one. Another
        group then gives that back, by moving into the room that the old route has left.
        """
        ledger, room, (old,) = self._ledger, self._ledger.room, change.olds
        if len(old.route.entries) < 2 or not min(room.spare) or old.claim:
            return False
        with suppress(NoRoomError), ledger.attempt():
            used, others = room.used.copy(), Clearing(ledger, self._terms, afresh=True)
            news = carry_out(ledger, change, terms._replace(overdraft=1, detours=False))
            others.spared, closed = {*self.spared, *news}, terms.closed | terms.barred
            goals = {
                switch: max(used[switch], room.used[switch] + room.free(switch, self._terms))
                for new in news
                for switch in new.route.entries
            }
            if sum(room.used) < sum(used) and all(
                room.used[s] <= most or others.shrink(s, most, closed, 1)
                for s, most in goals.items()
            ):
                return True
            raise NoRoomError(Refusal())
        return False

    def _candidates(self, resource: int, level: int) -> Iterator[tuple[float, Holding]]:
        """Those that may give up what they have of a resource, and what each would lose by it."""
        users, known = self._ledger.users_of(resource), self._victims.get(resource, [])
        if resource not in self._victims or 2 * sum(h in users for *_, h in known[:8]) < len(
            known[:8]
        ):
            losses = ((self._loss(each, resource), each.serial, each) for each in users)
            known = self._victims[resource] = sorted(each for each in losses if each[0] < inf)
        # Where room must be made for the victim too, one that holds many entries frees most.
        for loss, _, holding in (
            sorted(known, key=lambda k: -len(k[2].route.entries)) if level else known
        ):
            if self._setbacks[None if level else resource] >= _PATIENCE[level]:
                return
            if holding.serial and holding not in self.spared:
                yield loss, holding

    def _loss(self, holding: Holding, resource: int) -> float:
        if is_arc(resource):
            # One that is broken must not be repaired out of its turn.
            return (
                0
                if ~resource >> 1 in holding.route.links and not self._ledger.is_broken(holding)
                else inf
            )
        saving = holding.route.saving(resource)
        if saving == inf and blocks.as_singles(self._ledger, holding):
            saving = 3
        return saving * holding.weight

    # Reservations that a failure has broken

    def _broken(self, resource: int) -> list[Holding]:
        """Repairs go in the order of weight, so those still to come are the lighter ones."""
        there = self._ledger.users_of(resource) if is_arc(resource) else ()
        broken = (h for h in there if self._ledger.is_broken(h) and h not in self.spared)
        return sorted(broken, key=lambda holding: holding.groups[0].weight)

    def _ask_broken(self, resource: int) -> float:
        return 0 if self._broken(resource) else inf

    def _outweigh(self, resource: int, most: int, _: frozenset[int]) -> bool:
        ledger, refusal = self._ledger, Refusal("has given way to a heavier group", resource)
        for holding in self._broken(resource):
            if ledger.room.taken(resource) > most:
                darken(ledger, holding, refusal, ledger.stale[holding])
        return ledger.room.taken(resource) <= most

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

    def _share(self, bar: float, switch: int, most: int, _: frozenset[int]) -> bool:
        if is_arc(switch):
            return False
        ledger, name = self._ledger, self._terms.layout.fabric.names[switch]
        text = f"has given way on {name}, where its port had more than a fair share"
        while ledger.room.used[switch] > most:
            there = (h for h in reversed(ledger.users[switch]) if h not in self.spared)
            claims = {h: min(map(self._claim, h.groups)) for h in there}
            if not claims or claims[victim := max(claims, key=claims.__getitem__)] <= bar:
                break
            darken(ledger, victim, Refusal(text, switch), Cause.SQUEEZE)
        return ledger.room.used[switch] <= most
