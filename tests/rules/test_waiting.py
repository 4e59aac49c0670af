"""Forwarding fails closed: what has no room waits, reaches nobody, and pushes nobody out."""

from contextlib import suppress
from dataclasses import replace

import pytest
from planner_trial import Trial, least_budget
from random_fabrics import trunks

from closcast import Fabric, Group, Options, load_fabric, walk
from closcast.errors import RefusedError
from closcast.fabric import parse_down
from closcast.rules.plan.planner import Planner

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
ADDRESS = "232.1.1.1"


def heard(planner, sender, address):
    return set(walk(planner.fabric, planner.tables, sender, address).received)


def trial_of(fabric, **options):
    """Every change that it makes is replayed, and held to the invariants."""
    trial = Trial(0, "auto", lambda rng: fabric)
    trial.planner = Planner(fabric, Options(**options))
    trial.installed = {name: table.copy() for name, table in trial.planner.tables.items()}
    return trial


def fill(trial, receiver, sender):
    groups = [Group(f"{sender}-{n}", (receiver,), (sender,), private=True) for n in range(40)]
    trial.change("put_many", groups)
    names = [group.name for group in groups if group.name in trial.planner.groups]
    assert 0 < len(names) < 40
    return names


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix"])
def test_a_group_waits_and_is_served_as_soon_as_there_is_room(encoding):
    trial = trial_of(SMALL, encoding=encoding, flow_budget=40)
    planner, fillers = trial.planner, fill(trial, "h2", "h1")
    trial.change("put_many", [Group("late", ("h2",), ("h1",), ADDRESS, private=True)], wait=True)
    assert "switch leaf1 has a flow budget of 40, and would need 41" in planner.refused["late"]
    assert heard(planner, "h1", ADDRESS) == set()
    trial.change("remove", fillers[0])
    assert (heard(planner, "h1", ADDRESS), planner.refused) == ({"h2"}, {})


@pytest.mark.parametrize("encoding", ["auto", "exact"])
def test_a_source_specific_group_without_room_does_not_fall_to_the_open_one(encoding):
    whole = load_fabric("leafspine:spines=1,leaves=3,hosts=2")
    trial = trial_of(whole, encoding=encoding, flow_budget=40)
    planner = trial.planner
    specific = Group("one", ("h5",), ("h1",), ADDRESS, source_specific=True)
    trial.change("put_many", [specific, Group("open", ("h2",), None, ADDRESS, weight=9)])
    for budget in range(39, 7, -1):
        switches = [replace(s, flow_budget=budget) for s in whole.switches]
        trial.change("reconfigure", Fabric(switches, whole.hosts, whole.links), planner.options)
        assert heard(planner, "h1", ADDRESS) == (set() if "one" in planner.refused else {"h5"})
    assert "one" in planner.refused


def test_a_drain_is_refused_if_a_switch_has_no_room_for_the_routes_around_it():
    fabric = load_fabric("fattree:k=4")
    tightest = Options(flow_budget=least_budget(fabric, Options()))
    outcomes = set()
    for link in trunks(fabric):
        planner = Planner(fabric, tightest)
        with suppress(RefusedError):
            planner.set_down((), [link])
        outcomes.add(bool(planner.fabric.down))
        assert not planner.cramped
    assert False in outcomes


def test_a_host_that_returns_to_a_full_table_waits_and_its_group_goes_on():
    trial = trial_of(SMALL, encoding="exact", flow_budget=22)
    planner, link = trial.planner, parse_down(SMALL, "h5-leaf3")
    trial.change("put", Group("g", ("h3", "h5"), ("h1",), ADDRESS))
    trial._set_down(set(link), set())
    fillers = [Group(f"f{n}", ("h6",), ("h3",), private=True) for n in range(9)]
    fillers += [Group(f"e{n}", ("h6",), ("h1",), private=True) for n in range(9)]
    trial.change("put_many", fillers)
    trial._set_down(set(), set())
    assert (heard(planner, "h1", ADDRESS), planner.refused) == ({"h3"}, {})
    assert "leaf3" in planner.partial["g"]
    trial.restart()
    trial.change("remove", "f0")
    assert (heard(trial.planner, "h1", ADDRESS), trial.planner.partial) == ({"h3", "h5"}, {})


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix", "header"])
@pytest.mark.parametrize(
    ("senders", "private"), [(("h1",), False), (("h1",), True), (("h1", "h3"), True)]
)
def test_only_its_senders_can_send_to_a_private_or_one_sender_group(encoding, senders, private):
    planner = Planner(SMALL, Options(encoding=encoding))
    planner.put(Group("g", ("h2", "h3", "h5"), senders, ADDRESS, private=private))
    for host in SMALL.host_names:
        expected = {"h2", "h3", "h5"} - {host} if host in senders else set()
        assert heard(planner, host, ADDRESS) == expected


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap"])
def test_a_private_group_is_not_fooled_by_its_senders_address(encoding):
    planner = Planner(SMALL, Options(encoding=encoding))
    planner.put(Group("g", ("h3", "h5"), ("h1",), ADDRESS, private=True))
    for port in ("leaf1", 2), ("leaf2", 2), ("leaf3", 2):
        assert not walk(SMALL, planner.tables, "h1", ADDRESS, enter=port).received


@pytest.mark.parametrize("encoding", ["auto", "bitmap"])
def test_a_host_that_leaves_the_fabric_costs_its_neighbours_nothing(encoding):
    whole = load_fabric("leafspine:spines=2,leaves=2,hosts=3")
    planner = Planner(whole, Options(encoding=encoding))
    planner.put(Group("g", ("h5", "h6"), None, ADDRESS))
    installed = {name: table.copy() for name, table in planner.tables.items()}
    links = [link for link in whole.links if "h4" not in (link.a, link.b)]
    without = Fabric(whole.switches, [h for h in whole.hosts if h.name != "h4"], links)
    for fabric in without, whole:
        for step in planner.reconfigure(fabric, planner.options).steps:
            step.apply(installed)
            assert walk(fabric, installed, "h1", ADDRESS).received == {"h5": 1, "h6": 1}
