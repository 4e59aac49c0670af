"""An empty ledger for some settings, and how the groups of an earlier one can get there."""

from __future__ import annotations

from dataclasses import replace

from closcast.fabric import Fabric
from closcast.rules.options import Options
from closcast.rules.order.catch_up import labels_differ
from closcast.rules.order.transition import Transition
from closcast.rules.plan.ledger import Cause, Ledger
from closcast.rules.route.encodings import find_encoding
from closcast.rules.static.base import UNLIMITED, Base, Memory
from closcast.rules.static.layout import tightest
from closcast.trees import find_algorithm


def as_planned(fabric: Fabric, options: Options) -> Fabric:
    """To ask for headers is to say that the switches are programmable."""
    if options.encoding != "header" or all(switch.programmable for switch in fabric.switches):
        return fabric
    switches = (replace(switch, programmable=True) for switch in fabric.switches)
    return Fabric(switches, fabric.hosts, fabric.links, fabric.shape).with_down(fabric.down)


def new_ledger(fabric: Fabric, options: Options, memory: Memory) -> Ledger:
    encoding, fabric = find_encoding(options.encoding), as_planned(fabric, options)
    base = Base(fabric, options, memory, bitmaps=encoding.bitmaps, own_rules=encoding.static)
    return Ledger(base, encoding, find_algorithm(options.algorithm))


def successor(ledger: Ledger, fabric: Fabric, options: Options) -> tuple[Ledger, Cause | None]:
    """An empty ledger, and the cause to move groups to it by; None if they must start anew."""
    old, fabric, memory = ledger.base, as_planned(fabric, options), ledger.base.memory()
    was = old.layout.fabric
    budgets = {s.name: tightest(s.flow_budget, options.flow_budget) for s in fabric.switches}
    shrinks = any(
        (budgets.get(name) or UNLIMITED) < (budget or UNLIMITED)
        for name, budget in zip(was.names, old.layout.flow_budgets, strict=False)
    )
    free = {"flow_budget": None, "group_budget": None, "algorithm": ""}
    alike = replace(old.layout.options, **free) == replace(options, **free)  # type: ignore[arg-type]
    alike &= was.has_ipv6 == fabric.has_ipv6
    abilities = _abilities(was)
    alike &= all(abilities.get(name, able) == able for name, able in _abilities(fabric).items())
    # A richer style would interrupt the groups, and take entries that they may be using.
    same_tiers = (max(was.tiers, default=0) > 1) == (max(fabric.tiers, default=0) > 1)
    keeps_style = alike and same_tiers and not shrinks and bool(ledger.records)
    memory = replace(memory, way_up=memory.way_up if keeps_style else None, unicast_shares={})
    new = new_ledger(fabric, options, memory)
    if keeps_style and (frugal := _crowded_out(ledger, new.base)):
        new = new_ledger(fabric, options, replace(memory, unicast_shares=frugal))
    if not (alike and _labels_agree(old, new.base)):
        return new, None
    live, alive = (
        {each.link_name(link) for link in range(len(each.links)) if link not in each.down}
        for each in (was, fabric)
    )
    if not live <= alive or not set(was.hosts) <= set(fabric.hosts):
        return new, Cause.FAILURE
    return new, Cause.SQUEEZE if shrinks else Cause.RETURN


def _abilities(fabric: Fabric) -> dict[str, object]:
    return {
        s.name: (s.tables, s.programmable, s.set_field, s.masks, s.in_port) for s in fabric.switches
    }


def _crowded_out(ledger: Ledger, new: Base) -> dict[str, int]:
    """The old share of unicast on each switch that has no room to move to a larger one."""
    index, frugal = new.layout.fabric.index, {}
    room = Transition(ledger.base, new).capacity(with_unicast=True)
    for name, used, share in zip(
        ledger.layout.fabric.names, ledger.room.used, ledger.base.unicast_shares, strict=False
    ):
        switch = index.get(name, len(room))
        if share is not None and switch < len(room) and used > room[switch]:
            frugal[name] = share
    return frugal


def _labels_agree(old: Base, new: Base) -> bool:
    """Whether labels mean the same under both, so that their rules may mix for a while."""
    before, after = old.layout, new.layout
    if (before.style.way_up, before.space) != (after.style.way_up, after.space):
        return False
    rewired = (before.fabric.hosts, before.fabric.links) != (after.fabric.hosts, after.fabric.links)
    if rewired and before.style.labelled and not before.style.bitmaps:
        return False
    for s, switch in enumerate(after.fabric.switches):
        o = before.fabric.index.get(switch.name)
        if o is not None and before.fabric.is_switch(o):
            if (o in before.style.labelled) != (s in after.style.labelled):
                return False
            if old.fixed[o] != new.fixed[s] and labels_differ(after, old.fixed[o], new.fixed[s]):
                return False
    return True
