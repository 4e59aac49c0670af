"""The audit finds each kind of wrong rule, and measures traffic as it is defined."""

from dataclasses import replace

import pytest

from closcast.errors import InputError
from closcast.fabric import Fabric, Group, load_fabric, parse_down
from closcast.rules import (
    IN_PORT,
    IPV4,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Options,
    Output,
    Rule,
    RuleTable,
    SetDestination,
    SetSourceMac,
    ToGroup,
)
from closcast.rules.check.audit import audit
from closcast.rules.check.limits import table_faults

# On a leaf, ports 1 and 2 lead to hosts and 3 and 4 to spines. On a spine, port n leads to leaf n.
FABRIC = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
GROUP = Group("g", ("h2", "h3", "h4"), ("h1",), "239.0.0.1")
OPTIONS = Options(multicast_only=True)
RIGHT = {"leaf1": [2, 3], "spine1": [2], "leaf2": [1, 2]}


def rule(actions, address=0xEF000001):
    actions = tuple(Output(a) if isinstance(a, int) else a for a in actions)
    return Rule(0, 1000, Match(eth_type=IPV4, ip_dst=Masked(address, 2**32 - 1)), actions)


def tables(**changes):
    result = {switch.name: RuleTable() for switch in FABRIC.switches}
    for switch, actions in (RIGHT | changes).items():
        result[switch].put(rule(actions))
    return result


def test_right_rules_pass_and_cost_the_best_tree():
    result = audit(FABRIC, tables(), [GROUP], OPTIONS)
    assert (result.ok, result.packets, result.sampled) == (True, 1, False)
    assert (result.traffic_ratio, result.unicast_ratio) == (1, pytest.approx((2 + 4 + 4) / 6))


@pytest.mark.parametrize(
    ("changes", "count", "fault"),
    [
        ({"leaf2": [1]}, "missed", "h4 does not receive it"),
        ({"leaf2": [1, SetDestination(0xEF000002), 2]}, "missed", "h4 does not receive it"),
        ({"leaf2": [1, 2, 2]}, "duplicates", "h4 receives it 2 times"),
        ({"leaf1": [IN_PORT, 2, 3]}, "own_copies", "the sender gets it back"),
        ({"leaf2": [1, 2, 4], "spine2": [1]}, "loops", "it loops through spine1:1"),
    ],
)
def test_a_wrong_rule_is_counted_and_named(changes, count, fault):
    result = audit(FABRIC, tables(**changes), [GROUP], OPTIONS)
    assert getattr(result, count) == 1
    assert f"group g, from h1: {fault}" in result.faults


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("overflow", ["refuse", "merge"])
def test_a_stray_is_a_fault_unless_the_group_may_be_merged(private, overflow):
    wide, options = tables(spine1=[2, 3], leaf3=[1, 2]), replace(OPTIONS, overflow=overflow)
    result = audit(FABRIC, wide, [replace(GROUP, private=private)], options)
    allowed = overflow == "merge" and not private
    assert (result.strays, result.traffic_ratio, result.ok) == (2, 9 / 6, allowed)


def test_a_refused_group_must_reach_nobody():
    assert "strays" in audit(FABRIC, tables(), [], OPTIONS, refused=[GROUP]).faults[0]


def test_a_group_counts_by_its_weight_however_many_send():
    rules = tables()
    rules["leaf3"].put(rule([1, 2, 3], address=0xEF000002))
    pair = Group("pair", ("h5", "h6"), ("h5", "h6"), "239.0.0.2", weight=10)
    result = audit(FABRIC, rules, [GROUP, pair], OPTIONS)
    assert result.traffic_ratio == pytest.approx((6 + 10 * 3) / (6 + 10 * 2))


def test_a_receiver_that_is_cut_off_is_not_missed():
    fabric = FABRIC.with_down(parse_down(FABRIC, "leaf2-spine1,leaf2-spine2"))
    result = audit(fabric, tables(), [GROUP], OPTIONS)
    assert (result.ok, result.missed, result.unreachable) == (True, 0, 2)


def test_a_source_specific_group_wins_for_its_sender():
    open_group = Group("open", ("h5",), ("h1", "h6"), GROUP.address)
    rules = tables(leaf3=[1])
    result = audit(FABRIC, rules, [replace(GROUP, source_specific=True), open_group], OPTIONS)
    assert (result.ok, result.packets) == (True, 2)


def test_a_sample_is_bounded_seeded_and_stated():
    groups = [replace(GROUP, name=f"g{n}", senders=None) for n in range(9)]
    first, again = (audit(FABRIC, tables(), groups, OPTIONS, sample=20, seed=3) for _ in range(2))
    assert (first, first.packets, first.sampled) == (again, 18, True)


def test_a_group_needs_its_address():
    with pytest.raises(InputError, match="'g' has no address"):
        audit(FABRIC, tables(), [replace(GROUP, address=None)])


@pytest.mark.parametrize(
    ("entry", "features", "fault"),
    [
        (rule([1], address=2), {"flow_budget": 1}, "2 flow entries overflow a budget of 1"),
        (GroupEntry(1, ((Output(1),),)), {"group_budget": 0}, "1 group entries overflow"),
        (rule([1] * 9), {}, "more outputs than twice the ports"),
        (GroupEntry(1, ((Output(1),),) * 9), {}, "more outputs than twice the ports"),
        (GroupEntry(1, ((Output(1), Output(2)),)), {}, "not exactly one output"),
        (GroupEntry(0, ((Output(1),),)), {}, "below the first id"),
        (rule([1])._replace(table=1), {"tables": 1}, "in table 1"),
        (rule([1])._replace(goto=1), {"tables": 1}, "cannot go to table 1"),
        (rule([1])._replace(priority=1100), {}, "priority 1100"),
        (rule([SetSourceMac(2), 1]), {"set_field": False}, "sets a field"),
        (rule([DecodeBitmap((1,), 2)]), {}, "programmable"),
        (rule([ToGroup(4)]), {}, "group entry 4, which is not there"),
        (rule([7]), {}, "port 7"),
        (Rule(0, 1000, Match(ip_proto=2)), {}, "but no IP type"),
        (Rule(0, 1000, Match(eth_src=Masked(3, 1))), {}, "outside its mask"),
    ],
)
def test_what_a_switch_would_refuse_is_a_fault(entry, features, fault):
    switches = [replace(switch, **features) for switch in FABRIC.switches]
    rules = tables()
    rules["leaf1"].put(entry)
    (found,) = table_faults(Fabric(switches, FABRIC.hosts, FABRIC.links), rules, OPTIONS)
    assert found.startswith("leaf1: ")
    assert fault in found
