"""Plug in an encoding of your own, and compare it with closcast's under a tight budget.

    python examples/own_encoding.py

The commands take it too: --encoding examples/own_encoding.py:sending_leaves
"""

import closcast
from closcast.fabric.workload import tenant_groups


def sending_leaves(request: closcast.Request) -> closcast.Route:
    """A leaf holds an entry only for the groups that its own hosts send to.

    `on_tree` puts an entry on each switch where that saves more link crossings than its price.
    The other switches make do with labels.
    """
    tiers, senders, usual = request.layout.fabric.tiers, request.demand.senders, request.price

    def price(switch: int) -> float:
        only_receives = tiers[switch] == 1 and switch not in senders
        return usual(switch) + (1000 if only_receives else 0)

    return request.on_tree(price)


if __name__ == "__main__":
    fabric = closcast.load_fabric("leafspine:spines=8,leaves=8,hosts=2")
    groups = list(tenant_groups(fabric, 200, "scattered"))
    print(f"{'encoding':15} refused  traffic ratio")
    for encoding in sending_leaves, "exact", "bitmap", "auto":
        plan = closcast.plan(fabric, groups, encoding=encoding, flow_budget=55)
        audit = plan.audit()
        assert audit.ok, audit.faults
        name = getattr(encoding, "__name__", encoding)
        print(f"{name:15} {len(plan.refused):7} {audit.traffic_ratio:14.3f}")
