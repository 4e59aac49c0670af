"""A short cut to the commonest route: one sender, whose tree climbs once and fans out.

It gives exactly what `Request.on_tree` would, several times sooner. With the tree's shape known,
each spine need only weigh its price against the copies that relaying would waste. The *trunk*, from
the sender's leaf by its *home* spine to the summit, also has the way up to consider.
"""

from collections import defaultdict
from math import inf

from closcast.rules.model import labels, priority
from closcast.rules.model.route import Route
from closcast.rules.model.table import Action, Output, Rule
from closcast.rules.route.entries import BACK, MARK, labelled_copies
from closcast.rules.route.fringe import Fan, Fans, Price
from closcast.rules.route.request import Request
from closcast.rules.static.layout import NO_SPINE


def fan_out(request: Request, price: Price) -> Route | None:
    """None for a demand or a tree of any other kind. No price may be below 0."""
    layout, demand = request.layout, request.demand
    if request.previous or not demand.climbs or len(demand.senders) != 1:
        return None
    (tree, _), (trunk,), spine_of = request.forest(), request.ascents(), layout.spine_of
    if len(trunk) not in (2, 3) or spine_of[tree[trunk[1]]] == NO_SPINE:
        return None
    receivers, kind = demand.receivers, layout.space | labels.BITMAP
    fans: Fans = defaultdict(list)
    spines = {}
    for node, link in tree.items():
        if node in receivers:
            fans[spine_of[link]].append((link, kind | receivers[node]))
        elif node not in trunk:
            spines[node] = link
    if fans.keys() - {trunk[1]} != spines.keys() or bool(spines) != (len(trunk) == 3):
        return None
    if not all(map(layout.outputs[trunk[-1]].__contains__, spines.values())):
        return None
    request.choose_address()
    return _Fanout(request, trunk, fans, spines, price).route()


class _Fanout:
    def __init__(
        self,
        request: Request,
        trunk: list[int],
        fans: Fans,
        spines: dict[int, int],
        price: Price,
    ) -> None:
        """`spines` are those off the trunk, each with its link to the summit."""
        self.layout, self.demand, (self.tree, _) = request.layout, request.demand, request.forest()
        self.trunk, self.fans, self.spines, self.price = trunk, fans, spines, price
        self.rank, self.match = self.layout.priority + self.demand.band, self.demand.match
        self.rules: dict[int, tuple[Rule, ...]] = {}
        self.waste = 0

    def route(self) -> Route | None:
        tree, receivers, trunk = self.tree, self.demand.receivers, self.trunk
        climbed = self._trunk()
        if climbed is None:
            return None
        links = (
            *map(tree.__getitem__, trunk[:0:-1]),
            *self.spines.values(),
            *[link for fan in self.fans.values() for link, _ in fan],
        )
        cost = 1 + sum(map(int.bit_count, receivers.values())) + len(links) + self.waste
        root = trunk[-1] if trunk[-1] in self.rules else trunk[0]
        route = Route("bitmap", self.rules, links, cost, self.waste, (root,))
        if climbed:
            route.climbers = {trunk[height]: len(trunk) - 1 - height for height in range(climbed)}
            heard = trunk[0] in receivers
            route.hairpins = frozenset(s for s in route.climbers if heard or s in self.fans)
        return route

    def _trunk(self) -> int | None:
        """Write the rules. Says how many switches the packet climbs through before any has one."""
        layout, (leaf, home, *core) = self.layout, self.trunk
        uplink, own = self.tree[home], self.demand.receivers.get(leaf, 0)
        fan = self.fans.get(home, [])
        returning = [(uplink, layout.space | labels.BITMAP | own)] if own else []
        leaf_price, leaf_waste = self.price(leaf), self._climb(leaf, home, len(returning))
        home_price = self.price(home)
        at_home = min(leaf_price, leaf_waste) + home_price
        if core:
            if at_home >= leaf_waste + self._climb(home, core[0], len(fan) + len(returning)):
                self.waste += len(returning)
                return 2 if self._core(core[0], False, fan + returning) else None
        elif home_price > leaf_price and len(fan) - 1 + leaf_price < at_home:
            return 0 if self._from_leaf(fan) else None
        outputs = layout.outputs[home]
        onward = [outputs[self.tree[core[0]]]] if core else []
        if at_leaf := leaf_price < leaf_waste:
            self._enter(leaf, [*self._local(), MARK, layout.outputs[leaf][uplink]])
            onward, returning = [outputs[uplink]] * len(returning) + onward, []
        self._fork(
            home, onward, labelled_copies(fan, outputs), uplink, [bits for _, bits in returning]
        )
        if core and not self._core(core[0], bool(own or fan), []):
            return None
        return 0 if at_leaf else 1

    def _from_leaf(self, fan: Fan) -> bool:
        """The leaf writes the labels, and its spine relays them. False if they are too many."""
        layout, (leaf, home) = self.layout, self.trunk
        outputs, uplink = layout.outputs[leaf], self.tree[home]
        relayed = [(uplink, layout.relays[home][down] | label) for down, label in fan]
        self._enter(leaf, [*self._local(), *labelled_copies(relayed, outputs)])
        self.waste += len(fan) - 1
        return len(fan) + len(layout.host_links[leaf]) < 2 * len(outputs)

    def _local(self) -> list[Output]:
        """To the receivers on the sender's own leaf."""
        leaf = self.trunk[0]
        links = self.layout.hosts_of(leaf, self.demand.receivers.get(leaf, 0))
        return [self.layout.outputs[leaf][link] for link in links]

    def _core(self, core: int, to_home: bool, returning: Fan) -> bool:
        """Write the rules of the core and the other spines. False if it has too many outputs."""
        layout, price, write = self.layout, self.price, labels.write
        outputs, onward, relayed = layout.outputs[core], list[Output](), list[Action]()
        for spine, link in reversed(self.spines.items()):
            fan = self.fans[spine]
            if len(fan) > 1 and price(spine) < len(fan) - 1:
                onward.append(outputs[link])
                self._enter(spine, labelled_copies(fan, layout.outputs[spine]))
                continue
            self.waste += len(fan) - 1
            for down, label in fan:
                relayed += write(layout.relays[spine][down] | label), outputs[link]
        home, uplink = self.trunk[1], self.tree[core]
        if len(onward) + len(relayed) // 2 + max(len(returning), 1) >= 2 * len(outputs):
            return False
        back = [layout.relays[home][down] | label for down, label in returning]
        self._fork(core, onward + [outputs[uplink]] * to_home, relayed, uplink, back)
        return True

    def _climb(self, switch: int, parent: int, copies: int) -> float:
        """The crossings wasted if a switch has no entry, so that these copies come back to it."""
        assert self.demand.address is not None
        steered = self.layout.way_up(switch, self.demand.address.value) == self.tree[parent]
        return copies if steered else inf

    def _fork(
        self, switch: int, onward: list[Output], copies: list[Action], link: int, back: list[int]
    ) -> None:
        """An entry on the trunk. Packets come in by `link`, and labels in `back` return by it."""
        actions = [MARK, *onward, *copies] if onward else copies
        if not back:
            self._enter(switch, actions)
            return
        for label in back:
            actions += labels.write(label), BACK
        self.waste += len(back)
        match = self.match._replace(in_port=self.layout.outputs[switch][link].port)
        rule = Rule(self.layout.table, self.rank + priority.BY_PORT, match, tuple(actions))
        self.rules[switch] = (rule,)

    def _enter(self, switch: int, actions: list[Action]) -> None:
        self.rules[switch] = (Rule(self.layout.table, self.rank, self.match, tuple(actions)),)
