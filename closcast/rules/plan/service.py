"""Brings what the switches do at an address as near to its wish as there is room for.

Every cause comes through `settle`: a request, a join, a repair, or room that has appeared. Source-
specific groups come first and go last, so the group beneath never takes their packets, and members
who pass from one to the other are always in one of them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from closcast.fabric import Fabric, Group
from closcast.fabric.names import some
from closcast.rules.plan import blocks
from closcast.rules.plan.clearing import Clearing
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.pairs import could_part
from closcast.rules.plan.record import Cause, Draft, Holding, NoRoomError, Refusal, State
from closcast.rules.plan.replacement import CANNOT_MARK, UNGUARDED, Replacement, carry_out, darken
from closcast.rules.route.room import Terms

_FILTERS_LEFT = Refusal("leaves its source filters to the hosts")
_TURNS = 4


class Service:
    """It serves one batch of changes, all for one cause."""

    def __init__(self, ledger: Ledger, cause: Cause = Cause.WISH) -> None:
        self._ledger, self._cause = ledger, cause
        self.clearing = Clearing(ledger, ledger.terms, repairs=cause.is_forced)

    def settle(self, address: int, terms: Terms) -> None:
        """Raises NoRoomError, having changed nothing, if the record would fall too far for that."""
        ledger = self._ledger
        wish = ledger.records[address].wish
        with ledger.attempt():
            mark, refusal = ledger.mark(), self._follow(address, wish.groups, terms)
            if refusal and wish.instead is not None:
                extra = {g.name: g for g in wish.groups if g.is_joined and g not in wish.instead}
                served = ledger.records[address].served(address)
                if any(g.source_specific and served.get(name) != g for name, g in extra.items()):
                    ledger.undo(mark)
                    refusal = self._follow(address, wish.instead, terms) or _FILTERS_LEFT
            ledger.conclude(address, refusal, self._cause)

    def fuse(self, address: int, terms: Terms) -> bool:
        return self._first_that_fits(blocks.fusions(self._ledger, address), terms)

    def start(self, draft: Draft, terms: Terms) -> Holding:
        """Serve one group that has no rules yet, with rules of its own."""
        (group,) = draft.groups
        try:
            return self.place(Replacement((), [draft]), None if draft.shut else group, terms)[0]
        except NoRoomError as error:
            if error.refusal is not CANNOT_MARK or group.is_joined:
                raise
        # Without marks, a source can leave the group beneath only by a pause.
        return self.place(Replacement((), [draft], lossy=True), group, terms)[0]

    def place(self, change: Replacement, group: Group | None, terms: Terms) -> list[Holding]:
        """Make a change for one group's sake, and keep that apart from its rivals if it can be."""
        ledger, fabric = self._ledger, terms.layout.fabric
        if group is None or group.name not in ledger.pairs.opposed:
            return self.clearing.place(change, terms, fair=True)
        with ledger.attempt():
            for address, rival in list(ledger.pairs.rivals(group.name)):
                if not rival.is_fixed and rival not in change.olds:
                    self._change(address, rival, rival.group_at(address), terms, rival.avoid)
            with suppress(NoRoomError):
                return self.clearing.place(change, terms, fair=True)
            had_met = any(ledger.pairs.shared(fabric, old) for old in change.olds)
            placed = self.clearing.place(change, terms._replace(together=True), fair=True)
            own = self._take_turns(group.name, terms)
            for rival, ground in ledger.pairs.shared(fabric, own).items():
                # Only a failure excuses it: one that comes now, or came before the group did.
                other, is_new = rival.groups[0], all(old.shut for old in change.olds)
                is_late = is_new and fabric.down and could_part(terms.layout, group, other)
                if not (had_met or is_late or self._cause is not Cause.WISH):
                    both = f"both need {some(ground.names(fabric))}"
                    raise NoRoomError(Refusal(f"cannot be kept apart from {other.name!r}: {both}"))
            return [holding if holding.serial else own for holding in placed]

    def start_roomily(self, draft: Draft, terms: Terms) -> bool:
        """The same, but only where that leaves blocks the room to grow."""
        ledger = self._ledger
        with suppress(NoRoomError), ledger.attempt():
            (holding,) = carry_out(ledger, Replacement((), [draft]), terms._replace(detours=False))
            if any(ledger.room.tables[s] > ledger.own_share for s in holding.route.entries):
                raise NoRoomError(Refusal())
            return True
        return False

    def merge(self, group: Group, terms: Terms) -> bool:
        return self._first_that_fits(blocks.mergers(self._ledger, group), terms)

    def _take_turns(self, name: str, terms: Terms) -> Holding:
        """A group and its rivals each try to keep off the other. Returns the group's holding."""
        ledger, pairs, fabric = self._ledger, self._ledger.pairs, terms.layout.fabric
        mark = ledger.mark()
        for turn in range(_TURNS):
            ((_, own),) = pairs.find(name)
            if not (rivals := pairs.shared(fabric, own)):
                return own
            for holding in [own] if turn % 2 else rivals:
                with suppress(NoRoomError):
                    change = Replacement([holding], [holding.draft])
                    self.clearing.place(change, terms._replace(together=True))
        ((_, own),) = pairs.find(name)
        if pairs.shared(fabric, own):
            ledger.undo(mark)
            ((_, own),) = pairs.find(name)
        return own

    def _follow(self, address: int, wanted: tuple[Group, ...], terms: Terms) -> Refusal | None:
        ledger, refusal = self._ledger, None
        if (record := ledger.records[address]).wanted is not wanted:
            ledger.put(address, record._replace(wanted=wanted))
        general = next((group for group in wanted if not group.source_specific), None)
        for group in wanted:
            if group is not general:
                refusal = self._serve(address, group, terms) or refusal
        behind = (
            self._serve(address, general, terms) if general else self._stop(address, None, terms)
        )
        sources = {group.source for group in wanted}
        for holding in ledger.records[address].holdings:
            if (old := holding.groups[0]).source_specific and old.source not in sources:
                if behind and general and old.is_joined:
                    # Its members stay here until the group beneath has room for them.
                    self._serve(address, _with(old, general.receivers), terms)
                elif stays := self._stop(address, old.source, terms):
                    # Until there is room for it to go, it does what the group beneath would.
                    hosts = general.receivers if general and _may_carry(general, old) else ()
                    self._serve(address, replace(old, receivers=hosts), terms)
                    refusal = stays
        return behind or refusal

    def _serve(self, address: int, group: Group, terms: Terms) -> Refusal | None:
        """Serve a group in full, or else as much of it as fits. Returns why not in full."""
        ledger, version = self._ledger, group
        record = ledger.records[address]
        old, refusal = record.holding(group.source), None
        was = old.group_at(address) if old and not old.shut else None
        coming = {*group.receivers}.difference(was.receivers) if was else record.wish.optional
        while version.receivers or was or not refusal:
            try:
                self._put(address, version, terms)
                return refusal
            except NoRoomError as error:
                refusal = refusal or error.refusal
                left = [host for host in version.receivers if host in coming]
                blamed = {host for host in left if _needs(terms.layout.fabric, host, error.lacks)}
            if not left:
                break
            version = _with(version, {*version.receivers} - (blamed or {*left}))
        if old and was:
            # Whoever has left must go, even if the rest of the change has to wait.
            for lesser in version, replace(_with(was, version.receivers), name=group.name):
                with suppress(NoRoomError):
                    self._put(address, lesser, terms, old.avoid)
                    return refusal
        assert refusal
        self._give_up(address, group, refusal, terms)
        return refusal

    def _give_up(self, address: int, group: Group, refusal: Refusal, terms: Terms) -> None:
        ledger = self._ledger
        old = ledger.records[address].holding(group.source)
        is_void = old and (ledger.is_broken(old) or old.group_at(address) != group)
        if old and is_void and self._cause.is_forced:
            darken(ledger, old, refusal, self._cause)
        record = ledger.records[address]
        is_over = ledger.beneath(address) or any(not g.source_specific for g in record.wanted)
        must_drop = (group.rate and not group.is_joined) or (is_over and ledger.needs_guard(group))
        if not must_drop or record.holding(group.source) or self._shut(group, terms):
            return
        beneath = record.holding(None) if ledger.needs_guard(group) else None
        if beneath and not beneath.shut and _may_carry(beneath.group_at(address), group):
            # Its packets must not reach that group's receivers, so both wait.
            Service(ledger, Cause.SQUEEZE)._stop(address, None, terms)
            ledger.conclude(address, refusal, Cause.SQUEEZE)
            self._shut(group, terms)

    def _shut(self, group: Group, terms: Terms) -> bool:
        """Give a group gates that drop, if there is room for them."""
        with suppress(NoRoomError):
            return bool(self.start(blocks.single(group)._replace(shut=True), terms))
        return False

    def _put(
        self, address: int, group: Group, terms: Terms, avoid: frozenset[int] = frozenset()
    ) -> None:
        ledger = self._ledger
        record = ledger.records[address]
        old, alone = record.holding(group.source), ledger.is_alone(address)
        is_over = group.source_specific and any(not g.source_specific for g in record.wanted)
        if old and old.group_at(address) == group and not (old.shut or old in ledger.stale):
            is_bound = group.name in ledger.pairs.opposed and not old.is_fixed
            is_apart = not (is_bound or (alone and old.groups[1:])) and old.is_over >= is_over
            if is_apart and old.avoid <= avoid | terms.layout.fabric.down:
                return
        specifics = filter(ledger.needs_guard, record.wanted)
        if not (group.source_specific or old or all(record.holding(g.source) for g in specifics)):
            raise NoRoomError(UNGUARDED)
        may_merge = ledger.merges and group.may_share and not alone
        if old:
            try:
                self._change(address, old, group, terms, avoid, is_over)
            except NoRoomError:
                if not (may_merge and self.merge(group, terms)):
                    raise
            self.fuse(address, terms)
            return
        if (block := ledger.beneath(address)) and block.loose and block not in record.holdings:
            if may_merge and self.merge(group, terms):
                return
            self._uncover(address, block, terms, must=not may_merge)
        if self.fuse(address, terms):
            return
        draft = blocks.single(group)._replace(is_over=is_over)
        if ledger.is_shortcut(group) and not terms.layout.style.way_up:
            # An open route needs room to go without loss, so on a full table it could not.
            if not self.start_roomily(draft, terms):
                raise NoRoomError(Refusal("is only a better tree, and the tables are filling up"))
        elif not (may_merge and (self.start_roomily(draft, terms) or self.merge(group, terms))):
            self.start(draft, terms)

    def _stop(self, address: int, source: str | None, terms: Terms) -> Refusal | None:
        try:
            if old := self._ledger.records[address].holding(source):
                self._change(address, old, None, terms)
        except NoRoomError as error:
            if old and self._cause.is_forced:
                darken(self._ledger, old, error.refusal, self._cause)
                return None
            return error.refusal
        return None

    def _change(
        self,
        address: int,
        old: Holding,
        group: Group | None,
        terms: Terms,
        avoid: frozenset[int] = frozenset(),
        is_over: bool = False,
    ) -> None:
        """Replace one group of a holding, or with None remove it."""
        first = old.groups[0]
        # Trees grow from the sender, so a new one is better off with a new tree.
        graft = not group or group.senders == first.senders or not group.sole_sender
        hurry = self._ledger.stale.get(old) is Cause.FAILURE
        is_going = group is None and first.source_specific
        choices = list(self._successors(address, old, group))
        for lossy in False, True:
            for groups in choices:
                drafts = blocks.drafts_of(self._ledger, groups, loose=old.loose)
                drafts = [draft._replace(avoid=avoid, is_over=is_over) for draft in drafts]
                change = Replacement([old], drafts, graft, hurry, lossy)
                try:
                    self.place(change, group, terms)
                    return
                except NoRoomError as error:
                    last = error
            # Without marks, a source can return to the group beneath only by a pause.
            if not (self._cause.is_forced or (is_going and last.refusal is CANNOT_MARK)):
                break
        if len(old.groups) > 1 and not old.loose and len(drafts) > 1:
            shared = (
                f"shares its rules with {len(old.groups) - 1} other groups, and apart from them"
            )
            last.refusal = last.refusal._replace(text=f"{shared} {last.refusal.text}")
        raise last

    def _successors(self, address: int, old: Holding, group: Group | None) -> Iterator[list[Group]]:
        """A block's groups with every change that is asked of it, and then with just this one."""
        pairs = list(zip(old.addresses(), old.groups, strict=True))
        own = [group if at == address else served for at, served in pairs]
        every = list(own)
        for place, (at, _) in enumerate(pairs):
            wish, wanted, holdings, state, _ = self._ledger.records[at]
            is_plain = len(holdings) == 1 and not any(g.source_specific for g in wish.groups)
            if state is State.ASKED and at != address and is_plain:
                every[place] = next(iter(wanted), None)
        for groups in (every, own) if every != own else (own,):
            yield list(filter(None, groups))

    def _uncover(self, address: int, block: Holding, terms: Terms, *, must: bool) -> None:
        """Have a loose block let go of an address. Safety comes before the block's own groups."""
        drafts = blocks.drafts_of(self._ledger, block.groups, loose=True, but=address)
        try:
            self.clearing.place(Replacement([block], drafts), terms)
        except NoRoomError as error:
            if not must:
                raise
            darken(self._ledger, block, error.refusal, Cause.SQUEEZE)

    def _first_that_fits(self, changes: Iterable[Replacement], terms: Terms) -> bool:
        for change in changes:
            with suppress(NoRoomError):
                (holding,) = carry_out(self._ledger, change, terms._replace(detours=False))
                for address in holding.addresses():
                    record = self._ledger.records[address]
                    if record.state is State.WAITING and record.wanted == (
                        holding.group_at(address),
                    ):
                        self._ledger.conclude(address, None, self._cause)
                return True
        return False


def _needs(fabric: Fabric, host: str, resources: Container[int]) -> bool:
    """Whether one of these is a receiver's leaf, or the link from there."""
    home = fabric.adjacent[fabric.index[host]][:1]
    return any(leaf in resources or ~fabric.arc(x, leaf) in resources for leaf, x in home)


def _may_carry(general: Group, specific: Group) -> bool:
    """Whether a group's gates may take the packets of a source-specific one, in its absence."""
    is_selective = general.senders and (general.private or general.sole_sender)
    return not (is_selective and {*(general.senders or ())}.isdisjoint(specific.senders or ()))


def _with(group: Group, hosts: Iterable[str]) -> Group:
    """The group with only those of its receivers that are among these."""
    kept = set(hosts)
    return replace(group, receivers=tuple(host for host in group.receivers if host in kept))
