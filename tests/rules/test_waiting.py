"""Forwarding fails closed: what has no room waits, reaches nobody, and pushes nobody out."""

from contextlib import suppress
from dataclasses import replace

import pytest
from random_fabrics import least_budget, trunks
from rules.rig import Rig, copy_of

from closcast import Fabric, Group, Options, load_fabric, walk
from closcast.errors import RefusedError
from closcast.rules.plan.planner import Planner

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
ADDRESS = "232.1.1.1"


def fill(rig, receiver, sender):
    groups = [Group(f"{sender}-{n}", (receiver,), (sender,), private=True) for n in range(40)]
    refused = rig.put(*groups).refused
    assert 0 < len(refused) < 40
    return [group.name for group in groups if group.name not in refused]


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix"])
def test_a_group_waits_and_is_served_as_soon_as_there_is_room(encoding):
    rig = Rig(SMALL, encoding=encoding, flow_budget=40)
    fillers = fill(rig, "h2", "h1")
    rig.rest(rig.put(Group("late", ("h2",), ("h1",), ADDRESS, private=True), wait=True))
    assert rig.planner.refused.keys() == {"late"}
    assert "switch leaf1 has a flow budget of 40, which is full" in rig.planner.refused["late"]
    assert rig.heard("h1", ADDRESS) == set()
    rig.rest(rig.remove(fillers[0]))
    assert (rig.heard("h1", ADDRESS), rig.planner.refused) == ({"h2"}, {})


def test_a_refused_request_changes_nothing_and_does_not_wait():
    rig = Rig(SMALL, flow_budget=40)
    fillers = fill(rig, "h2", "h1")
    update = rig.put(Group("late", ("h2",), ("h1",), ADDRESS, private=True))
    assert (update.refused.keys(), update.steps) == ({"late"}, [])
    rig.rest(rig.remove(fillers[0]))
    assert (rig.heard("h1", ADDRESS), rig.planner.at(ADDRESS)) == (set(), [])


@pytest.mark.parametrize("encoding", ["auto", "exact"])
def test_a_source_specific_group_without_room_does_not_fall_to_the_open_one(encoding):
    whole = load_fabric("leafspine:spines=1,leaves=3,hosts=2")
    rig = Rig(whole, encoding=encoding, flow_budget=40)
    specific = Group("one", ("h5",), ("h1",), ADDRESS, source_specific=True)
    rig.put(specific, Group("open", ("h2",), None, ADDRESS, weight=9))
    for budget in range(39, least_budget(whole, rig.planner.options) - 1, -1):
        rig.rest(rig.reconfigure(whole, flow_budget=budget))
        assert rig.heard("h1", ADDRESS) == (set() if "one" in rig.planner.refused else {"h5"})
    assert "one" in rig.planner.refused


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap"])
def test_nor_does_one_that_never_had_room_for_a_gate(encoding):
    rig = Rig(SMALL, encoding=encoding, flow_budget=40)
    rig.put(Group("open", ("h3",), None, ADDRESS), Group("other", ("h4",), ("h5",), "232.1.1.2"))
    fillers, specific = fill(rig, "h2", "h1"), Group("one", ("h5",), ("h1",), ADDRESS)
    specific = replace(specific, source_specific=True)
    assert rig.put(specific).refused.keys() == {"one"}
    assert rig.heard("h1", ADDRESS) == {"h3"}
    beside = replace(specific, name="two", address="232.1.1.2")
    rig.watched = False
    rig.rest(rig.put(specific, beside, wait=True))
    assert rig.heard("h1", ADDRESS) <= {"h5"}
    assert (rig.heard("h1", "other"), rig.heard("h5", "other")) == (set(), {"h4"})
    rig.rest(rig.remove(*fillers))
    rig.check_all_served()


@pytest.mark.parametrize("name", ["one", f"igmp:{ADDRESS} from h1"])
def test_a_source_specific_group_goes_without_loss_to_the_open_one_however_full_the_tables(name):
    rig = Rig(load_fabric("leafspine:spines=1,leaves=3,hosts=2"), encoding="exact", flow_budget=40)
    rig.put(Group("open", ("h3", "h6"), None, ADDRESS))
    rig.put(Group(name, ("h3", "h4"), ("h1",), ADDRESS, source_specific=True))
    fillers = fill(rig, "h3", "h5")
    update = rig.rest(rig._want({name: None}, wait=True))
    assert (update.lossy, rig.heard("h1", ADDRESS)) == (False, {"h3", "h6"})
    assert not rig.rest(rig.remove(*fillers[:3])).lossy
    rig.check_all_served()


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
    rig = Rig(SMALL, encoding="exact", flow_budget=22)
    rig.put(Group("g", ("h3", "h5"), ("h1",), ADDRESS))
    rig.rest(rig.set_down("h5-leaf3"))
    fillers = [Group(f"f{n}", ("h6",), ("h3",), private=True) for n in range(9)]
    fillers += [Group(f"e{n}", ("h6",), ("h1",), private=True) for n in range(9)]
    assert rig.put(*fillers).refused
    rig.rest(rig.set_down())
    assert (rig.heard("h1", ADDRESS), rig.planner.refused) == ({"h3"}, {})
    assert "leaf3" in rig.planner.partial["g"]
    rig.restart()
    rig.rest(rig.remove("f0"))
    assert (rig.heard("h1", ADDRESS), rig.planner.partial) == ({"h3", "h5"}, {})


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix", "header"])
@pytest.mark.parametrize(
    ("senders", "private"), [(("h1",), False), (("h1",), True), (("h1", "h3"), True)]
)
def test_only_its_senders_can_send_to_a_private_or_one_sender_group(encoding, senders, private):
    rig = Rig(SMALL, encoding=encoding)
    rig.put(Group("g", ("h2", "h3", "h5"), senders, ADDRESS, private=private))
    for host in SMALL.host_names:
        expected = {"h2", "h3", "h5"} - {host} if host in senders else set()
        assert rig.heard(host, ADDRESS) == expected


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix", "header"])
@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("tables", [None, 1])
def test_a_one_sender_group_is_not_fooled_by_its_senders_address(encoding, private, tables):
    """A leaf with one table does not check the sources of what it lets climb."""
    switches = [replace(s, tables=tables) if s.name == "leaf1" else s for s in SMALL.switches]
    fabric = Fabric(switches, SMALL.hosts, SMALL.links)
    rig = Rig(fabric, encoding=encoding)
    rig.put(Group("g", ("h3", "h5"), ("h1",), ADDRESS, private=private))
    assert rig.heard("h1", ADDRESS) == {"h3", "h5"}
    for port in ("leaf1", 2), ("leaf2", 2), ("leaf3", 2):
        assert not walk(fabric, rig.installed, "h1", ADDRESS, enter=port).received


@pytest.mark.parametrize("encoding", ["auto", "bitmap"])
def test_a_host_that_leaves_the_fabric_costs_its_neighbours_nothing(encoding):
    whole = load_fabric("leafspine:spines=2,leaves=2,hosts=3")
    rig = Rig(whole, [Group("g", ("h5", "h6"), None, ADDRESS)], encoding=encoding, watched=False)
    installed = copy_of(rig.installed)
    links = [link for link in whole.links if "h4" not in (link.a, link.b)]
    without = Fabric(whole.switches, [h for h in whole.hosts if h.name != "h4"], links)
    for fabric in without, whole:
        for step in rig.rest(rig.reconfigure(fabric)).steps:
            step.apply(installed)
            assert walk(fabric, installed, "h1", ADDRESS).received == {"h5": 1, "h6": 1}
