"""The base: all the rules that a fabric holds before it has any group, and what room they leave."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from closcast.errors import InputError, RefusedError
from closcast.fabric import Fabric
from closcast.rules.model.route import LinkName, find_links, name_link
from closcast.rules.model.table import GroupEntry, Rule, RuleTable
from closcast.rules.options import PRIORITIES, Options
from closcast.rules.route.request import Encoding
from closcast.rules.route.room import UNLIMITED
from closcast.rules.static import fixed as static
from closcast.rules.static.broadcast import SharedTree
from closcast.rules.static.layout import Layout, Style
from closcast.rules.static.unicast import unicast_rules

_WORTHWHILE = 5
"""Static machinery must leave a switch at least this many entries for groups."""


@dataclass(frozen=True, slots=True)
class Memory:
    """The choices of an earlier base that a new one should keep, by name."""

    host_order: Mapping[str, Sequence[int]] = field(default_factory=dict)
    shared_links: Sequence[LinkName] = ()
    colour: int = 0
    way_up: bool | None = None
    """None lets the new base choose its style afresh."""
    unlabelled: Sequence[str] = ()


class Base:
    """Immutable. Raises RefusedError if a budget cannot hold even the least that a fabric needs."""

    def __init__(
        self, fabric: Fabric, options: Options, encoding: Encoding, memory: Memory
    ) -> None:
        self.encoding, self.flooding = encoding, False
        self.shares = encoding.shares and not options.multicast_only
        """Groups may fall back on the shared tree."""
        self._switches = range(len(fabric.switches))
        layout = Layout(fabric, options, memory.host_order)
        _check_room_to_work(layout)
        known = [link for name in memory.shared_links for link in find_links(fabric, [name]) or ()]
        self._follow(layout, known, memory.colour)
        for style in self._styles(layout, memory):
            self._furnish(layout.styled(style))
            if fabric.down and memory.way_up is not None:
                self._squeeze()
            margin = 0 if style == Style() or memory.way_up is not None else _WORTHWHILE
            short = [s for s in self._switches if self.capacity[s] < margin]
            if not short:
                return
            if not style.way_up and style.labelled:
                self._furnish(layout.styled(replace(style, labelled=style.labelled - set(short))))
                if self.layout.style.labelled and min(self.capacity) >= 0:
                    return
        worst = min(self._switches, key=self.capacity.__getitem__)
        budget = layout.flow_budgets[worst] or 0
        raise RefusedError(
            f"switch {fabric.names[worst]} has a flow budget of {budget}, but unicast routes, "
            f"traps and the shared tree alone need {budget - self.capacity[worst]}"
        )

    def on(self, fabric: Fabric, *, recolour: bool) -> Base:
        """This base with other links down."""
        other = copy.copy(self)
        known = list(self.shared.tree.values())
        moved = recolour and not fabric.down.isdisjoint(known)
        other._follow(self.layout.on(fabric), known, self.shared.colour ^ moved)
        other._furnish_live()
        other._squeeze()
        return other

    def _squeeze(self) -> None:
        """A failure cannot be refused, so a table too small for it loses its broadest routes."""
        for s in self._switches:
            if 0 < (lacking := -self.capacity[s]) <= len(self.unicast[s]):
                self.unicast[s] = sorted(self.unicast[s], key=lambda rule: rule.priority)[lacking:]
                self.capacity[s] = 0

    def flooded(self, flooding: bool) -> Base:
        """This base with the shared tree open to groups, or closed. It has as many entries."""
        other = copy.copy(self)
        other.flooding = flooding
        other._furnish_live()
        return other

    @property
    def catches_all(self) -> bool:
        """The shared tree's ordinary entries match every group."""
        return self.flooding and not self.layout.style.way_up

    def is_like(self, other: Base) -> bool:
        """Whether labels mean the same under both, so that their rules may mix for a while."""
        mine, theirs = self.layout, other.layout
        free = {"flow_budget": None, "group_budget": None, "algorithm": ""}
        if replace(mine.options, **free) != replace(theirs.options, **free):  # type: ignore[arg-type]
            return False
        if (mine.style.way_up, mine.space) != (theirs.style.way_up, theirs.space):
            return False
        ours = self._abilities()
        return all(ours.get(name, able) == able for name, able in other._abilities().items())

    def _abilities(self) -> dict[str, object]:
        layout = self.layout
        return {
            switch.name: (
                s in layout.style.labelled,
                layout.tables(s),
                switch.programmable,
                switch.set_field,
            )
            for s, switch in enumerate(layout.fabric.switches)
        }

    def memory(self) -> Memory:
        layout, names = self.layout, self.layout.fabric.names
        return Memory(
            {
                names[s]: [layout.outputs[s][link].port for link in links]
                for s, links in enumerate(layout.host_links)
                if links
            },
            [name_link(layout.fabric, link) for link in sorted(self.shared.tree.values())],
            self.shared.colour,
            layout.style.way_up,
            [names[s] for s in self._switches if s not in layout.style.labelled],
        )

    def table(self, switch: int) -> RuleTable:
        """A switch's static entries, in an order in which no prefix of them loops."""
        table = RuleTable()
        spanning = self.spanning.rules.get(switch, ()) if self.spanning else ()
        for entry in (*self.fixed[switch], *spanning, *self.live[switch]):
            table.put(entry)
        for rule in self.unicast[switch]:
            table.put(self.relocated(rule))
        return table

    def relocated(self, rule: Rule) -> Rule:
        """A unicast rule, in our table and among our priorities."""
        return Rule(self.layout.table, self.layout.priority + rule.priority, *rule[2:])

    def _styles(self, layout: Layout, memory: Memory) -> Iterator[Style]:
        """What to try, richest first."""
        fabric, bitmaps = layout.fabric, self.encoding.bitmaps
        able = frozenset(self._switches if bitmaps or self.encoding.static else ())
        if memory.way_up is not None:
            able -= {fabric.index.get(name) for name in memory.unlabelled}
        can_climb = any(layout.uplinks) and all(switch.set_field for switch in fabric.switches)
        if (
            bitmaps
            and can_climb
            and not layout.options.multicast_only
            and memory.way_up is not False
        ):
            yield Style(True, able, bitmaps)
        if able:
            yield Style(False, able, bitmaps)
        yield Style()

    def _follow(self, layout: Layout, known: Sequence[int], colour: int) -> None:
        """Find the unicast routes and the shared tree for the links that are up."""
        self.layout, self.shared = layout, SharedTree(layout, known, colour)
        self.unicast: list[list[Rule]] = [[] for _ in self._switches]
        if not layout.options.multicast_only:
            shares = [None if b is None else max(1, b // 2 - 2) for b in layout.flow_budgets]
            self.unicast = list(unicast_rules(layout.fabric, shares))

    def _furnish(self, layout: Layout) -> None:
        self.layout, self.shared = layout, copy.copy(self.shared)
        self.shared.layout = layout
        self.fixed = [list(self._fixed(s)) for s in self._switches]
        """For each switch, the entries that no failure changes."""
        self._furnish_live()

    def _fixed(self, switch: int) -> Iterator[Rule | GroupEntry]:
        layout, style = self.layout, self.layout.style
        yield from static.traps(layout)
        if style.labelled or style.way_up:
            expects = switch in style.labelled or style.way_up
            yield from static.guards(layout, switch, expects_labels=expects)
        yield from static.bitmap_rules(layout, switch)
        if self.encoding.static and switch in style.labelled:
            yield from self.encoding.static(layout, switch)

    def _furnish_live(self) -> None:
        layout = self.layout
        self.live = [list(self._live(s)) for s in self._switches]
        """For each switch, the way up and the rules that flood by label."""
        self.spanning = None
        """The shared tree's ordinary entries. Every switch keeps room for one."""
        if not layout.options.multicast_only:
            self.spanning = self.shared.route(everything=self.catches_all)
        self.capacity, self.spare = [], []
        for s, budget in enumerate(layout.flow_budgets):
            fixed = sum(isinstance(entry, Rule) for entry in self.fixed[s])
            taken = fixed + len(self.live[s]) + len(self.unicast[s]) + (self.spanning is not None)
            self.capacity.append(UNLIMITED if budget is None else budget - taken)
            self.spare.append(2 + (budget or 0) // 250 if self.encoding.shares else 0)

    def _live(self, switch: int) -> Iterator[Rule]:
        if self.layout.style.way_up:
            yield from static.way_up(self.layout, switch)
            if self.shares:
                yield from self.shared.flood_rules(switch)
                yield from self.shared.dead_ends(switch, flooding=self.flooding)


def _check_room_to_work(layout: Layout) -> None:
    options = layout.options
    if not 0 <= options.first_priority <= 0x10000 - PRIORITIES:
        raise InputError(f"the first priority must be from 0 to {0x10000 - PRIORITIES}")
    for s, switch in enumerate(layout.fabric.switches):
        if options.first_table < 0 or layout.tables(s) < 1:
            raise InputError(f"switch {switch.name} has no table {options.first_table} to use")
