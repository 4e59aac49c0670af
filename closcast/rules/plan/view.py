"""What a planner shows of its groups, by their names and in the terms that users see."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from closcast.errors import InputError, RefusedError
from closcast.fabric import Fabric, Group, check_group
from closcast.fabric.identifiers import number
from closcast.fabric.names import some, suggest
from closcast.fabric.plugins import name_of
from closcast.rules.model.route import Route, nothing
from closcast.rules.model.table import RuleTable
from closcast.rules.options import Options
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Holding, Record, State
from closcast.rules.route.cuts import least_peak
from closcast.rules.route.encodings.prefix import Labels, agent_labels
from closcast.rules.route.reservations import is_arc
from closcast.rules.static.base import Base
from closcast.trees.plugin import OwnCodeError


@dataclass(frozen=True, slots=True)
class GroupPlacement:
    encoding: str
    """`exact`, `bitmap`, `prefix`, `header`, `block` (with its twins), `merge` or `none`."""
    cost: float
    """Link crossings for one packet from one of its senders."""
    entries: int
    """Flow entries: its own, or those that it shares in a block."""
    switches: tuple[str, ...]
    """Where those entries are."""
    unreachable: tuple[str, ...]
    """The receivers that failures have cut off from a sender."""


@dataclass(frozen=True, slots=True)
class Fullest:
    """The direction of a link between switches that carries the largest share of its rate."""

    sender: str
    receiver: str
    traffic: float
    """Bits a second, with each group counted by its rate, or else by its weight as kbit/s."""
    bound: float
    """No plan can fill its fullest link less than this would. It is 0 where none is known."""
    rate: float | None
    """The link's own."""


class PlannerView:
    tables: dict[str, RuleTable]
    """Switch name -> everything that it should hold."""

    def _show(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.groups: dict[str, Group] = {}
        """The groups by name, each with its address: as it is served, or else as it waits."""
        self.refused: dict[str, str] = {}
        """The groups that reach nobody, each with the reason."""
        self.partial: dict[str, str] = {}
        """The groups for which some change waits for room, each with the reason."""
        self.held: frozenset[int] = frozenset()
        """The links that are back, but stay down until there is room for their static rules."""
        for address, record in ledger.records.items():
            self._list(address, record)
        ledger.touched = {}

    @property
    def base(self) -> Base:
        """The rules of no group."""
        return self._ledger.base

    @property
    def fabric(self) -> Fabric:
        """The fabric, with its failed, drained and held links down."""
        return self.base.layout.fabric

    @property
    def options(self) -> Options:
        return self.base.layout.options

    @property
    def occupancy(self) -> Sequence[int]:
        """The entries that groups have on each switch."""
        return self._ledger.room.used

    @property
    def measured(self) -> Mapping[str, float]:
        return self._ledger.measured

    @property
    def reserved(self) -> Mapping[int, int]:
        """The bits a second that are reserved on each arc that has any."""
        return self._ledger.room.reservations.taken

    @property
    def meetings(self) -> dict[tuple[str, str], list[str]]:
        """Each group and partner that are not apart, in both orders, with what they share."""
        pairs, fabric = self._ledger.pairs, self.fabric
        return {
            (holding.groups[0].name, rival.groups[0].name): ground.names(fabric)
            for holding in pairs.together(fabric)
            for rival, ground in pairs.shared(fabric, holding).items()
        }

    @property
    def together(self) -> dict[str, str]:
        """The groups that meet one that they should keep apart from, each with what to say."""
        found: dict[str, str] = {}
        for (name, other), places in self.meetings.items():
            start = f"{found[name]} and" if name in found else f"group {name!r} shares"
            found[name] = f"{start} {some(places)} with {other!r}"
        return found

    @property
    def cramped(self) -> list[str]:
        """The switches that lack the room for some unicast routes around the present failures."""
        return [self.fabric.names[switch] for switch in self.base.cramped]

    @property
    def resolves(self) -> bool:
        """Whether declared hosts can find each other without the daemon."""
        return any(self.base.resolution)

    def take_mishaps(self) -> dict[str, OwnCodeError]:
        """The groups on which a user's code has failed since the last call, with the errors."""
        mishaps, self._ledger.mishaps = self._ledger.mishaps, {}
        return mishaps or {}

    def fullest(self) -> Fullest | None:
        """None if no traffic passes between switches."""
        ledger, fabric, room = self._ledger, self.fabric, self._ledger.room
        if (peak := room.find_peak()) < 1e-12:
            return None
        arc, holdings = room.arcs.index(peak), ledger.holdings.values()
        served = ((g, ledger.weight_of([g])) for h in holdings if not h.shut for g in h.groups)
        bound, bits = least_peak(self.base.layout, served, room.slowness), 1000 / room.slowness[arc]
        sender, receiver = fabric.arc_names(arc)
        return Fullest(sender, receiver, peak * bits, bound * bits, fabric.links[arc >> 1].rate)

    def full_switches(self) -> list[int]:
        """A table is full short of its budget, since it keeps some entries for moves and splits."""
        room = self._ledger.room
        return [s for s, limit in enumerate(room.limit) if room.used[s] >= limit - room.reserve]

    def is_paired(self, name: str) -> bool:
        """Whether a group is to be kept apart from another, whichever of them says so."""
        return name in self._ledger.pairs.opposed

    def at(self, address: str) -> list[Group]:
        """The groups that have an address."""
        record = self._ledger.records.get(at := number(address))
        return list(_shown(at, record).values()) if record else []

    def flow_budget(self, switch: str) -> int | None:
        return self.base.layout.flow_budgets[self.fabric.index[switch]]

    def group_budget(self, switch: str) -> int | None:
        return self.base.layout.group_budgets[self.fabric.index[switch]]

    def encoding(self, name: str) -> str:
        if (holding := self._holding(name)) is None:
            return "none"
        shared = "merge" if holding.loose else "block"
        return shared if len(holding.groups) > 1 else holding.route.encoding

    def route(self, name: str) -> Route:
        return holding.route if (holding := self._holding(name)) else nothing()

    def refuser(self, name: str) -> int | None:
        """The switch at which a group found no room."""
        refusal = self._ledger.unmet.get(number(str(self._group(name).address)))
        return refusal.resource if refusal and not is_arc(refusal.resource or 0) else None

    def sharers(self, name: str) -> int:
        """How many groups share this one's rules, itself included."""
        return len(holding.groups) if (holding := self._holding(name)) else 1

    def is_silenced(self, name: str) -> bool:
        """Whether failures have left a group that has room with nobody to reach."""
        holding = self._holding(name) if self.fabric.down else None
        return bool(holding and not holding.route.cost and self.unreachable(name))

    def unreachable(self, name: str) -> list[str]:
        """The receivers that failures have cut off from a sender."""
        group = self._group(name)
        others = (host for host in group.receivers if (host,) != group.senders)
        return self.base.layout.unreachable(group.senders, others)

    def placement(self, name: str) -> GroupPlacement:
        route, unreachable = self.route(name), tuple(self.unreachable(name))
        switches = tuple(self.fabric.names[switch] for switch in route.entries)
        entries = sum(route.entries.values())
        return GroupPlacement(self.encoding(name), route.cost, entries, switches, unreachable)

    def labels(self, sender: str, receivers: Iterable[str], *, may_stray: bool = False) -> Labels:
        """Under `prefix`, how an agent reaches these hosts with no group in any switch."""
        hosts = list(receivers)
        check_group(self.fabric, Group("labels", tuple(dict.fromkeys(hosts)), (sender,)))
        if self.options.encoding != "prefix":
            encoding = name_of(self.options.encoding)
            raise RefusedError(f"agents can write labels under prefix, not {encoding}")
        return agent_labels(self.base.layout, sender, hosts, may_stray and self.options.over_cover)

    def _publish(self, names: set[str]) -> tuple[list[Holding], list[Holding]]:
        """Show what has changed, and note its names. Returns the holdings that went and came."""
        ledger, gone, new = self._ledger, dict[Holding, None](), dict[Holding, None]()
        touched, ledger.touched = ledger.touched, {}
        changed = [(a, old, ledger.records.get(a)) for a, old in touched.items()]
        changed = [(address, old, now) for address, old, now in changed if old != now]
        for address, old, _ in changed:
            for name, group in _shown(address, old).items() if old else ():
                names.add(name)
                if name in self.groups and self.groups[name].address == group.address:
                    for shown in self.groups, self.refused, self.partial:
                        shown.pop(name, None)
        for address, old, now in changed:
            before, after = (record.holdings if record else () for record in (old, now))
            gone |= dict.fromkeys(holding for holding in before if holding not in after)
            new |= dict.fromkeys(holding for holding in after if holding not in before)
            names.update(self._list(address, now) if now else ())
        return list(gone), list(new)

    def _list(self, address: int, record: Record) -> Iterable[str]:
        self.groups.update(shown := _shown(address, record))
        if refusal := record.refusal:
            served, wanted = record.served(address), {group.name: group for group in record.wanted}
            is_behind = any(map(self._ledger.is_behind, record.holdings))
            for name in shown:
                if name not in served:
                    self.refused[name] = refusal.of(name)
                elif served[name] != wanted.get(name) or is_behind:
                    self.partial[name] = refusal.of(name)
        return shown

    def _holding(self, name: str) -> Holding | None:
        group = self._group(name)
        holding = self._ledger.records[number(str(group.address))].holding(group.source)
        return None if name in self.refused else holding

    def _group(self, name: str) -> Group:
        if name not in self.groups:
            hint = suggest(name, islice(self.groups, 1000))
            raise InputError(f"there is no group {name!r}{hint}")
        return self.groups[name]


def _shown(address: int, record: Record) -> dict[str, Group]:
    wanted = {group.name: group for group in record.wanted}
    return wanted if record.state is State.SERVED else wanted | record.served(address)
