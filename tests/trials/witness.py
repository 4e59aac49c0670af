"""A refusal's witness: a fresh plan that does not fit in nine tenths of each budget."""

from dataclasses import replace

from closcast.errors import RefusedError
from closcast.fabric import Fabric
from closcast.rules.plan.planner import Planner


def fresh_plan(planner, groups, down, alone=()):
    """The planner of these groups in nine tenths of each budget and rate, if they fit.

    It has the daemon's static rules, since a smaller budget might make it choose fewer of them.
    """
    fabric = planner.fabric
    budgets = [planner.flow_budget(switch.name) for switch in fabric.switches]
    switches = [
        replace(switch, flow_budget=budget and budget * 9 // 10)
        for switch, budget in zip(fabric.switches, budgets, strict=True)
    ]
    links = [replace(link, rate=link.rate and link.rate * 0.9) for link in fabric.links]
    names = {group.name for group in groups}
    groups = [g if g.apart_from in names else replace(g, apart_from=None) for g in groups]
    smaller = Fabric(switches, fabric.hosts, links, fabric.shape).with_down(down)
    memory = replace(planner.base.memory(), shunned=())
    try:
        fresh = Planner.load(smaller, groups, planner.options, memory=memory, alone=alone)
    except RefusedError:
        return None
    same = (fresh.base.layout.style, fresh.fabric.learned_addresses) == (
        planner.base.layout.style,
        fabric.learned_addresses,
    )
    return fresh if same and not (fresh.refused or fresh.cramped or fresh.together) else None
