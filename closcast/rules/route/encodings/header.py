"""`header`: the sender's leaf puts the whole tree in the packet. Programmable switches only.

No other switch holds state for the group. A tree too large for a header gets table entries.
"""

from closcast.rules.model import header
from closcast.rules.model.route import Route, pruned, rerooted
from closcast.rules.model.table import Action, PushHeader, Rule
from closcast.rules.route.request import Request

PACKET_BYTES = 1500
"""Header bytes count as this fraction of a crossing."""


def route(request: Request) -> Route:
    return carried(request) or request.on_tree(request.price)


def carried(request: Request) -> Route | None:
    """The route by header, if every switch of the tree can run one and it is not too large."""
    layout, demand, fabric = request.layout, request.demand, request.layout.fabric
    if not demand.senders or not all(fabric.switches[s].programmable for s in demand.senders):
        return None
    forest, roots = request.forest()
    request.choose_address()
    rules: dict[int, tuple[Rule, ...]] = {}
    costs = []
    for leaf in demand.senders:
        tree = rerooted(fabric, forest, leaf)
        if len(demand.senders) > 1:
            part = layout.component
            tree = pruned(fabric, tree, (r for r in demand.receivers if part[r] == part[leaf]))
        outputs = {s: layout.hosts_of(s, demand.receivers.get(s, 0)) for s in (leaf, *tree)}
        actions: list[Action] = [layout.outputs[leaf][link] for link in outputs[leaf]]
        local, extra = len(actions), 0.0
        for node, link in tree.items():
            outputs[fabric.peer(node, link)].append(link)
        if tree:
            packed = header.pack(fabric, leaf, outputs)
            if packed is None:
                return None
            actions.append(PushHeader(packed))
            actions += [layout.outputs[leaf][link] for link in outputs[leaf][local:]]
            extra = header.total_bytes(packed) / PACKET_BYTES
        rank = layout.priority + demand.band
        rules[leaf] = (Rule(layout.table, rank, demand.match, tuple(actions)),)
        costs.append((1 + sum(map(len, outputs.values())) + extra, extra))
    cost, waste = costs[0]
    return Route(
        "header", rules, tuple(forest.values()), cost, waste, tuple(roots), at_ingress=True
    )
