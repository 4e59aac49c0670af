"""Trials can fail: each of these faults is put into the planner, and must be noticed."""

import re

from trials.trial import Trial

from closcast.rules.order import moves
from closcast.rules.plan import replacement, routing, topology
from closcast.rules.plan.record import Cause, NoRoomError, Refusal


def first_fault():
    """What the first of a few trials to fail has to say."""
    try:
        for seed in range(12):
            Trial(seed, "auto").run(6)
    except AssertionError as error:
        return str(error)
    return "none"


def test_a_daemon_that_always_refuses_is_noticed(monkeypatch):
    def refuse(ledger, *rest):
        if ledger.bookings is None:
            return routing.find_holding(ledger, *rest)
        raise NoRoomError(Refusal("does not fit"))

    monkeypatch.setattr(replacement, "find_holding", refuse)
    assert first_fault().startswith("a fresh plan serves")


def test_a_planner_that_always_refuses_is_noticed_though_plan_does_too(monkeypatch):
    def refuse(*_):
        raise NoRoomError(Refusal("does not fit"))

    monkeypatch.setattr(replacement, "find_holding", refuse)
    assert first_fault().startswith("no switch has a budget")


def test_a_planner_that_drops_a_bystander_is_noticed(monkeypatch):
    """A failure darkens groups that it has not touched, and the queue serves them again."""
    fail = topology.fail

    def careless(ledger, links, cause=Cause.FAILURE):
        is_news = not links <= ledger.base.layout.fabric.down
        fail(ledger, links, cause)
        for holding in list(ledger.holdings.values()) if is_news else ():
            if holding.serial and holding not in ledger.stale and holding.groups[0].may_share:
                replacement.darken(ledger, holding, Refusal("was in the way"), cause)

    monkeypatch.setattr(topology, "fail", careless)
    assert first_fault().startswith("loss")


def test_a_planner_that_leaks_packets_is_noticed(monkeypatch):
    demand_of = routing.demand_of

    def generous(layout, draft, *rest):
        demand = demand_of(layout, draft, *rest)
        everyone = {leaf: layout.everyone[leaf] for leaf in demand.receivers}
        return demand if demand.sole is not None else demand._replace(receivers=everyone)

    monkeypatch.setattr(routing, "demand_of", generous)
    assert "stray" in first_fault()


def test_a_planner_that_leaks_entries_is_noticed(monkeypatch):
    hop = moves._hop

    def forgetful(move, start, old, new):
        hop(move, start, old._replace(branches={}) if not new.gates else old, new)

    monkeypatch.setattr(moves, "_hop", forgetful)
    assert re.search("rules are left|overflows", first_fault())
