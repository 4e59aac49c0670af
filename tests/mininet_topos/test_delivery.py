"""Each member receives each packet once, and every link carries what the packet walk says."""

import pytest
from lab_checks import check, check_labels, check_sockets, random_groups
from simulated_switches import with_routers

from closcast.mininet_topos.probe import PORT, probe

LEAF_SPINE = "leafspine:spines=2,leaves=4,hosts=3"
FAT_TREE = "fattree:k=4"


def on(fabric, encoding, **settings):
    marker = pytest.mark.fabric(fabric, encoding=encoding, poll=0, **settings)
    words = [fabric.partition(":")[0], encoding, *sorted(settings.keys() - {"target"})]
    return pytest.param(marks=marker, id="-".join(words))


@pytest.mark.parametrize(
    (),
    [
        on(fabric, encoding)
        for fabric in (LEAF_SPINE, FAT_TREE)
        for encoding in ("exact", "bitmap", "prefix")
    ]
    + [on(fabric, "header", target="bmv2") for fabric in (LEAF_SPINE, FAT_TREE)],
)
def test_members_and_nobody_else_receive(lab):
    groups = random_groups(lab, 24)
    check(lab, groups)
    check_sockets(lab, groups)
    if lab.client.status()["encoding"] == "prefix":
        check_labels(lab)


@pytest.mark.parametrize("encoding", ["exact", "bitmap", "auto"])
def test_an_outside_feed_reaches_its_members_and_never_returns_to_its_router(start_lab, encoding):
    lab = start_lab(with_routers(LEAF_SPINE, "h1"), encoding=encoding, poll=0)
    feed, other = "198.51.100.7", "198.51.100.8"
    for host in "h1", "h2", "h5", "h12":
        lab[host].join("239.5.0.1", PORT)
        lab.wait_member("239.5.0.1", host)
    lab["h7"].join("232.5.0.1", PORT, source=feed)
    lab.wait_member("232.5.0.1", "h7")
    sends = [("h1", "239.5.0.1"), ("h1", "232.5.0.1")]
    probes = [*probe(lab, sends, source=feed), *probe(lab, sends, source=other)]
    everyone = ["h12", "h2", "h5"]
    assert [sorted(one.received.elements()) for one in probes] == [everyone, ["h7"], everyone, []]
    assert [one.link_bytes for one in probes] == [one.predicted.link_bytes for one in probes]


@pytest.mark.parametrize(
    (), [on(LEAF_SPINE + ",ipv6=true", e, target="ovs") for e in ("exact", "bitmap", "auto")]
)
def test_ipv6_groups_reach_their_members_and_nobody_else(lab):
    check(lab, random_groups(lab, 12, ipv6=True))
    lab["h7"].join("ff35::9", PORT, source=lab["h2"].ipv6)
    lab.wait_member("ff35::9", "h7")
    wanted, unwanted = probe(lab, [("h2", "ff35::9"), ("h3", "ff35::9")])
    assert (wanted.received, unwanted.received) == ({"h7": 1}, {})
    assert wanted.link_bytes == wanted.predicted.link_bytes
    assert lab.client.differences() == []


@pytest.mark.parametrize(
    (),
    [
        on(LEAF_SPINE, "merge", flow_budget=26),
        on(FAT_TREE, "merge", flow_budget=26),
        on(LEAF_SPINE, "auto", flow_budget=40, overflow="merge"),
        on("leafspine:spines=2,leaves=4,hosts=4", "prefix", over_cover=True),
    ],
)
def test_strays_are_those_that_the_walk_predicts(lab):
    groups = random_groups(lab, 60)
    assert check(lab, groups, strays_allowed=True) > 0
    check_sockets(lab, groups)


@pytest.mark.parametrize(
    (), [on(fabric, "auto", flow_budget=42) for fabric in (LEAF_SPINE, FAT_TREE)]
)
def test_auto_serves_more_groups_than_a_switch_has_flows(lab):
    groups = random_groups(lab, 60)
    check(lab, groups)
    check_sockets(lab, groups)
    assert max(len(lab.flows(switch.name)) for switch in lab.fabric.switches) <= 42


@pytest.mark.parametrize((), [on(fabric, "bitmap") for fabric in (LEAF_SPINE, FAT_TREE)])
def test_many_senders_are_served_through_tunnels_and_transit_leaves(lab):
    groups = random_groups(lab, 24)
    leaf, *_ = lab.fabric.switches
    above = lab.fabric.adjacent[0][-1][0]
    lab.fail_link(leaf.name, lab.fabric.names[above])
    lab.wait_until(lambda: lab.client.status()["links"], "the failure")
    lab.client.wait_ready()
    check(lab, groups)


@pytest.mark.parametrize((), [on(LEAF_SPINE, encoding) for encoding in ("auto", "exact", "bitmap")])
def test_outsiders_and_unknown_addresses_reach_nobody(lab):
    sole = lab.add_group("prices", ["h2", "h5", "h8"], ["h1"])
    closed = lab.client.add_group("pair", ["h4", "h7"], senders=["h4", "h7"], private=True)
    sends = [(host, sole) for host in ("h2", "h3", "h5", "h12")]
    sends += [(host, closed["address"]) for host in ("h1", "h5", "h8")]
    for one in probe(lab, [*sends, ("h1", "239.200.0.1"), ("h5", "225.0.1.2")]):
        assert (one.received, one.link_bytes) == ({}, one.predicted.link_bytes)
    allowed = probe(lab, [("h1", sole), ("h4", closed["address"])])
    assert [set(one.received) for one in allowed] == [{"h2", "h5", "h8"}, {"h7"}]


@pytest.mark.fabric(LEAF_SPINE, encoding="bitmap", poll=0)
def test_a_host_cannot_forge_a_label(lab):
    address = lab.add_group("mine", ["h5"], ["h1"])
    other = lab.add_group("theirs", ["h2", "h3", "h4", "h6", "h12"], ["h7"])
    [honest] = probe(lab, [("h7", other)])
    labels = {frame.packet.src for frame in honest.frames} - {lab["h7"].mac}
    assert labels
    for label in labels:
        mine, unknown = probe(lab, [("h1", address), ("h1", "239.200.0.1")], source_mac=label)
        assert set(mine.received) <= {"h5"}
        assert not unknown.received
        assert mine.link_bytes == mine.predicted.link_bytes


@pytest.mark.fabric(LEAF_SPINE, encoding="bitmap", poll=0, target="ovs")
@pytest.mark.parametrize(
    ("switch", "actions", "failure"),
    [
        ("leaf2", "drop", "members"),
        ("leaf2", "output:1,output:1", "members"),
        ("leaf2", "output:1,output:2", "strays"),
        ("leaf1", "output:4,output:5", "members|bytes"),
    ],
)
def test_a_wrong_rule_fails_these_checks(lab, switch, actions, failure):
    address = lab.add_group("g", ["h4"], ["h1"])
    groups = {address: {"receivers": ["h4"], "senders": ["h1"]}}
    check(lab, groups)
    rule = f"priority=60000,ip,nw_dst={address}"
    lab.ofctl("add-flow", switch, f"{rule},actions={actions}")
    lab.run(["ovs-appctl", "revalidator/purge"])
    with pytest.raises(AssertionError, match=f"^({failure})"):
        check(lab, groups, timeout=0.2)
    lab.ofctl("del-flows", switch, "--strict", rule)
