"""Following a change of hosts, links, budgets, features or options, keeping what still holds."""

from __future__ import annotations

from dataclasses import replace
from math import inf

from closcast.fabric import Fabric
from closcast.rules.model.route import by_name, by_number, find_links, name_link
from closcast.rules.options import Options
from closcast.rules.order.cut import labels_differ
from closcast.rules.order.transition import Transition
from closcast.rules.plan import topology
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, Holding
from closcast.rules.route.encodings import find_encoding
from closcast.rules.route.room import Terms
from closcast.rules.route.tree_route import TreeRoute
from closcast.rules.static.base import UNLIMITED, Base, EarlierChoices
from closcast.rules.static.layout import Bridging, tightest
from closcast.trees import find_algorithm


def new_ledger(fabric: Fabric, options: Options, memory: EarlierChoices) -> Ledger:
    """To ask for headers is to say that the switches are programmable."""
    if options.encoding == "header" and not all(s.programmable for s in fabric.switches):
        switches = (replace(switch, programmable=True) for switch in fabric.switches)
        fabric = Fabric(switches, fabric.hosts, fabric.links, fabric.shape).with_down(fabric.down)
    encoding = find_encoding(options.encoding)
    base = Base(fabric, options, memory, bitmaps=encoding.bitmaps, own_rules=encoding.static)
    return Ledger(base, encoding, find_algorithm(options.algorithm, prune=True))


def are_alike(one: Options, other: Options) -> bool:
    """Whether rules that were made under one mean the same under the other."""
    free = {"flow_budget": None, "group_budget": None, "algorithm": ""}
    return replace(one, **free) == replace(other, **free)  # type: ignore[arg-type]


def successor(ledger: Ledger, fabric: Fabric, options: Options) -> tuple[Ledger, Cause | None]:
    """An empty ledger, and the cause to move groups to it by; None if they must start anew."""
    old, memory, was = ledger.base, ledger.base.memory(), ledger.base.layout.fabric
    budgets = {s.name: tightest(s.flow_budget, options.flow_budget) for s in fabric.switches}
    gains = [
        (budgets.get(name) or UNLIMITED) - (budget or UNLIMITED)
        for name, budget in zip(was.names, old.layout.flow_budgets, strict=False)
    ]
    shrinks, grows = min(gains, default=0) < 0, max(gains, default=0) > 0
    # A richer style would interrupt the groups, and take entries that they may be using.
    same_tiers = (max(was.tiers, default=0) > 1) == (max(fabric.tiers, default=0) > 1)
    alike = are_alike(old.layout.options, options) and was.has_ipv6 == fabric.has_ipv6
    is_in_use = alike and same_tiers and bool(ledger.holdings)
    keeps_style = is_in_use and not shrinks
    memory = replace(memory, way_up=memory.way_up if keeps_style else None, unicast_shares={})
    new = new_ledger(fabric, options, memory)
    if is_in_use and shrinks and _is_richer(new.base, old):
        resolves = memory.resolves and new.base.layout.style.resolves
        kept = replace(memory, way_up=old.layout.style.way_up, resolves=resolves, bridging=None)
        new = new_ledger(fabric, options, kept)
    if keeps_style and (frugal := _crowded_out(ledger, new.base)):
        new = new_ledger(fabric, options, replace(memory, unicast_shares=frugal))
    if keeps_style and grows and (least := old.layout.style.bridging) < max(Bridging):
        richer = new_ledger(fabric, options, replace(new.base.memory(), bridging=None))
        used = dict(zip(was.names, ledger.room.used, strict=False))
        new = Ledger(richer.base.beside(used, least), richer.encoding, richer.algorithm)
    if not (alike and _labels_agree(old, new.base)):
        return new, None
    live, alive = (
        {each.link_name(link) for link in range(len(each.links)) if link not in each.down}
        for each in (was, fabric)
    )
    if not live <= alive or not set(was.hosts) <= set(fabric.hosts):
        return new, Cause.FAILURE
    rates = {fabric.link_name(number): link.rate for number, link in enumerate(fabric.links)}
    reserved = ledger.room.reservations.taken.items()
    slows = any((rates.get(was.link_name(arc >> 1)) or inf) < rate for arc, rate in reserved)
    return new, Cause.SQUEEZE if shrinks or slows else Cause.RETURN


def rewire(ledger: Ledger, new: Ledger, cause: Cause) -> None:
    """Move every group to an empty ledger for another fabric or budget, but the same labels."""
    old, base = ledger.base, new.base
    if old.way_up and base.way_up and old.way_up.planes.format != base.way_up.planes.format:
        topology.rebase(ledger, old := old.without_way_up(), Cause.SQUEEZE)
    topology.revise(ledger, list(ledger.stale))
    base, transition = topology.prepare(ledger, base, ledger.terms, cause, hurry=False)
    new.rebase(base)
    was, now = old.layout.fabric, base.layout.fabric
    same = _is_numbered_alike(was, now)
    new.inherit(ledger)
    for holding in ledger.holdings.values():
        route, avoid = holding.route, holding.avoid
        if not same:
            route, lost = by_number(by_name(route, was), now), _added(was, now)
            avoid = frozenset(find_links(now, [name_link(was, link) for link in avoid])) | lost
        new.take(replace(holding, route=route, avoid=avoid, serial=0))
    new.commit()
    floods = [route if same else by_number(by_name(route, was), now) for route in old.tree.floods]
    outdated = topology.concerned(new, old.layout) if same else list(new.holdings.values())
    outdated += new.crossing(now.down - was.down) if same else []
    outdated += [h for h in new.holdings.values() if _is_moved(old, base, h)]
    for holding in new.holdings.values() if same else ():
        if isinstance(holding.route, TreeRoute) and holding not in outdated:
            holding.route.layout = base.layout.intact
    # A leaf stops decoding a host's bit only once no group names it.
    topology.turn(
        new, transition, list(dict.fromkeys(outdated)), floods, cause, Terms(base.layout, None)
    )
    new.outdate(list(new.incomplete), Cause.RETURN)
    for arc, claimants in new.claimants.items():
        new.outdate(claimants if new.room.reservations.free(arc) < 0 else (), Cause.SQUEEZE)


def _is_richer(new: Base, old: Base) -> bool:
    """Whether it has all of the other's way up and labels, and more."""
    now, then = new.memory(), old.memory()
    gains = int(bool(now.way_up)) - bool(then.way_up)
    keeps_labels = {*now.unlabelled} <= {*then.unlabelled}
    return keeps_labels and gains >= 0 and (gains > 0 or now.unlabelled != then.unlabelled)


def _is_moved(old: Base, new: Base, holding: Holding) -> bool:
    """A source-specific group guards every port of its senders."""
    rewired = old.layout.fabric.links != new.layout.fabric.links
    return not topology.is_led(new, holding) or (holding.groups[0].source_specific and rewired)


def _added(old: Fabric, new: Fabric) -> frozenset[int]:
    known = find_links(new, [name_link(old, link) for link in range(len(old.links))])
    return frozenset(range(len(new.links))).difference(known)


def _is_numbered_alike(old: Fabric, new: Fabric) -> bool:
    """Whether routes can stay as they are. None uses the link of a host that is unplugged."""
    if (old.names, old.hosts, old.tiers) != (new.names, new.hosts, new.tiers):
        return False
    return len(old.links) == len(new.links) and all(
        link in old.down and not old.is_switch(host) and host in new.ends[link]
        for link, host in enumerate(map(max, old.ends))
        if old.links[link] != new.links[link]
    )


def _crowded_out(ledger: Ledger, new: Base) -> dict[str, int]:
    """The old share of unicast on each switch that has no room to move to a larger one."""
    index, room, old = (
        new.layout.fabric.index,
        Transition(ledger.base, new, hurry=False).room,
        ledger.base,
    )
    rows = zip(old.layout.fabric.names, ledger.room.used, old.unicast_shares, strict=False)
    known = (
        (name, used, share) for name, used, share in rows if index.get(name, len(room)) < len(room)
    )
    return {name: share for name, used, share in known if share and used > room[index[name]]}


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
            same = {"flow_budget": None, "group_budget": None, "dpid": 0}
            if replace(switch, **same) != replace(before.fabric.switches[o], **same):  # type: ignore[arg-type]
                return False
            if (o in before.style.labelled) != (s in after.style.labelled):
                return False
            if old.fixed[o] != new.fixed[s] and labels_differ(after, old.fixed[o], new.fixed[s]):
                return False
    return True
