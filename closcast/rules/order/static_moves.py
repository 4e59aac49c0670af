"""Steps from one base to another: unicast routes, the way up, label rules and the shared tree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from closcast.errors import RefusedError
from closcast.rules.model import priority
from closcast.rules.model.route import renumbered
from closcast.rules.model.table import GroupEntry, Rule, RuleTable
from closcast.rules.model.update import Change, Step, difference
from closcast.rules.order.sequencer import Care
from closcast.rules.plan.ledger import Ledger
from closcast.rules.static.base import Base
from closcast.rules.static.layout import MULTICAST
from closcast.rules.static.unicast import unicast_steps


def set_flooding(ledger: Ledger, flooding: bool) -> None:
    """Open the shared tree to groups, or close it."""
    old, room = ledger.base, ledger.room
    if old.flooding == flooding:
        return
    new = old.flooded(flooding)
    ledger.rebase(new, list(room.capacity))
    if ledger.sequence is not None:
        changes = []
        for s, switch in enumerate(new.layout.fabric.switches):
            before, after = (_table(base.live[s], _spanning(base, s)) for base in (old, new))
            some = difference(switch.name, before, after)
            changes += (
                sorted(some, key=_harmless_first) if room.used[s] < room.capacity[s] else some
            )
        ledger.sequence.append([Step(changes, settle=not flooding)])


def move_spanning(ledger: Ledger, old: Base, care: Care) -> None:
    """Move the shared tree's ordinary entries."""
    new = ledger.base
    if old.spanning and new.spanning:
        was = renumbered(old.spanning, old.layout.fabric, new.layout.fabric)
        demand = new.shared.demand(everything=new.catches_all)
        # Link-local protocols repeat themselves, so a full table need not stop a drain for them.
        care = Care.FORCED if care is Care.LOSSLESS and not new.catches_all else care
        if not ledger.move(was, new.spanning, demand, care, reserved=1):
            raise RefusedError(
                "the tables have no spare entries to move the shared tree without loss"
            )


def static_steps(ledger: Ledger, old: Base, care: Care) -> tuple[list[Step], list[Step]]:
    """The steps to take before groups move, and those to take after.

    A switch that cannot hold both its old and its new rules carries no unicast meanwhile.
    """
    new = ledger.base
    adding, turning, removing = Step(), Step(settle=care is not Care.URGENT), Step(settle=True)
    closing, index = Step(settle=True), new.layout.fabric.index
    climbing: dict[str, list[Change]] = defaultdict(list)
    for change in _differences(old, new):
        entry = change.entry
        rank = entry.priority - new.layout.priority if isinstance(entry, Rule) else 0
        if change.delete and care is Care.URGENT:
            turning.changes.append(change)
        elif change.delete and index[change.switch] not in new.shared:
            removing.changes.append(change)  # It is cut off only once no way up leads to it.
        elif rank in (priority.SHARED, priority.SHARED + priority.BY_PORT):
            turning.changes.append(change)
        elif change.delete:
            (closing if rank == priority.WAY_UP else removing).changes.append(change)
        elif rank == priority.WAY_UP:
            climbing[change.switch].append(change)
        else:
            adding.changes.append(change)
    adding.changes.sort(key=lambda c: -c.entry.table if isinstance(c.entry, Rule) else -256)
    turning.changes.sort(key=_harmless_first)
    unicast = _unicast(old, new)
    prompt = next((i for i, step in enumerate(unicast) if i and step.settle), len(unicast))
    before = [adding, turning, *_opening(new, climbing, turning), *unicast[:prompt]]
    after = [*unicast[prompt:], closing, removing]

    tight = _overflowing(ledger, old, before + after)
    if tight and care is Care.LOSSLESS:
        raise RefusedError(f"switch {min(tight)} has too few spare entries to do that without loss")
    for step in (*before, *after):
        step.changes = [change for change in step.changes if change.switch not in tight]
    if tight and ledger.sequence is not None:
        ledger.sequence.lossy = True
        emptying, refilling = Step(), Step(settle=True)
        for name in sorted(tight):
            was, now = (_unicast_of(base, name) for base in (old, new))
            emptying.changes += [Change(name, rule, delete=True) for rule in was]
            refilling.changes += [Change(name, rule) for rule in reversed(now)]
        emptying.changes += [change for change in _differences(old, new) if change.switch in tight]
        before, after = [emptying, *before], [*after, refilling]
    return before, after


def _opening(base: Base, climbing: dict[str, list[Change]], turning: Step) -> list[Step]:
    """New ways up, from the top tier down, so that each leads to a switch that is ready for it.

    Until then a switch stays a dead end, so those deletions are taken out of `turning`.
    """
    fabric, steps = base.layout.fabric, defaultdict[int, Step](Step)
    late = [change for change in turning.changes if change.delete and change.switch in climbing]
    turning.changes = [c for c in turning.changes if not (c.delete and c.switch in climbing)]
    for change in chain(*climbing.values(), late):
        steps[fabric.tiers[fabric.index[change.switch]]].changes.append(change)
    return [steps[tier] for tier in sorted(steps, reverse=True)]


def lingering(ledger: Ledger, old: Base, before: list[Step], after: list[Step]) -> list[int]:
    """Each switch's capacity while the steps of `after` are still to come."""
    sizes = _Sizes(old)
    for step in before:
        sizes.apply(step)
    sizes.peak = dict(sizes.now)
    for step in after:
        sizes.apply(step)
    switches = ledger.layout.fabric.switches
    return [
        capacity - sizes.peak.get(switch.name, 0) + sizes.now.get(switch.name, 0)
        for switch, capacity in zip(switches, ledger.base.capacity, strict=True)
    ]


def cold_steps(old: Mapping[str, RuleTable], new: Mapping[str, RuleTable]) -> list[Step]:
    """Take every multicast rule out, broadest first, then put the new ones in, narrowest first.

    So no packet falls from a partial route onto a broader one.
    """
    out: dict[int, Step] = {}
    into: dict[int, Step] = {}
    between = Step(settle=True)
    for name, desired in new.items():
        installed = old.get(name) or RuleTable()
        for table, steps, delete in ((installed, out, True), (desired, into, False)):
            for rule in filter(_is_multicast, table.rules.values()):
                rank = rule.priority + (rule.table << 16)
                steps.setdefault(rank, Step()).changes.append(Change(name, rule, delete))
        before, after = (
            RuleTable({k: r for k, r in t.rules.items() if not _is_multicast(r)}, t.groups)
            for t in (installed, desired)
        )
        between.changes += difference(name, before, after)
    adding = [step for _, step in sorted(into.items(), reverse=True)]
    for step in adding[:1]:
        step.settle = not between.changes
    return [s for s in (*(step for _, step in sorted(out.items())), between, *adding) if s.changes]


def _is_multicast(rule: Rule) -> bool:
    address = rule.match.ipv4_dst
    return address is not None and address.value & MULTICAST.mask == MULTICAST.value


class _Sizes:
    """Follows the static entries of the switches that some steps change, relative to the start."""

    def __init__(self, start: Base) -> None:
        self._start = start
        self._keys: dict[str, set[object]] = {}
        self.now: dict[str, int] = Counter()
        self.peak: dict[str, int] = {}

    def apply(self, step: Step) -> None:
        for switch, entry, delete in step.changes:
            if isinstance(entry, Rule):
                if switch not in self._keys:
                    unicast = (rule.key for rule in _unicast_of(self._start, switch))
                    self._keys[switch] = {*_statics(self._start, switch).rules, *unicast}
                keys, before = self._keys[switch], len(self._keys[switch])
                (keys.discard if delete else keys.add)(entry.key)
                self.now[switch] += len(keys) - before
                self.peak[switch] = max(self.peak.get(switch, 0), self.now[switch])


def _overflowing(ledger: Ledger, old: Base, steps: list[Step]) -> set[str]:
    sizes, index = _Sizes(old), ledger.layout.fabric.index
    for step in steps:
        sizes.apply(step)
    return {
        name
        for name, peak in sizes.peak.items()
        if ledger.room.used[index[name]] + peak - sizes.now[name]
        > ledger.base.capacity[index[name]]
    }


def _unicast(old: Base, new: Base) -> list[Step]:
    steps = unicast_steps(old.layout.fabric, old.unicast, new.layout.fabric, new.unicast)
    for step in steps:
        step.changes = [
            change._replace(entry=new.relocated(change.entry))
            for change in step.changes
            if isinstance(change.entry, Rule)
        ]
    return steps


def _differences(old: Base, new: Base) -> Iterator[Change]:
    for s, switch in enumerate(new.layout.fabric.switches):
        if old.fixed is not new.fixed or old.live[s] != new.live[s]:
            before, after = (_statics(base, switch.name) for base in (old, new))
            yield from difference(switch.name, before, after)


def _statics(base: Base, name: str) -> RuleTable:
    s = base.layout.fabric.index.get(name)
    return RuleTable() if s is None else _table(base.fixed[s], base.live[s])


def _unicast_of(base: Base, name: str) -> list[Rule]:
    """A switch's unicast rules, broadest first."""
    s = base.layout.fabric.index.get(name)
    rules = () if s is None else map(base.relocated, base.unicast[s])
    return sorted(rules, key=lambda rule: rule.priority)


def _spanning(base: Base, switch: int) -> tuple[Rule, ...]:
    return base.spanning.rules.get(switch, ()) if base.spanning else ()


def _table(*parts: Iterable[Rule | GroupEntry]) -> RuleTable:
    table = RuleTable()
    for part in parts:
        for entry in part:
            table.put(entry)
    return table


def _harmless_first(change: Change) -> tuple[bool, int]:
    """Higher priorities go in first and come out last, so a packet sees old rules or new."""
    rank = change.entry.priority if isinstance(change.entry, Rule) else 0x10000
    return change.delete, rank if change.delete else -rank
