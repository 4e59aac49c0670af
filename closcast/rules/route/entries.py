"""Writes the rules of a route, once its shape is known.

An entry sends a packet to every neighbour that has receivers behind it. A switch never sends a
packet back where it came from, so the one entry serves all senders.
"""

from collections.abc import Iterator, Sequence

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Demand, Route, Rules
from closcast.rules.model.table import Action, Masked, Match, Output, Rule
from closcast.rules.route.shapes import Part, Shape
from closcast.rules.static.fixed import decoding
from closcast.rules.static.layout import Layout
from closcast.rules.static.way_up import BACK

_WIPE = labels.write(labels.PLAIN)


def route_of(layout: Layout, demand: Demand, part: Part, shape: Shape, colour: int) -> Route:
    writer = _Writer(layout, demand, part, shape, colour)
    rules = writer.marked() if layout.style.way_up else writer.open()
    first, bits = next(iter(part.senders.items()))
    own = bool(part.receivers.get(first, 0) & bits & -bits)
    cost = 1 + shape.crossings + sum(map(int.bit_count, part.receivers.values())) - own
    name = "bitmap" if writer.has_labels else "exact"
    route = Route(name, rules, tuple(shape.tree.values()), cost, shape.waste, (shape.root,))
    if not layout.style.way_up:
        route.entrances = tuple(shape.gates)
    else:
        route.colour = colour
        if shape.meets or shape.arrival is not None:
            (route.high_gate,) = shape.gates
    return route


def leaf_gates(
    layout: Layout, demand: Demand, leaf: int, actions: Sequence[Action]
) -> tuple[Rule, ...]:
    """The gates by which a leaf does this with its senders' packets."""
    if not demand.by_port:
        return (gate(layout, demand, demand.match, actions),)
    links = layout.hosts_of(leaf, demand.senders[leaf])
    return tuple(gate_by_port(layout, demand, leaf, link, actions) for link in links)


def gate_by_port(
    layout: Layout, demand: Demand, switch: int, link: int, actions: Sequence[Action]
) -> Rule:
    port = layout.outputs[switch][link].port
    return gate(layout, demand, Match(port, *demand.match[1:]), actions)


def gate(layout: Layout, demand: Demand, match: Match, actions: Sequence[Action]) -> Rule:
    rank = layout.priority + priority.gate(match, specific=demand.specific)
    return Rule(layout.table, rank, match, tuple(actions))


class _Writer:
    def __init__(self, layout: Layout, demand: Demand, part: Part, shape: Shape, colour: int):
        self.layout, self.demand, self.receivers, self.shape = layout, demand, part.receivers, shape
        self.colour = layout.space | labels.COLOUR | colour
        self.mark = labels.write(self.colour)
        self.has_labels = False

    def marked(self) -> Rules:
        layout, shape, demand = self.layout, self.shape, self.demand
        rules: Rules
        if shape.meets or shape.arrival is not None:
            rules = {switch: (self._high_gate(switch),) for switch in shape.gates}
            for leaf, routers in shape.routers.items():
                actions, links = self._accepting(leaf, ()), layout.hosts_of(leaf, routers)
                rules[leaf] = tuple(gate_by_port(layout, demand, leaf, x, actions) for x in links)
        else:
            rules = self._leaf_gates()
        marked = Masked(self.colour, labels.WHOLE)
        match = Match(None, demand.match.eth_type, marked, None, demand.source, demand.address)
        rank = layout.priority + priority.BRANCH
        for switch in shape.forks:
            if len(shape.gates) > 1 or shape.routers or switch not in shape.gates:
                onward, copies = self._outputs(switch)
                goto, actions = None, (*onward, *copies)
                if switch in self.receivers:
                    last, goto = self._last_hop(switch)
                    actions += last
                branch = Rule(layout.table, rank, match, actions, goto)
                rules[switch] = (*rules[switch], branch) if switch in rules else (branch,)
        return rules

    def open(self) -> Rules:
        rules = {}
        for switch in {**self.shape.forks, **dict.fromkeys(self.shape.gates)}:
            onward, copies = self._outputs(switch)
            rules[switch] = tuple(self._open(switch, (*self._hosts(switch), *onward, *copies)))
        return rules

    def _open(self, switch: int, actions: Sequence[Action]) -> Iterator[Rule]:
        """Where hosts could send to an entry that they must not, it names the ports it serves."""
        layout, demand, shape = self.layout, self.demand, self.shape
        if not demand.by_port or not layout.host_links[switch]:
            yield gate(layout, demand, demand.match, actions)
            return
        if switch in shape.gates:
            yield from leaf_gates(layout, demand, switch, actions)
        for link in self._arrivals(switch):
            yield gate_by_port(layout, demand, switch, link, actions)

    def _arrivals(self, switch: int) -> list[int]:
        """The links by which other switches send packets to this one's entry."""
        shape, own = self.shape, self.layout.outputs[switch]
        links = [link for node, link in shape.rising.items() if link in own and node != switch]
        above = shape.tree.get(switch)
        if above is not None and any(leaf != switch for leaf in shape.gates):
            links.append(above)
        return sorted(links)

    def _leaf_gates(self) -> Rules:
        layout, demand, rules = self.layout, self.demand, Rules()
        table, rank, match, _, _ = gate(layout, demand, demand.match, ())
        for leaf in self.shape.gates:
            actions = self._accepting(leaf, ())
            if demand.by_port:
                rules[leaf] = leaf_gates(layout, demand, leaf, actions)
            else:
                rules[leaf] = (Rule(table, rank, match, actions),)
        return rules

    def _high_gate(self, switch: int) -> Rule:
        layout, demand, arrival = self.layout, self.demand, self.shape.arrival
        if arrival is None:
            return gate(layout, demand, demand.match, self._accepting(switch, (BACK,)))
        came_by = layout.outputs[switch][arrival]
        actions = [BACK if each is came_by else each for each in self._accepting(switch, ())]
        rule = gate_by_port(layout, demand, switch, arrival, actions)
        if not self.shape.meets:
            return rule
        match = rule.match._replace(eth_src=Masked(layout.space | labels.BOUNCED, labels.WHOLE))
        return Rule(layout.table, layout.priority + priority.BOUNCED, match, rule.actions)

    def _accepting(self, switch: int, also: tuple[Output, ...]) -> tuple[Action, ...]:
        """A gate's actions. Its own hosts get the frame as it is."""
        onward, copies = self._outputs(switch)
        if onward:
            return (*self._hosts(switch), self.mark, *onward, *also, *copies)
        return (*self._hosts(switch), *copies)

    def _last_hop(self, leaf: int) -> tuple[tuple[Action, ...], int | None]:
        """Only the leaf's decoder can tell a packet's sender from the other receivers."""
        layout = self.layout
        if not self.shape.meets:
            return (_WIPE, *self._hosts(leaf)), None
        (piece,) = labels.pages(self.receivers[leaf], layout.widths[leaf])
        actions, goto = decoding(layout, leaf, piece >> labels.PAGE_SHIFT)
        self.has_labels = True
        return (labels.write(layout.space | labels.BITMAP | piece), *actions), goto

    def _hosts(self, switch: int) -> list[Action]:
        if switch not in self.receivers:
            return []
        links = self.layout.hosts_of(switch, self.receivers[switch])
        return list(map(self.layout.outputs[switch].__getitem__, links))

    def _outputs(self, switch: int) -> tuple[list[Output], list[Action]]:
        """The outputs to other entries, and the labelled copies."""
        outputs, write = self.layout.outputs[switch], labels.write
        fork, rising = self.shape.forks.get(switch), self.shape.rising
        onward = [outputs[rising[switch]]] if switch in rising else []
        if fork is None:
            return onward, []
        if fork.onward:
            onward[:0] = map(outputs.__getitem__, fork.onward)
        copies: list[Action] = []
        for link, label in fork.labelled:
            copies += write(label), outputs[link]
        for link, relay, below in fork.relays:
            children, output = self.layout.relays[relay], outputs[link]
            for down, label in below.labelled:
                copies += write(children[down] | label), output
        if copies:
            self.has_labels = True
        return onward, copies
