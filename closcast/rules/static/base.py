"""The base: all the rules that a fabric holds before it has any group, and what room they leave."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import repeat
from operator import le

from closcast.errors import InputError, RefusedError
from closcast.fabric import Fabric, LearnedAddress
from closcast.fabric.identifiers import is_ipv6
from closcast.rules.model.route import LinkName, find_links, name_link
from closcast.rules.model.table import GroupEntry, Rule, RuleKey, RuleTable
from closcast.rules.options import OVERFLOWS, PRIORITIES, Options
from closcast.rules.static.answers import can_sort, sorting_rules
from closcast.rules.static.bridge import flood_rules
from closcast.rules.static.broadcast import BroadcastTree, second_tree
from closcast.rules.static.fixed import fixed_entries, learned_rules
from closcast.rules.static.layout import Bridging, Layout, Style
from closcast.rules.static.planes import Planes
from closcast.rules.static.unicast import unicast_rules
from closcast.rules.static.unicast.addresses import BY_IPV4, BY_MAC
from closcast.rules.static.unicast.delivery import delivering
from closcast.rules.static.unicast.stations import station_rules, stations
from closcast.rules.static.way_up import WayUp

UNLIMITED = 1 << 30
_WORTHWHILE = 5
"""Static machinery must leave a switch at least this many entries for groups."""
_MOST_IN_PASSING = 6
"""The entries that are kept for the change back to a returning link's routes."""

OwnRules = Callable[[Layout, int], Iterable[Rule | GroupEntry]]
"""A switch's static rules for the labels of one encoding."""


@dataclass(frozen=True, slots=True)
class EarlierChoices:
    """The choices of an earlier base that a new one should keep, by name."""

    host_order: Mapping[str, Sequence[int]] = field(default_factory=dict)
    link_local: Sequence[LinkName] = ()
    """The links of the broadcast tree."""
    shunned: Sequence[LinkName] = ()
    unicast_shares: Mapping[str, int] = field(default_factory=dict)
    """The switches whose unicast routes take less of the budget than they would by default."""
    way_up: bool | None = None
    """With `unlabelled`, the style to keep if it fits. None lets the new base choose afresh."""
    unlabelled: Sequence[str] = ()
    resolves: bool = False
    bridging: int | None = None
    """Likewise, a `Bridging`."""
    guests: Sequence[tuple[str, int, int]] = ()
    """The learned addresses. A saved state has these fields' names as its keys."""
    is_closed: bool = False


class Base:
    """Immutable. Raises RefusedError if a budget cannot hold even the least that a fabric needs."""

    def __init__(
        self,
        fabric: Fabric,
        options: Options,
        memory: EarlierChoices,
        *,
        bitmaps: bool,
        own_rules: OwnRules | None,
    ) -> None:
        self._own_rules, self._switches = own_rules, range(len(fabric.switches))
        self._bitmaps = bitmaps
        self.is_closed = memory.is_closed
        """Leaves drop what would take the way up."""
        self.layout = layout = Layout(fabric.intact, options, memory.host_order if bitmaps else {})
        _check_options(layout)
        self._frugal = dict(memory.unicast_shares)
        self.unicast_shares = self._shares(layout.flow_budgets)
        self._routes = self._whole_routes = self._route(fabric.intact, self.unicast_shares)
        self._whole_unicast = [0] * len(fabric.switches)
        self._whole_tree_rules = [0] * len(fabric.switches)
        self._delivering: dict[int, tuple[list[Rule], list[Rule]]] = {}
        """For each leaf, its routes, and the same as they end at `macs`."""
        self.macs: Mapping[int, int] = {}
        self._own_copies: dict[int, list[Rule]] = {}
        self._sorting: dict[int, list[Rule]] = {}
        self.flooding: list[list[Rule]] = []
        self.planes = Planes.of(fabric) if bitmaps and not options.multicast_only else None
        self.shunned: frozenset[int] = frozenset()
        self.capacity: list[int] = []
        """Each budget less the static rules, and less those that returning links will need."""
        self.idle: list[int] = []
        """The latter, which a move may use in passing."""
        self.cramped: list[int] = []
        """The switches that lack some unicast routes for want of room."""
        self._cuts: dict[int, int] = {}
        known, shunned = (find_links(fabric, some) for some in (memory.link_local, memory.shunned))
        self._span(known, None)
        self._choose_style(layout, memory, bitmaps)
        self._choose_resolution(memory)
        self._choose_flooding(memory)
        self._whole_tree_rules = [len(self.tree_rules(s)) for s in self._switches]
        self._whole_unicast = [len(self._routes_at(s)) for s in self._switches]
        self._learning_shares = [room // 2 for room in self.capacity]
        learned_addresses = [
            learned
            for learned in map(LearnedAddress._make, memory.guests)
            if _belongs(learned, fabric)
        ]
        while (
            learned_addresses and self.with_learned_addresses(learned_addresses).learning_room < 0
        ):
            del learned_addresses[len(learned_addresses) * 3 // 4 :]
        self._house(learned_addresses)
        if fabric.down or shunned:
            self._follow(
                fabric.with_learned_addresses(learned_addresses), known, frozenset(shunned)
            )

    def on(self, fabric: Fabric, shunned: frozenset[int] = frozenset()) -> Base:
        """This base with other links down. The way up goes on treating `shunned` ones as down."""
        other = copy.copy(self)
        other._follow(fabric, self.tree.links, shunned)
        return other

    def on_second_tree(self, ahead: Base) -> Base | None:
        """This base, on a broadcast tree that a later one can keep, and that frames can move to."""
        has_rules = any(self.flooding), any(self.resolution)
        if not any(has_rules) or ahead.layout.fabric.down.isdisjoint(self.tree.links):
            return None
        if (links := second_tree(ahead.layout, self.tree.links)) is None:
            return None
        other = copy.copy(self)
        other._follow(self.layout.fabric, links, self.shunned)
        return other if (any(other.flooding), any(other.resolution)) == has_rules else None

    def beside(self, used: Mapping[str, int], least: Bridging = Bridging.NONE) -> Base:
        """This base, with less bridging if that would take entries which groups are using."""

        def lack(base: Base) -> int:
            pairs = zip(base.layout.fabric.names, base.capacity, strict=False)
            return sum(max(0, used.get(name, 0) - room) for name, room in pairs)

        best, fabric, options = self, self.layout.fabric, self.layout.options
        for level in reversed(range(least, self.layout.style.bridging)):
            if lack(best):
                memory = replace(self.memory(), bridging=level)
                other = Base(
                    fabric, options, memory, bitmaps=self._bitmaps, own_rules=self._own_rules
                )
                best = min(best, other, key=lack)
        return best

    def with_learned_addresses(self, learned_addresses: Sequence[LearnedAddress]) -> Base:
        other = copy.copy(self)
        other._house(learned_addresses)
        return other

    @property
    def learning_room(self) -> int:
        """The entries left for learned addresses, which may take half of what groups could have."""
        fabric = self.layout.fabric
        learned = len(stations(fabric)) - len(fabric.routers)
        return min(
            (
                min(share - learned - len(self._own_copies.get(s, ())), self.capacity[s])
                for s, share in enumerate(self._learning_shares)
            ),
            default=UNLIMITED,
        )

    def halfway(self, new: Base) -> Base | None:
        """This base with the bounces of a new one, where its summits are others too.

        If both turned at once, a packet could reach its old summit and take the new bounce, for
        which no gate waits.
        """
        if not (self.way_up and new.way_up and self.way_up.differs_twice(new.way_up)):
            return None
        other = copy.copy(self)
        other._climb(mended=self.way_up.mended, bouncing_like=new.way_up)
        return other

    def with_way_up(self, *, closed: bool) -> Base:
        other = copy.copy(self)
        other.is_closed = closed
        return other

    def without_way_up(self) -> Base:
        """This base with routes still marked, but none of them able to climb."""
        other = copy.copy(self)
        other.planes = other.way_up = None
        return other

    def memory(self) -> EarlierChoices:
        layout, fabric = self.layout, self.layout.fabric
        return EarlierChoices(
            {fabric.names[s]: ports for s in self._switches if (ports := layout.host_ports(s))},
            [name_link(fabric, link) for link in self.tree.links],
            [name_link(fabric, link) for link in sorted(self.shunned)],
            self._frugal,
            layout.style.way_up,
            [fabric.names[s] for s in self._switches if s not in layout.style.labelled],
            layout.style.resolves,
            int(layout.style.bridging),
            fabric.learned_addresses,
            self.is_closed,
        )

    def multicast(self, switch: int) -> RuleTable:
        """A switch's static entries, but for unicast and the broadcast tree."""
        table = self.fixed[switch].copy()
        table.rules.update({_shared(rule[:3]): rule for rule in self.varying(switch)})
        return table

    def varying(self, switch: int) -> Sequence[Rule]:
        """Those of them that follow the links and the learned addresses."""
        climbing = self.way_up.rules_at(switch, closed=self.is_closed) if self.way_up else ()
        more = self._own_copies.get(switch, []) + self._sorting.get(switch, [])
        return [*climbing, *more] if more else climbing

    def tree_rules(self, switch: int) -> list[Rule]:
        """Those that follow the broadcast tree, and that the fabric can do without."""
        return self.resolution[switch] + self.flooding[switch]

    def table(self, switch: int) -> RuleTable:
        table = self.multicast(switch)
        floods = (route.rules[switch][0] for route in self.tree.floods)
        unicast = map(self.relocated, self.unicast[switch])
        rules = *floods, *self.tree_rules(switch), *unicast
        table.rules.update({_shared(rule[:3]): rule for rule in rules})
        return table

    def size(self, switch: int) -> int:
        """How many static rules a switch holds."""
        kinds = self.fixed[switch].rules, self.varying(switch), self.tree_rules(switch)
        return sum(map(len, (*kinds, self.unicast[switch], self.tree.floods)))

    def relocated(self, rule: Rule) -> Rule:
        """A unicast rule, in our table and among our priorities."""
        return _relocated(rule, self.layout.table, self.layout.priority)

    def _choose_style(self, layout: Layout, memory: EarlierChoices, bitmaps: bool) -> None:
        for style, margin in self._styles(layout, memory, bitmaps):
            self._furnish(layout.styled(style))
            short = {s for s in self._switches if self.capacity[s] < margin}
            may_bridge_less = style.bridging and not margin
            if short and style.labelled - short and not style.way_up and not may_bridge_less:
                self._furnish(layout.styled(replace(style, labelled=style.labelled - short)))
                short = {s for s in self._switches if self.capacity[s] < 0}
            if not short:
                return
        worst, least = self._least_budget()
        raise RefusedError(
            f"switch {layout.fabric.names[worst]} has a flow budget of "
            f"{layout.flow_budgets[worst]}, but unicast routes, traps and the broadcast tree "
            f"alone need {least}"
        )

    def _least_budget(self) -> tuple[int, int]:
        """The neediest switch, and a budget that would do for all that are short.

        Unicast spreads over more uplinks as its budget grows, so the first guess may not do.
        """
        budgets, worst, least = self.layout.flow_budgets, 0, 0
        while short := [s for s in self._switches if self.size(s) > (budgets[s] or UNLIMITED)]:
            worst = max(short, key=self.size)
            least = self.size(worst)
            budgets = [budget and max(budget, least) for budget in budgets]
            self._routes = self._route(self.layout.fabric, self._shares(budgets))
            self._place()
        return worst, least

    def _shares(self, budgets: Sequence[int | None]) -> list[int | None]:
        pairs = zip(self.layout.fabric.names, budgets, strict=False)
        return [most and min(_share(most), self._frugal.get(name, most)) for name, most in pairs]

    def _choose_resolution(self, memory: EarlierChoices) -> None:
        """The daemon can relay ARP instead, so its rules may take at most a quarter of the room."""
        layout, options = self.layout, self.layout.options
        if options.multicast_only or options.relay_arp:
            return
        if memory.way_up is not None and not memory.resolves:
            return
        rules = list(map(self.tree.resolution, self._switches))
        spare = (max(3 * len(some), _WORTHWHILE) * (memory.way_up is None) for some in rules)
        if all(len(a) + b <= room for a, b, room in zip(rules, spare, self.capacity, strict=True)):
            self.layout = layout.styled(replace(layout.style, resolves=True))
            self.resolution = rules
            self._measure()

    def _choose_flooding(self, memory: EarlierChoices) -> None:
        """The daemon can carry those frames too, so flooding takes up to an eighth of the room."""
        style, is_known = self.layout.style, None not in (memory.way_up, memory.bridging)
        if not style.bridging or not all(switch.masks for switch in self.layout.fabric.switches):
            return
        most = memory.bridging if is_known and memory.bridging is not None else Bridging.SORTING
        for level in (Bridging.SORTING, Bridging.BY_TREE)[not can_sort(self.layout) :]:
            layout = self.layout.styled(replace(style, bridging=level))
            rules, sorting = (
                [flood_rules(layout, self.tree, s) for s in self._switches],
                sorting_rules(layout),
            )
            sizes = [len(some) + len(sorting.get(s, ())) for s, some in enumerate(rules)]
            needs = sizes if is_known else repeat(8 * max(sizes, default=0))
            if level <= most and all(map(le, needs, self.capacity)):
                self.layout = layout
                self._span(self.tree.links, None)
                self._measure()
                return

    def _styles(
        self, layout: Layout, memory: EarlierChoices, bitmaps: bool
    ) -> Iterator[tuple[Style, int]]:
        """What to try, with the entries that each must leave: the known one, then the richest."""
        fabric = layout.fabric
        # Wherever there are labels, every leaf needs a mask to drop those that hosts forge.
        decodes = (bitmaps or self._own_rules) and all(s.masks for s in fabric.switches)
        able = frozenset(self._switches if decodes else ())
        can_climb = (
            self.planes is not None
            and all(s.set_field and s.masks and s.in_port for s in fabric.switches)
            and any(map(layout.bitmap_width, self._switches))
        )
        levels = [Bridging.BY_DAEMON, Bridging.NONE][layout.options.multicast_only :]
        if memory.way_up is not None and (can_climb or not memory.way_up):
            known = able - {fabric.index.get(name) for name in memory.unlabelled}
            for level in levels[-1:] if memory.bridging == Bridging.NONE else levels:
                yield Style(memory.way_up, known, bitmaps and bool(known), bridging=level), 0
        if can_climb:
            yield Style(True, able, bitmaps, bridging=levels[0]), _WORTHWHILE
        if able:
            yield Style(False, able, bitmaps, bridging=levels[0]), _WORTHWHILE
        yield from ((Style(bridging=level), 0) for level in levels)

    def _furnish(self, layout: Layout) -> None:
        self.layout = layout
        self.fixed = [RuleTable() for _ in self._switches]
        """For each switch, the entries that no failure changes."""
        latest: dict[RuleKey, tuple[RuleKey, Rule]] = {}
        for s, table in enumerate(self.fixed):
            own = (
                self._own_rules(layout, s) if self._own_rules and s in layout.style.labelled else ()
            )
            for entry in (*fixed_entries(layout, s), *own):
                if isinstance(entry, Rule):
                    # Most are the same on every switch of a tier, and are held once.
                    known = latest.get(entry[:3])
                    if known is None or known[1] != entry:
                        known = latest[entry[:3]] = entry[:3], entry
                    table.rules[known[0]] = known[1]
                else:
                    table.put(entry)
        self._place()
        self._climb(mended=True)

    def _place(self) -> None:
        """Work out `unicast`: for each switch, its routes and stations, not yet `relocated`."""
        layout, known = self.layout, self._delivering
        macs = layout.fabric.own_macs()
        known = known if macs is self.macs or macs == self.macs else {}
        self.macs, self._delivering = macs, {}
        for leaf in (s for s in self._switches if layout.style.bridging and layout.host_links[s]):
            routes, was = self._routes[leaf], known.get(leaf)
            is_same = was and was[0] == routes
            self._delivering[leaf] = was if was and is_same else (routes, delivering(routes, macs))
        self.unicast = list(map(self._routes_at, self._switches))
        for s, rules in enumerate(station_rules(layout.fabric, self._routes)):
            if rules:
                # A host that is a station has one rule on its own leaf, for both.
                self.unicast[s] = list({r[:3]: r for r in self.unicast[s] + rules}.values())

    def _routes_at(self, switch: int) -> list[Rule]:
        return self._delivering[switch][1] if switch in self._delivering else self._routes[switch]

    def _follow(self, fabric: Fabric, known: Iterable[int], shunned: frozenset[int]) -> None:
        """A failure cannot be refused, so a table that is too small for it makes do with less.

        It spreads unicast over fewer uplinks. Then the fabric loses its `tree_rules`, and then
        its tunnels. A table that still cannot hold its routes, even with no group, is `cramped`.
        """
        self.layout, self.shunned = self.layout.on(fabric), shunned - fabric.down
        self._routes = self._route(fabric, self.unicast_shares)
        self._place()
        self._span(known, self.tree)
        self._climb(mended=True)
        if min(self.capacity) < 0:
            pairs = zip(self.unicast_shares, self.capacity, strict=True)
            self._routes = self._route(fabric, [1 if left < 0 else n for n, left in pairs])
            self._place()
            self._measure()
        if min(self.capacity) < 0:
            self.flooding = [[] for _ in self._switches]
            self._measure()
        if min(self.capacity) < 0:
            self.resolution, self._sorting = [[] for _ in self._switches], {}
            self._measure()
        if min(self.capacity) < 0:
            self._climb(mended=False)
        self.cramped = [s for s in self._switches if self.capacity[s] < 0]
        self._cuts = {s: -self.capacity[s] for s in self.cramped}
        self._cut_short()
        for s in self.cramped:
            self.capacity[s] = 0

    def _cut_short(self) -> None:
        for s, count in self._cuts.items():
            self.unicast[s] = sorted(self.unicast[s], key=lambda rule: rule.priority)[count:]

    def _house(self, learned_addresses: Sequence[LearnedAddress]) -> None:
        if tuple(learned_addresses) != self.layout.fabric.learned_addresses:
            sizes = list(map(self.size, self._switches))
            self.layout = self.layout.hosting(learned_addresses)
            self._place()
            self._cut_short()
            self._own_copies, self._sorting = learned_rules(self.layout), sorting_rules(self.layout)
            self.capacity = [self.capacity[s] + sizes[s] - self.size(s) for s in self._switches]

    def _span(self, known: Iterable[int], earlier: BroadcastTree | None) -> None:
        self.tree = tree = BroadcastTree(self.layout, known, earlier)
        resolves = self.layout.style.resolves
        self.resolution = [tree.resolution(s) if resolves else [] for s in self._switches]
        self._sorting = sorting_rules(self.layout)
        self.flooding = [flood_rules(self.layout, tree, s) for s in self._switches]

    def _route(self, fabric: Fabric, shares: Sequence[int | None]) -> list[list[Rule]]:
        if self.layout.options.multicast_only:
            return [[] for _ in self._switches]
        if not fabric.has_ipv6:
            return unicast_rules(fabric, shares)
        shares = [share and max(1, share // 2) for share in shares]
        tables = (unicast_rules(fabric, shares, space) for space in (BY_IPV4, BY_MAC))
        return [by_ip + by_mac for by_ip, by_mac in zip(*tables, strict=True)]

    def _climb(self, *, mended: bool, bouncing_like: WayUp | None = None) -> None:
        layout = self.layout
        self.way_up = None
        if self.planes and layout.style.way_up:
            self.way_up = WayUp(
                layout, self.planes, self.shunned, mended=mended, bouncing_like=bouncing_like
            )
        self._measure()

    def _measure(self) -> None:
        """Groups never get the entries that the rules of a returning link will need."""
        self.capacity, self.idle = [], []
        for s, budget in enumerate(self.layout.flow_budgets):
            left = UNLIMITED if budget is None else budget - self.size(s)
            idle = max(0, self._whole_tree_rules[s] - len(self.tree_rules(s)))
            if self._routes[s] != self._whole_routes[s]:
                held = {rule.key for rule in self._routes[s]}
                # If a failure has changed most routes, room for both sets would darken groups.
                gone = sum(rule.key not in held for rule in self._whole_routes[s])
                idle += min(gone, max(len(self._whole_routes[s]) - len(held), 0) + _MOST_IN_PASSING)
                ends = len(self._routes_at(s)) - len(self._routes[s])
                idle += max(0, self._whole_unicast[s] - len(self._whole_routes[s]) - ends)
            self.idle.append(idle := max(0, min(idle, left)))
            self.capacity.append(left - idle)


def _belongs(learned: LearnedAddress, fabric: Fabric) -> bool:
    """Whether an address that was learned on an earlier fabric can stay."""
    known = learned.host in fabric.host_names and (fabric.has_ipv6 or not is_ipv6(learned.ip))
    if known and fabric.owners.get(learned.ip) == learned.host and not is_ipv6(learned.ip):
        return fabric.intact.own_macs().get(learned.ip) != learned.mac
    return known and learned.ip not in fabric.owners


def _share(budget: int) -> int:
    return max(1, budget // 2 - 2)


@lru_cache(maxsize=1 << 12)
def _shared(key: RuleKey) -> RuleKey:
    return key


@lru_cache(maxsize=1 << 16)
def _relocated(rule: Rule, table: int, first_priority: int) -> Rule:
    return Rule(table, first_priority + rule.priority, *rule[2:])


def _check_options(layout: Layout) -> None:
    options = layout.options
    if options.overflow not in OVERFLOWS:
        raise InputError(f"overflow is {' or '.join(OVERFLOWS)}, not {options.overflow!r}")
    if not 0 <= options.first_priority <= 0x10000 - PRIORITIES:
        raise InputError(f"the first priority must be from 0 to {0x10000 - PRIORITIES}")
    for s, switch in enumerate(layout.fabric.switches):
        if options.first_table < 0 or layout.tables(s) < 1:
            raise InputError(f"switch {switch.name} has no table {options.first_table} to use")
        if switch.programmable and layout.fabric.has_ipv6:
            raise InputError(
                f"switch {switch.name} runs the P4 program, which forwards no IPv6: "
                "take the hosts' `ipv6` out of the fabric, or use OpenFlow switches"
            )
