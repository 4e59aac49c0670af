"""The audit finds a link that is promised too much, and a pair that meets."""

from dataclasses import replace

import pytest

from closcast.fabric import Fabric, Group, load_fabric
from closcast.rules import IPV4, Masked, Match, Options, Output, Rule, RuleTable
from closcast.rules.check import audit as auditing
from closcast.rules.check.audit import audit

# On a leaf, ports 1 and 2 lead to hosts and 3 and 4 to spines. On a spine, port n leads to leaf n.
FABRIC = load_fabric("leafspine:spines=2,leaves=4,hosts=2,rate=10Gbit")
OPTIONS = Options(multicast_only=True)
A = Group("a", ("h3",), ("h1",), "239.0.0.1", rate=6e9)
B = Group("b", ("h4",), ("h2",), "239.0.0.2", rate=6e9)
A_BY_SPINE1 = {"leaf1": [3], "spine1": [2], "leaf2": [1]}
B_BY_SPINE1 = {"leaf1": [3], "spine1": [2], "leaf2": [2]}
B_BY_SPINE2 = {"leaf1": [4], "spine2": [2], "leaf2": [2]}


def faults(groups, *trees, fabric=FABRIC, **settings):
    tables = {switch.name: RuleTable() for switch in fabric.switches}
    for address, tree in enumerate(trees, 0xEF000001):
        match = Match(eth_type=IPV4, ip_dst=Masked(address, 2**32 - 1))
        for switch, ports in tree.items():
            tables[switch].put(Rule(0, 1000, match, tuple(map(Output, ports))))
    return audit(fabric, tables, groups, OPTIONS, **settings).faults


def over(rate, sender, receiver):
    said = f"groups with a rate may send {rate} from {sender} to {receiver}"
    return f"{said}, and that link carries 10Gbit"


def test_rates_add_up_on_each_link():
    assert faults([A, B], A_BY_SPINE1, B_BY_SPINE2) == []
    assert faults([A, replace(B, rate=4e9)], A_BY_SPINE1, B_BY_SPINE1) == []
    assert faults([A, replace(B, rate=None, weight=1e9)], A_BY_SPINE1, B_BY_SPINE1) == []
    expected = [over("12Gbit", "leaf1", "spine1"), over("12Gbit", "spine1", "leaf2")]
    assert faults([A, B], A_BY_SPINE1, B_BY_SPINE1) == expected


def test_the_two_directions_of_a_link_are_counted_apart():
    back = replace(B, senders=("h3",), receivers=("h1",))
    assert faults([A, back], A_BY_SPINE1, {"leaf2": [3], "spine1": [1], "leaf1": [1]}) == []


def test_hosts_links_count_too():
    same = replace(B, senders=A.senders, receivers=A.receivers)
    found = faults([A, same], A_BY_SPINE1, B_BY_SPINE2 | {"leaf2": [1]})
    assert found == [over("12Gbit", "h1", "leaf1"), over("12Gbit", "leaf2", "h3")]


def test_a_group_counts_once_for_all_senders_but_once_for_each_copy():
    assert faults([replace(A, senders=("h1", "h2"))], A_BY_SPINE1) == []
    assert over("12Gbit", "leaf1", "spine1") in faults([A], A_BY_SPINE1 | {"leaf1": [3, 3]})


def test_a_link_without_a_rate_never_fills():
    fabric = Fabric(FABRIC.switches, FABRIC.hosts, [replace(x, rate=None) for x in FABRIC.links])
    assert faults([A, B], A_BY_SPINE1, B_BY_SPINE1, fabric=fabric) == []


@pytest.mark.parametrize("named_by", ["a", "b"])
def test_a_pair_may_meet_only_if_the_plan_says_so(named_by):
    pair = [replace(g, rate=None) for g in (A, B)]
    pair[named_by == "b"] = replace(pair[named_by == "b"], apart_from="ab"[named_by == "a"])
    met = ["groups a and b must keep apart, but share spine1"]
    assert faults(pair, A_BY_SPINE1, B_BY_SPINE2) == []
    assert faults(pair, A_BY_SPINE1, B_BY_SPINE1) == met
    assert faults(pair, A_BY_SPINE1, B_BY_SPINE1, together={"a"}) == met
    assert faults(pair, A_BY_SPINE1, B_BY_SPINE1, together={"a", "b"}) == []


def test_a_pair_meets_at_a_spine_though_it_shares_no_link():
    far = Group("b", ("h7",), ("h5",), B.address, apart_from="a")
    found = faults([A, far], A_BY_SPINE1, {"leaf3": [3], "spine1": [4], "leaf4": [1]})
    assert found == ["groups a and b must keep apart, but share spine1"]


def test_a_pair_meets_on_a_link_between_leaves_whichever_way_it_goes():
    fabric = load_fabric("mesh:rows=1,cols=2")
    (left, right), (west, east) = fabric.switches, fabric.hosts

    def towards(switch, node):
        near = fabric.index[switch.name]
        return [fabric.port(near, dict(fabric.adjacent[near])[fabric.index[node.name]])]

    there = {left.name: towards(left, right), right.name: towards(right, east)}
    back = {right.name: towards(right, left), left.name: towards(left, west)}
    a = Group("a", (east.name,), (west.name,), A.address)
    b = Group("b", (west.name,), (east.name,), B.address, apart_from="a")
    (fault,) = faults([a, b], there, back, fabric=fabric)
    assert f"share {left.name}:" in fault


@pytest.mark.parametrize("seed", range(3))
def test_groups_with_promises_are_not_lost_in_a_sample_of_others(monkeypatch, seed):
    monkeypatch.setattr(auditing, "_DELIVERIES", 1)
    others = [Group(f"g{n}", (), ("h8",), f"239.1.{n >> 8}.{n & 255}") for n in range(2000)]
    groups = [A, replace(B, apart_from="a"), *others]
    found = faults(groups, A_BY_SPINE1, B_BY_SPINE1, seed=seed)
    assert (len(found), found[0]) == (3, over("12Gbit", "leaf1", "spine1"))
