"""The packet walk: runs one packet through rule tables, as OpenFlow 1.3 switches would.

It knows nothing of how the rules were made, which is what makes it their checker. It follows every
copy, depth first. A copy that comes back to a port that it has already entered, with the same
fields, would do so for ever: that is a loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from closcast.errors import InputError
from closcast.fabric.identifiers import (
    BROADCAST_MAC,
    is_ipv6,
    is_multicast,
    mac_number,
    multicast_mac,
    number,
    parse_address,
)
from closcast.fabric.model import Fabric
from closcast.rules.check.classifier import Classifier, Packet
from closcast.rules.model.header import forward
from closcast.rules.model.table import (
    CONTROLLER,
    EXACT,
    IN_PORT,
    UDP,
    Action,
    DecodeBitmap,
    Output,
    PushHeader,
    Rule,
    RuleTable,
    SetDestination,
    SetSourceMac,
    ToGroup,
    family,
)

__all__ = ["Hop", "Packet", "Port", "Walk", "Walker", "walk"]

Port = tuple[str, int]
"""A switch or host, and one of its ports."""


class Hop(NamedTuple):
    """One copy's passage through one switch."""

    switch: str
    in_port: int
    packet: Packet
    """As it came in."""
    rules: tuple[Rule, ...]
    """One for each table that matched; none for a packet that is forwarded by its header."""
    outputs: tuple[tuple[int, Packet], ...]
    """Each copy that the switch sends, with its port."""
    depth: int
    """How many switches came before. The nearest earlier hop of less depth sent this copy."""
    missed: int | None = None
    """The table in which no rule matched, if any."""


@dataclass(slots=True)
class Walk:
    """What became of one packet. If it loops, the counts are those at which the walk gave up."""

    delivered: dict[str, list[Packet]] = field(default_factory=dict)
    """The copies that reach each host, as they arrive."""
    copies: Counter[Port] = field(default_factory=Counter)
    """The copies on each directed link, which is named by the port that sends them."""
    link_bytes: Counter[Port] = field(default_factory=Counter)
    cost: float = 0
    """The link crossings, host links included, each at its link's cost."""
    hops: list[Hop] = field(default_factory=list)
    punts: list[Port] = field(default_factory=list)
    """For each copy sent to the controller, the port that it had come in on."""
    lost: list[Port] = field(default_factory=list)
    """For each copy sent to a link that is down or absent, the port that sent it."""
    loops: list[Port] = field(default_factory=list)
    """The ports to which a copy came back unchanged."""
    errors: list[str] = field(default_factory=list)
    """Where the rules have no defined meaning, such as two that match at one priority."""

    @property
    def received(self) -> Counter[str]:
        """How many copies reach each host."""
        return Counter({host: len(copies) for host, copies in self.delivered.items()})

    @property
    def crossings(self) -> int:
        """The copies on all links, host links included."""
        return self.copies.total()


class _Arrival(NamedTuple):
    node: int
    port: int
    packet: Packet


class Walker:
    """Walks many packets over the same tables, and keeps its index of them between walks.

    It notices any change to the tables. `frozen` promises that there will be none, which saves
    looking. Assign to `fabric` when links fail or return.
    """

    def __init__(
        self,
        fabric: Fabric,
        tables: Mapping[str, RuleTable],
        *,
        first_table: int = 0,
        frozen: bool = False,
    ) -> None:
        self.fabric = fabric
        self.tables = tables
        self._first_table = first_table
        self._frozen = frozen
        self._indexes: dict[str, tuple[list[Rule], Classifier]] = {}

    def walk(
        self,
        sender: str,
        address: str | int,
        *,
        size: int = 1500,
        eth_src: int | None = None,
        eth_type: int | None = None,
        ip_proto: int = UDP,
        enter: Port | None = None,
        source: str | int | None = None,
    ) -> Walk:
        """Follow a frame of `size` bytes from a host to an IP address, multicast or not.

        The host sends on its first live link, unless `enter` names the switch port at which the
        frame is to arrive. `eth_src` and `source` stand in for its own MAC and IP address.
        """
        fabric, to = self.fabric, _number(address)
        if sender not in fabric.host_names:
            raise InputError(f"sender {sender!r} is not a host of this fabric")
        host = fabric.host_named(sender)
        origin = host.address(is_ipv6(to)) if source is None else _number(source)
        if origin and family(origin) != family(to):
            raise InputError(f"{source} cannot send to {address}, which is of another family")
        mac = mac_number(host.mac) if eth_src is None else eth_src
        packet = Packet(
            mac, origin, to, eth_type or family(to), ip_proto, b"", next_hop(fabric, to)
        )
        return self.follow(sender, packet, size=size, enter=enter)

    def follow(
        self, sender: str, packet: Packet, *, size: int = 1500, enter: Port | None = None
    ) -> Walk:
        """As `walk`, for a frame that is given field by field."""
        node, result = self.fabric.index[sender], Walk()
        if start := self._start(node, enter):
            self._follow(result, self._send(result, *start, packet, size), size)
        return result

    def _start(self, sender: int, enter: Port | None) -> tuple[int, int] | None:
        """The node and port that put the packet on its first link."""
        fabric = self.fabric
        if enter is None:
            links = fabric.adjacent[sender]
            return (sender, fabric.port(sender, links[0][1])) if links else None
        name, port = enter
        node = fabric.index.get(name)
        if node is None or port not in fabric.ports[node]:
            raise InputError(f"no link of this fabric ends at {name}:{port}")
        link = fabric.ports[node][port]
        peer = fabric.peer(node, link)
        return peer, fabric.port(peer, link)

    def _follow(self, result: Walk, first: _Arrival | None, size: int) -> None:
        stack = [(first, 0)] if first else []
        path: dict[_Arrival, None] = {}
        seen: set[_Arrival] = set()
        while stack:
            arrival, depth = stack.pop()
            while len(path) > depth:
                path.popitem()
            if arrival in path:
                result.loops.append((self.fabric.names[arrival.node], arrival.port))
                continue
            # A storm has exponentially many paths, so after one loop nothing is followed twice.
            if result.loops and arrival in seen:
                continue
            path[arrival] = None
            seen.add(arrival)
            hop = self._pass(result, arrival, depth)
            result.hops.append(hop)
            onward = []
            for port, packet in hop.outputs:
                if port == CONTROLLER:
                    result.punts.append((hop.switch, hop.in_port))
                elif following := self._send(result, arrival.node, port, packet, size):
                    onward.append((following, depth + 1))
            stack += reversed(onward)

    def _send(
        self, result: Walk, node: int, port: int, packet: Packet, size: int
    ) -> _Arrival | None:
        """Put a copy on a link. Returns its arrival, if that is at a switch."""
        fabric = self.fabric
        start = fabric.names[node], port
        link = fabric.ports[node].get(port)
        if link is None or link in fabric.down:
            result.lost.append(start)
            return None
        result.copies[start] = result.copies.get(start, 0) + 1
        result.link_bytes[start] = result.link_bytes.get(start, 0) + size + len(packet.header)
        cable, (a, b) = fabric.links[link], fabric.ends[link]
        result.cost += cable.cost
        peer, peer_port = (b, cable.b_port) if node == a else (a, cable.a_port)
        if fabric.is_switch(peer):
            return _Arrival(peer, peer_port, packet)
        result.delivered.setdefault(fabric.names[peer], []).append(packet)
        return None

    def _pass(self, result: Walk, arrival: _Arrival, depth: int) -> Hop:
        node, in_port, packet = arrival
        name = self.fabric.names[node]
        if packet.header:
            branches = forward(packet.header).items()
            outputs = tuple((port, packet._replace(header=part)) for port, part in branches)
            return Hop(name, in_port, packet, (), outputs, depth)
        table = self.tables.get(name) or RuleTable()
        switch = _Pipeline(self.fabric, table, node, in_port, result.errors)
        missed = switch.run(self._classifier(name, table), self._first_table, packet)
        return Hop(name, in_port, packet, tuple(switch.rules), tuple(switch.outputs), depth, missed)

    def _classifier(self, name: str, table: RuleTable) -> Classifier:
        known = self._indexes.get(name)
        if known and self._frozen:
            return known[1]
        # Rules are immutable, so while nothing changes this compares only pointers.
        rules = list(table.rules.values())
        if known is None or known[0] != rules:
            known = self._indexes[name] = [] if self._frozen else rules, Classifier(rules)
        return known[1]


@dataclass(slots=True)
class _Pipeline:
    """One switch at work on one packet."""

    fabric: Fabric
    table: RuleTable
    node: int
    in_port: int
    errors: list[str]
    rules: list[Rule] = field(default_factory=list)
    outputs: list[tuple[int, Packet]] = field(default_factory=list)

    def run(self, classifier: Classifier, number: int, packet: Packet) -> int | None:
        """Go through the tables from `number` on. Returns the one where nothing matched, if any."""
        key, candidates = packet.key(self.in_port), classifier.candidates(packet.ip_dst)
        while matches := classifier.lookup(number, key, candidates):
            _, _, _, actions, goto = rule = matches[0]
            if len(matches) > 1:
                self._error(f"rules of priority {rule.priority} overlap in table {number}")
            self.rules.append(rule)
            if actions and (changed := self._apply(actions, packet)) is not packet:
                packet, key = changed, changed.key(self.in_port)
                candidates = classifier.candidates(packet.ip_dst)
            if goto is None:
                return None
            if goto <= number:
                self._error(f"a rule in table {number} goes back to table {goto}")
                return None
            number = goto
        return number

    def _apply(self, actions: Iterable[Action], packet: Packet, in_bucket: bool = False) -> Packet:
        for action in actions:
            match action:
                case Output():
                    if (port := action.port) != self.in_port:
                        self._output(self.in_port if port == IN_PORT else port, packet)
                case SetSourceMac():
                    packet = Packet(action.mac, *packet[1:])
                case ToGroup():
                    self._replicate(action.id, packet, in_bucket)
                case SetDestination(address):
                    packet = packet._replace(ip_dst=address)
                case PushHeader(header):
                    packet = packet._replace(header=header)
                case DecodeBitmap():
                    self._decode(action, packet)
        return packet

    def _replicate(self, number: int, packet: Packet, in_bucket: bool) -> None:
        if in_bucket:
            self._error(f"a group entry hands on to group entry {number}")
        elif number not in self.table.groups:
            self._error(f"a rule uses group entry {number}, which is not there")
        else:
            for bucket in self.table.groups[number].buckets:
                self._apply(bucket, packet, in_bucket=True)

    def _output(self, port: int, packet: Packet) -> None:
        if packet.header:
            packet = packet._replace(header=forward(packet.header).get(port, b""))
        self.outputs.append((port, packet))

    def _decode(self, action: DecodeBitmap, packet: Packet) -> None:
        fabric, ports = self.fabric, self.fabric.ports[self.node]
        sender = owner(fabric, packet.ip_src)
        own = fabric.ports[fabric.index[sender[0]]].values() if sender else ()
        wiped = packet._replace(eth_src=action.mac)
        for bit, port in enumerate(action.ports):
            if port and packet.eth_src >> bit & 1 and ports.get(port) not in own:
                self.outputs.append((port, wiped))

    def _error(self, cause: str) -> None:
        self.errors.append(f"{self.fabric.names[self.node]}: {cause}")


def owner(fabric: Fabric, address: int) -> tuple[str, int] | None:
    """The host at whose port an IP address is, declared or learned, and the MAC that has it."""
    if name := fabric.owners.get(address):
        host = fabric.host_named(name)
        heard = fabric.own_macs().get(address) if host.mac_is_assumed else None
        return name, heard or mac_number(host.mac)
    return next(
        ((g.host, g.mac) for g in fabric.learned_addresses if address and g.ip == address), None
    )


def next_hop(fabric: Fabric, address: int) -> int:
    """The MAC that a host would send to. What is for no host here goes to the first live router."""
    if is_multicast(address):
        return multicast_mac(address)
    if found := owner(fabric, address):
        return found[1]
    if address in (EXACT, *(int(subnet.broadcast_address) for subnet in fabric.intact.subnets)):
        return BROADCAST_MAC
    live = (name for name in fabric.routers if fabric.adjacent[fabric.index[name]])
    return next((mac_number(fabric.host_named(name).mac) for name in live), 0)


def _number(address: str | int) -> int:
    return address if isinstance(address, int) else number(parse_address(address))


def walk(
    fabric: Fabric,
    tables: Mapping[str, RuleTable],
    sender: str,
    address: str | int,
    *,
    size: int = 1500,
    eth_src: int | None = None,
    eth_type: int | None = None,
    ip_proto: int = UDP,
    enter: Port | None = None,
    source: str | int | None = None,
    first_table: int = 0,
) -> Walk:
    """Follow one packet, as `Walker.walk` does. For many packets, a `Walker` is faster."""
    return Walker(fabric, tables, first_table=first_table, frozen=True).walk(
        sender,
        address,
        size=size,
        eth_src=eth_src,
        eth_type=eth_type,
        ip_proto=ip_proto,
        enter=enter,
        source=source,
    )
