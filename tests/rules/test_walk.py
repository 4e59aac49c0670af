"""The packet walk gives rules OpenFlow 1.3's meaning."""

import random
from dataclasses import replace

import pytest

from closcast.errors import InputError
from closcast.fabric.model import Fabric, Host, Link, Switch
from closcast.rules.check.classifier import Classifier, Packet
from closcast.rules.model.header import pack
from closcast.rules.model.table import (
    CONTROLLER,
    IGMP,
    IN_PORT,
    IPV4,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Output,
    PushHeader,
    Rule,
    RuleTable,
    SetDestination,
    SetSourceMac,
    ToGroup,
)
from closcast.rules.walk import Walker, walk

GROUP = 0xEF010001
# A triangle of switches. h1 and h2 are on a, h3 is on b, and h4 is on both b and c.
FABRIC = Fabric(
    [Switch(name, dpid) for dpid, name in enumerate("abc", 1)],
    [Host(f"h{i}", f"10.0.0.{i}", f"02:00:00:00:00:0{i}") for i in range(1, 5)],
    [
        Link("h1", 0, "a", 1),
        Link("h2", 0, "a", 2),
        Link("h3", 0, "b", 1),
        Link("h4", 1, "c", 1),
        Link("h4", 0, "b", 2),
        Link("a", 3, "b", 3, cost=5),
        Link("b", 4, "c", 3),
        Link("c", 4, "a", 4),
    ],
)


def rule(*actions, table=0, priority=1, goto=None, **match):
    actions = tuple(Output(a) if isinstance(a, int) else a for a in actions)
    return Rule(table, priority, Match(**match), actions, goto)


def tables(**entries):
    result = {name: RuleTable() for name in "abc"}
    for name, some in entries.items():
        for entry in some:
            result[name].put(entry)
    return result


def test_copies_bytes_cost_and_hops():
    result = walk(FABRIC, tables(a=[rule(1, 2, 3)], b=[rule(1)]), "h1", "239.1.0.1", size=100)
    assert result.received == {"h2": 1, "h3": 1}
    assert result.link_bytes == {("h1", 0): 100, ("a", 2): 100, ("a", 3): 100, ("b", 1): 100}
    assert (result.crossings, result.cost) == (4, 8)
    assert [(h.switch, h.in_port, h.depth) for h in result.hops] == [("a", 1, 0), ("b", 3, 1)]


def test_only_in_port_sends_a_copy_back():
    assert walk(FABRIC, tables(a=[rule(1, IN_PORT)]), "h1", GROUP).received == {"h1": 1}


def test_two_paths_are_a_duplicate_and_no_loop():
    result = walk(FABRIC, tables(a=[rule(3, 4)], b=[rule(1)], c=[rule(3)]), "h1", GROUP)
    assert (result.received, result.loops) == ({"h3": 2}, [])


def test_a_storm_is_a_loop_and_ends():
    flood = [rule(3, 4, IN_PORT)]
    assert walk(FABRIC, tables(a=flood, b=flood, c=flood), "h1", GROUP).loops


def test_coming_back_under_another_label_is_no_loop():
    label = rule(SetSourceMac(6), IN_PORT, priority=2, in_port=3)
    rules = tables(a=[rule(3), label], b=[rule(IN_PORT), rule(1, priority=2, eth_src=Masked(6, 7))])
    result = walk(FABRIC, rules, "h1", GROUP)
    assert (result.received, result.loops, result.copies["a", 3]) == ({"h3": 1}, [], 2)


def test_rewrites_apply_in_order_reach_later_tables_and_stay_in_their_bucket():
    entry = GroupEntry(7, ((SetDestination(GROUP + 1), Output(2)), (Output(2),)))
    first = rule(2, SetSourceMac(8), ToGroup(7), goto=2)
    rules = tables(a=[entry, first, rule(2, table=2, eth_src=Masked(8, 8))])
    copies = walk(FABRIC, rules, "h1", GROUP).delivered["h2"]
    assert [(p.eth_src, p.ip_dst - GROUP) for p in copies] == [
        (0x020000000001, 0),
        (8, 1),
        (8, 0),
        (8, 0),
    ]


def test_a_bitmap_leaves_out_the_sender():
    rules = tables(
        a=[rule(SetSourceMac(0b11), 3, in_port=1), rule(DecodeBitmap((1, 2), 4), in_port=3)],
        b=[rule(IN_PORT)],
    )
    result = walk(FABRIC, rules, "h1", GROUP)
    assert {host: p.eth_src for host, (p,) in result.delivered.items()} == {"h2": 4}


def test_a_header_needs_no_rules_and_counts_on_links():
    switches = [replace(switch, programmable=True) for switch in FABRIC.switches]
    fabric = Fabric(switches, FABRIC.hosts, FABRIC.links)
    header = pack(fabric, 0, {0: [7], 2: [6], 1: [2]})
    result = walk(fabric, tables(a=[rule(2, PushHeader(header), 4)]), "h1", GROUP, size=100)
    assert result.received == {"h2": 1, "h3": 1}
    assert result.link_bytes == {
        ("h1", 0): 100,
        ("a", 2): 100,
        ("a", 4): 107,
        ("c", 3): 104,
        ("b", 1): 100,
    }


def test_a_link_that_is_down_drops():
    result = walk(FABRIC.with_down([5]), tables(a=[rule(3, 9)], b=[rule(1)]), "h1", GROUP)
    assert (result.received, result.lost, result.crossings) == ({}, [("a", 3), ("a", 9)], 1)


def test_a_host_sends_on_its_first_live_link():
    assert walk(FABRIC, tables(), "h4", GROUP).hops[0].switch == "b"
    assert walk(FABRIC.with_down([4]), tables(), "h4", GROUP).hops[0].switch == "c"
    assert walk(FABRIC.with_down([3, 4]), tables(), "h4", GROUP).hops == []
    assert walk(FABRIC, tables(), "h4", GROUP, enter=("c", 1)).copies == {("h4", 1): 1}


def test_a_trap_punts_and_a_miss_is_named():
    rules = tables(a=[rule(CONTROLLER, eth_type=IPV4, ip_proto=IGMP)])
    assert walk(FABRIC, rules, "h2", GROUP, ip_proto=IGMP).punts == [("a", 2)]
    assert walk(FABRIC, rules, "h2", GROUP).hops[0].missed == 0


@pytest.mark.parametrize(
    ("entries", "error"),
    [
        ([rule(2, in_port=1), rule(2, eth_type=IPV4)], "overlap"),
        ([rule(2), rule(2, ip_dst=Masked(0, 0))], "overlap"),
        ([rule(ToGroup(1))], "not there"),
        ([rule(ToGroup(1)), GroupEntry(1, ((ToGroup(1),),))], "hands on"),
        ([rule(goto=0)], "goes back"),
    ],
)
def test_rules_without_a_meaning_are_errors(entries, error):
    (message,) = walk(FABRIC, tables(a=entries), "h1", GROUP).errors
    assert message.startswith("a: ")
    assert error in message


def test_a_walker_sees_every_change():
    rules = tables(a=[rule(2)], b=[rule(1)])
    walker = Walker(FABRIC, rules)
    assert walker.walk("h1", GROUP).received == {"h2": 1}
    rules["a"].put(rule(3))
    assert walker.walk("h1", GROUP).received == {"h3": 1}
    rules["b"] = RuleTable()
    assert walker.walk("h1", GROUP).received == {}


@pytest.mark.parametrize(
    ("sender", "address", "enter"),
    [("a", GROUP, None), ("h9", GROUP, None), ("h1", "weights", None), ("h1", GROUP, ("a", 9))],
)
def test_bad_arguments_are_input_errors(sender, address, enter):
    with pytest.raises(InputError):
        walk(FABRIC, tables(), sender, address, enter=enter)


def test_the_classifier_agrees_with_trying_every_rule():
    rng = random.Random(1)

    def masked():
        mask = rng.randrange(8)
        return rng.choice([None, Masked(rng.randrange(8) & mask, mask)])

    def exact():
        return rng.choice([None, 0, 1])

    def matches(match, fields):
        return all(
            have & want.mask == want.value if isinstance(want, Masked) else want in (None, have)
            for want, have in zip(match, fields, strict=True)
        )

    kinds = exact, exact, masked, exact, masked, masked, masked, exact, masked
    rules = {Rule(0, rng.randrange(20), Match(*(kind() for kind in kinds))) for _ in range(600)}
    classifier = Classifier(rules)
    for _ in range(300):
        fields = [rng.randrange(limit) for limit in (2, 2, 8, 2, 8, 8, 8, 2, 8)]
        port, eth_type, mac, protocol, source, destination, *rest = fields
        hits = [r for r in rules if matches(r.match, fields)]
        best = {r for r in hits if r.priority == max(hit.priority for hit in hits)}
        packet = Packet(mac, source, destination, eth_type, protocol, b"", *rest)
        assert (
            set(classifier.lookup(0, packet.key(port), classifier.candidates(destination))) == best
        )
