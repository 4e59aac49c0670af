"""`header`: the sender's leaf puts the whole tree in the packet. Programmable switches only.

No other switch holds state for the group. A tree too large for a header gets table entries.
"""

from closcast.rules.model import header
from closcast.rules.model.route import Route, pruned, rerooted, together
from closcast.rules.model.table import Action, PushHeader
from closcast.rules.route.entries import leaf_gates
from closcast.rules.route.request import Request
from closcast.rules.route.shapes import Part

PACKET_BYTES = 1500
"""Header bytes count as this fraction of a crossing."""


def route(request: Request) -> Route:
    return carried(request) or request.on_tree(request.price)


def carried(request: Request) -> Route | None:
    """The route by header, if every switch of the tree can run one and it is not too large."""
    routes = [_carried(request, part) for part in request.parts()]
    return together(list(filter(None, routes))) if routes and all(routes) else None


def _carried(request: Request, part: Part) -> Route | None:
    layout, fabric = request.layout, request.layout.fabric
    if not all(fabric.switches[leaf].programmable for leaf in part.senders):
        return None
    whole, root = request.tree(part)
    request.choose_address()
    route = Route("header", {}, tuple(whole.values()), 0, roots=(root,))
    for leaf in part.senders:
        tree = rerooted(fabric, whole, leaf)
        if len(part.senders) > 1:
            tree = pruned(fabric, tree, part.receivers)
        outputs = {s: layout.hosts_of(s, part.receivers.get(s, 0)) for s in (leaf, *tree)}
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
        route.rules[leaf] = leaf_gates(layout, request.demand, leaf, actions)
        if leaf == root:
            route.cost, route.waste = 1 + sum(map(len, outputs.values())) + extra, extra
    return route
