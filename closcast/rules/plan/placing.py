"""Placing one group: on a route of its own if that fits, and otherwise on a fallback."""

from __future__ import annotations

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import dotted
from closcast.rules.model.route import Demand
from closcast.rules.order.sequencer import Care
from closcast.rules.plan.claims import has_understudy, is_flowing, register, unregister
from closcast.rules.plan.fallback import (
    fall_back,
    leave_fallback,
    may_stray,
    merge,
    revise_block,
    strand,
)
from closcast.rules.plan.finding import find, refusal
from closcast.rules.plan.ledger import Key, Ledger


def add(ledger: Ledger, group: Group, demand: Demand | None = None) -> None:
    """Place a new group, given its demand if that is known. One that is refused leaves no trace."""
    shares = ledger.base.shares and may_stray(group)
    mergeable = shares and group.address is None and ledger.sequence is not None
    if mergeable and ledger.base.encoding.merges and merge(ledger, group, open_block=True):
        return
    if group.address is not None:
        register(ledger, group)
    demand = demand or ledger.demand(group)
    route, shortage = find(ledger, demand, None, graft=False)
    if shortage and mergeable and merge(ledger, group, open_block=False):
        return
    if group.address is None:
        assert demand.address is not None
        group = group.at(dotted(demand.address.value))
        register(ledger, group)
    inherited = demand if has_understudy(ledger, group) else None
    if not shortage and ledger.move(None, route, inherited, Care.LOSSLESS):
        ledger.keep(group.name, route)
    elif shares:
        fall_back(ledger, group, None, None, Care.FORCED)
    else:
        unregister(ledger, group)
        raise RefusedError(refusal(ledger, group, shortage))


def revise(ledger: Ledger, key: Key, care: Care, *, graft: bool, strict: bool = False) -> None:
    """Give a group or a block a route for its present members and the present fabric."""
    if not isinstance(key, str):
        revise_block(ledger, key, care, graft=graft, strict=strict)
        return
    group = ledger.groups[key]
    ledger.touched.add(key)
    if may_stray(group) and key in ledger.merged:
        revise_block(ledger, ledger.merged[key], care, graft=graft)
    if may_stray(group) and (key in ledger.merged or key in ledger.shared):
        return
    demand, graft = ledger.demand(group), graft and key not in ledger.refused
    flowing = demand if is_flowing(ledger, key) else None
    old = ledger.release(key)
    route, shortage = find(ledger, demand, old, graft=graft, strict=strict)
    if not shortage and ledger.move(old, route, flowing, care):
        ledger.keep(key, route)
        leave_fallback(ledger, key)
    elif ledger.base.shares and may_stray(group):
        fall_back(ledger, group, old, flowing, care)
    elif care is Care.LOSSLESS:
        raise RefusedError(refusal(ledger, group, shortage))
    else:
        strand(ledger, group, old, refusal(ledger, group, shortage), care)


def remove(ledger: Ledger, name: str) -> None:
    group = ledger.groups[name]
    bequeathed = ledger.demand(group) if has_understudy(ledger, group) else None
    ledger.move(ledger.release(name), None, bequeathed, Care.FORCED)
    leave_fallback(ledger, name)
    unregister(ledger, group)
