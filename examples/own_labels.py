"""An encoding with a label format of its own, for a leaf-spine with few hosts on each leaf.

    python examples/own_labels.py

The sender's leaf sends one copy towards each receiving leaf, and writes its label:

    leaf (16 bits) | hosts (8 bits, one for each)

Static rules do the rest. A spine reads the leaf, and a leaf reads the hosts.
"""

from collections.abc import Iterator

import closcast
from closcast.fabric.workload import tenant_groups
from closcast.rules.model import labels, priority
from closcast.rules.model.table import ANY_MULTICAST, Masked
from closcast.rules.route.encodings import exact
from closcast.rules.route.entries import leaf_gates
from closcast.rules.static.layout import Layout

HOSTS, LEAF = 0xFF, 0xFFFF << 8


def label(layout: Layout, leaf: int = 0, hosts: int = 0) -> int:
    """In the space that leaves guard, so that no host can forge one."""
    return layout.space | labels.PREFIX | leaf << 8 | hosts


def static_rules(layout: Layout, switch: int) -> Iterator[closcast.Rule]:
    def rule(value: int, field: int, *actions: object) -> closcast.Rule:
        match = ANY_MULTICAST._replace(eth_src=Masked(value, labels.KIND_MASK | field))
        return closcast.Rule(layout.table, layout.priority + priority.LABEL, match, actions)

    outputs = layout.outputs[switch]
    if layout.fabric.tiers[switch] == 1:
        for hosts in range(1, 1 << len(layout.host_links[switch])):
            deliveries = (outputs[link] for link in layout.hosts_of(switch, hosts))
            yield rule(label(layout, hosts=hosts), HOSTS, labels.write(labels.PLAIN), *deliveries)
    else:
        for leaf, link in layout.fabric.intact.adjacent[switch]:
            yield rule(label(layout, leaf), LEAF, outputs[link])


def route(request: closcast.Request) -> closcast.Route:
    layout, demand, address = request.layout, request.demand, request.choose_address()
    if demand.sole is None or not demand.senders or layout.fabric.down:
        return exact.route(request)  # This format knows one sender, and no way round a failure.
    (home,), others = demand.senders, dict(demand.receivers)
    spine, uplink = layout.uplinks[home][address % len(layout.uplinks[home])]
    outputs, downlinks = layout.outputs[home], dict(layout.fabric.adjacent[spine])
    actions = [outputs[link] for link in layout.hosts_of(home, others.pop(home, 0))]
    for leaf, hosts in others.items():
        actions += [labels.write(label(layout, leaf, hosts)), outputs[uplink]]
    links = (uplink, *(downlinks[leaf] for leaf in others)) if others else ()
    crossings = 1 + 2 * len(others) + sum(hosts.bit_count() for hosts in demand.receivers.values())
    rules = {home: leaf_gates(layout, demand, home, actions)}
    return closcast.Route("leaf-copies", rules, links, crossings)


leaf_copies = closcast.Encoding(route, bitmaps=False, static=static_rules)

if __name__ == "__main__":
    fabric = closcast.load_fabric("leafspine:spines=2,leaves=8,hosts=3")
    groups = list(tenant_groups(fabric, 200, "scattered"))
    print(f"{'encoding':12} refused  traffic ratio")
    for encoding in f"{__file__}:leaf_copies", "exact", "prefix":
        plan = closcast.plan(fabric, groups, encoding=encoding, flow_budget=80)
        audit = plan.audit()
        assert audit.ok, audit.faults
        print(f"{encoding.split(':')[-1]:12} {len(plan.refused):7} {audit.traffic_ratio:14.3f}")
