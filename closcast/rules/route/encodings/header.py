"""`header`: the sender's leaf puts the whole tree in the packet. Programmable switches only.

No other switch holds state for the group. A tree too large for a header gets table entries.
"""

from collections import defaultdict

from closcast.rules.model import header
from closcast.rules.model.route import Route, Traffic
from closcast.rules.model.table import Action, PushHeader
from closcast.rules.route.entries import leaf_gates
from closcast.rules.route.request import Request
from closcast.rules.route.shapes import DemandPart
from closcast.rules.static.layout import Layout
from closcast.trees import Tree, pruned, rerooted

PACKET_BYTES = 1500
"""Header bytes count as this fraction of a crossing."""


def route(request: Request) -> Route:
    return carried(request) or request.on_tree(request.price)


def carried(request: Request) -> Route | None:
    """The route by header, if every switch of the tree can run one and it is not too large."""
    layout, fabric, parts = request.layout, request.layout.fabric, request.parts()
    if not (parts and all(fabric.switches[s].programmable for p in parts for s in p.senders)):
        return None
    rules, shares, links, roots = {}, defaultdict[int, float](float), list[int](), []
    cost = waste = 0.0
    for part in parts:
        whole, root = request.tree(part)
        links += whole.values()
        roots.append(root)
        for leaf in part.senders:
            tree = rerooted(fabric, whole, leaf)
            if len(part.senders) > 1:
                tree = pruned(fabric, tree, part.receivers)
            if (found := _actions(layout, part, leaf, tree)) is None:
                return None
            actions, crossings, extra = found
            rules[leaf] = leaf_gates(layout, request.demand, leaf, actions)
            for node, link in tree.items():
                shares[fabric.arc(link, node) ^ 1] += 1 / len(part.senders)
            if leaf == root:
                cost, waste = max(cost, crossings + extra), max(waste, extra)
    traffic = Traffic.of(dict.fromkeys(shares, 1) if request.demand.reserves else shares)
    return Route("header", rules, tuple(links), cost, waste, tuple(roots), traffic=traffic)


def _actions(
    layout: Layout, part: DemandPart, leaf: int, tree: Tree
) -> tuple[list[Action], int, float] | None:
    """What a sender's leaf does, the crossings that follow, and the header's share of more."""
    fabric = layout.fabric
    outputs = {s: layout.hosts_of(s, part.receivers.get(s, 0)) for s in (leaf, *tree)}
    actions: list[Action] = [layout.outputs[leaf][link] for link in outputs[leaf]]
    local, extra = len(actions), 0.0
    for node, link in tree.items():
        outputs[fabric.peer(node, link)].append(link)
    if tree:
        if (packed := header.pack(fabric, leaf, outputs)) is None:
            return None
        actions.append(PushHeader(packed))
        actions += [layout.outputs[leaf][link] for link in outputs[leaf][local:]]
        extra = header.total_bytes(packed) / PACKET_BYTES
    return actions, 1 + sum(map(len, outputs.values())), extra
