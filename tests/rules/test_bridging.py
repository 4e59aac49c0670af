"""A frame goes to its MAC: by the rules where they can take it, and else to the daemon, once."""

import random
from dataclasses import replace

import pytest
import random_fabrics
from random_fabrics import least_budget, trunks

from closcast.errors import RefusedError
from closcast.fabric import (
    Fabric,
    LearnedAddress,
    fabric_document,
    fabric_from_document,
    load_fabric,
)
from closcast.fabric.identifiers import mac_number, mac_text, multicast_mac, number
from closcast.rules.check.limits import table_faults
from closcast.rules.model import labels
from closcast.rules.model.table import ARP, IPV4, IPV6, LLDP
from closcast.rules.model.update import UpdateStep
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner
from closcast.rules.static.layout import Bridging
from closcast.rules.walk import Packet, Walker

SMALL = load_fabric("leafspine:spines=2,leaves=3,hosts=2")
WAKE_ON_LAN, PTP = 0x0842, 0x88F7
OUTSIDE, GROUP, PTP_MAC = number("198.51.100.1"), number("239.7.7.7"), 0x011B19000000
KINDS = [random_fabrics.leafspine, random_fabrics.mesh, random_fabrics.dragonfly]
KINDS += [random_fabrics.irregular_clos, random_fabrics.graph, lambda _: load_fabric("fattree:k=4")]


def changed(fabric, hosts=None, switches=None):
    return Fabric(switches or fabric.switches, hosts or fabric.hosts, fabric.links, fabric.shape)


def with_random_macs(fabric, rng):
    macs = (mac_text(rng.getrandbits(40) | 2 << 40) for _ in fabric.hosts)
    return changed(fabric, [replace(host, mac=next(macs)) for host in fabric.hosts])


def frame(sender, to, kind=WAKE_ON_LAN, ip=0):
    mac = to if isinstance(to, int) else mac_number(to.mac)
    return Packet(mac_number(sender.mac), number(sender.ip) * bool(ip), ip, kind, eth_dst=mac)


def odd_frames(fabric, sender, to):
    """Not IP, for another network, and for every other host's address."""
    others = (number(host.ip) for host in fabric.hosts if host != to)
    return [frame(sender, to), *(frame(sender, to, IPV4, ip) for ip in (OUTSIDE, *others))]


def fate(planner, packet, sender="h1"):
    walk = Walker(planner.fabric, planner.tables).follow(sender, packet)
    assert not (walk.loops or walk.errors)
    return " ".join(sorted(walk.received.elements())), len(walk.punts)


@pytest.mark.parametrize("seed", range(12))
def test_a_frame_reaches_only_its_mac_and_never_twice_while_the_rules_change(seed):
    rng = random.Random(seed)
    fabric = with_random_macs(KINDS[seed % len(KINDS)](rng), rng)
    planner = Planner(fabric, Options(encoding="exact"))
    held = {name: table.copy() for name, table in planner.tables.items()}
    to, *others = rng.sample(fabric.hosts, len(fabric.hosts))
    frames = [(s.name, p) for s in others[:3] for p in odd_frames(fabric, s, to)[:4]]
    frames += [(s.name, frame(s, PTP_MAC, PTP)) for s in others[:1]]
    walker = Walker(fabric, held)

    def follow(update, *, whole=False):
        for step in update.steps:
            for switch in rng.sample(some := sorted({c.switch for c in step.changes}), len(some)):
                UpdateStep([change for change in step.changes if change.switch == switch]).apply(
                    held
                )
                for sender, packet in frames:
                    walk = walker.follow(sender, packet)
                    assert not (walk.loops or walk.errors)
                    assert max(walk.received.values(), default=1) == 1
                    if packet.eth_type != PTP:
                        assert walk.received.keys() <= {to.name}
                        assert walk.received or not whole or packet.eth_type == IPV4
                        assert len(walk.punts) <= 1 or not whole
        assert held == planner.tables

    route = [LearnedAddress(to.name, mac_number(to.mac), 0)]
    for learned_addresses in route, [], route, []:
        follow(planner.set_learned_addresses(learned_addresses), whole=True)
        for sender, packet in frames[:-1]:
            receivers, punts = fate(planner, packet, sender)
            assert (
                (receivers, punts) == (to.name, 0) if learned_addresses else receivers or punts == 1
            )
        for down in rng.sample(trunks(fabric), min(2, len(trunks(fabric)))), []:
            try:
                follow(planner.set_down((), down))
            except RefusedError:  # It would cut a host off.
                follow(planner.set_down(down))
            while planner.pending:
                follow(planner.work(50))


@pytest.mark.parametrize(
    ("spec", "budget"),
    [
        ("leafspine:spines=2,leaves=3,hosts=2", None),
        ("leafspine:spines=3,leaves=3,hosts=1,ipv6=true", None),
        ("fattree:k=4", 120),
    ],
)
@pytest.mark.parametrize("whole_switch", [False, True])
def test_a_drain_moves_the_tree_and_every_frame_on_it_arrives_once(spec, budget, whole_switch):
    fabric, rng = load_fabric(spec), random.Random(0)
    planner = Planner(fabric, Options(flow_budget=budget))
    held = {name: table.copy() for name, table in planner.tables.items()}
    first, last = fabric.hosts[0], fabric.hosts[-1]
    frames = {}
    for sender, to in (first, last), (last, first):
        everyone = dict.fromkeys(fabric.host_names - {sender.name}, 1)
        arp = Packet(mac_number(sender.mac), number(sender.ip), 0, ARP, 0, eth_dst=2**48 - 1)
        frames[sender.name, arp] = frames[sender.name, frame(sender, PTP_MAC, PTP)] = everyone
        frames[sender.name, frame(sender, to)] = {to.name: 1}
    link = planner.base.tree.links[0]
    upper = max(fabric.ends[link], key=fabric.tiers.__getitem__)
    update = planner.set_down((), fabric.ports[upper].values() if whole_switch else [link])
    assert link not in planner.base.tree.links
    walker = Walker(fabric, held)
    for step in update.steps:
        for switch in rng.sample(some := sorted({c.switch for c in step.changes}), len(some)):
            for change in (change for change in step.changes if change.switch == switch):
                UpdateStep([change]).apply(held)
                assert len(held[switch].rules) <= (budget or 999)
            for (sender, packet), receivers in frames.items():
                walk = walker.follow(sender, packet)
                assert (walk.received, walk.loops, walk.errors) == (receivers, [], [])
    assert held == planner.tables


def test_labels_find_a_space_among_thousands_of_random_macs():
    rng = random.Random(0)
    macs = [rng.getrandbits(48) & ~(1 << 40) | 2 << 40 for _ in range(10_000)]
    space = labels.free_space(map(mac_text, macs))
    assert not space >> 40 & 1
    assert space not in {mac & labels.SPACE_MASK for mac in macs}


def test_a_reload_that_routes_more_addresses_floods_none_of_them_meanwhile():
    planner, (h1, _, h3, *_, h6) = Planner(SMALL), SMALL.hosts
    held = {name: table.copy() for name, table in planner.tables.items()}
    packets = [frame(h1, h3, IPV4, number(f"10.{n}.0.9")) for n in (0, 5, 100)]
    for fabric in changed(SMALL, [*SMALL.hosts[:-1], replace(h6, ip="10.100.0.1")]), SMALL:
        update = planner.reconfigure(fabric, planner.options)
        for change in (change for step in update.steps for change in step.changes):
            UpdateStep([change]).apply(held)
            for walk in (Walker(fabric, held).follow("h1", packet) for packet in packets):
                assert not walk.loops
                assert walk.received in ({}, {"h3": 1})
        assert held == planner.tables


@pytest.mark.parametrize("lack", [{}, {"tables": 1}, {"set_field": False}, {"programmable": True}])
def test_what_no_route_concerns_needs_no_daemon(lack):
    planner = Planner(changed(SMALL, switches=[replace(s, **lack) for s in SMALL.switches]))
    h1, h2, h3, h4, *_ = SMALL.hosts
    assert not any(table_faults(planner.fabric, planner.tables, planner.options))
    assert fate(planner, frame(h1, h3, IPV4, number(h3.ip))) == ("h3", 0)
    assert fate(planner, frame(h1, h2)) == ("h2", 0)
    assert fate(planner, frame(h1, h4, IPV4, number(h3.ip))) == ("h4", 0)
    assert fate(planner, frame(h1, h3)) == fate(planner, frame(h1, h3, IPV4, OUTSIDE)) == ("h3", 1)
    assert fate(planner, frame(h1, PTP_MAC, PTP)) == ("h2 h3 h4 h5 h6", 0)
    assert fate(planner, frame(h1, 0x0180C2000014, 0)) == ("h2 h3 h4 h5 h6", 0)
    for last in range(16):
        assert fate(planner, frame(h1, 0x0180C2000000 | last, PTP)) == ("", 0)
    assert fate(planner, frame(h1, 0x0180C200000E, LLDP)) == ("", 1)
    assert fate(planner, frame(h1, multicast_mac(GROUP), IPV4, GROUP)) == ("", 0)
    assert fate(planner, frame(h1, 0x333300000001, IPV6)) == ("", 0)
    assert fate(planner, frame(h1, h3, IPV4, GROUP)) == ("", 1)
    assert fate(planner, frame(h1, h3, IPV4, number("10.0.2.1"))) == ("", 1)


def test_arp_needs_no_daemon_and_an_answer_reaches_only_its_mac():
    def arp(mac):
        return fate(planner, Packet(mac_number(h1.mac), number(h1.ip), 0, ARP, eth_dst=mac))

    hosts = [replace(host, mac_is_assumed=host.name == "h6") for host in SMALL.hosts]
    planner, (h1, h2, h3, _, h5, h6) = Planner(changed(SMALL, hosts)), hosts
    container, real = 0x060000000003, 0x060000000006
    assert arp(2**48 - 1) == ("h2 h3 h4 h5 h6", 0)
    assert arp(real) == ("h6", 0)
    planner.set_learned_addresses(
        [LearnedAddress("h3", container, OUTSIDE), LearnedAddress("h6", real, number(h6.ip))]
    )
    for down in [], trunks(SMALL)[:1]:
        planner.set_down(down)
        macs = *(mac_number(host.mac) for host in (h2, h3, h5)), container, real, container + 1
        assert [arp(mac)[0] for mac in macs] == ["h2", "h3", "h5", "h3", "h6", ""]
    assert not any(table_faults(planner.fabric, planner.tables, planner.options))


@pytest.mark.parametrize("encoding", ["auto", "exact"])
def test_small_tables_and_switches_without_masks_leave_it_to_the_daemon(encoding):
    h1, _, h3, *_ = SMALL.hosts
    maskless = changed(SMALL, switches=[replace(s, masks=False) for s in SMALL.switches])
    for fabric, budget in (SMALL, 50), (maskless, None):
        planner = Planner(fabric, Options(encoding=encoding, flow_budget=budget))
        macs = (rule.match.eth_dst for t in planner.tables.values() for rule in t.rules.values())
        assert {mac.mask for mac in macs if mac} == {2**48 - 1}
        assert fate(planner, frame(h1, h3)) == fate(planner, frame(h1, PTP_MAC, PTP)) == ("", 1)
        assert fate(planner, frame(h1, multicast_mac(GROUP), IPV4, GROUP)) == ("", 0)


def test_a_larger_budget_brings_the_bridging_that_the_least_has_no_room_for():
    options = Options(encoding="exact")
    planner = Planner(SMALL, replace(options, flow_budget=least_budget(SMALL, options)))
    levels = [planner.base.layout.style.bridging]
    for budget in 40, 100, 200:
        planner.reconfigure(SMALL, replace(options, flow_budget=budget))
        levels.append(planner.base.layout.style.bridging)
    assert levels == list(Bridging)


def test_a_host_with_no_mac_in_its_file_goes_by_its_address_until_its_mac_is_heard():
    document, real = fabric_document(SMALL), 0x06_00_00_00_00_03
    del document["hosts"]["h3"]["mac"]
    planner = Planner(fabric_from_document(document))
    assert fabric_document(planner.fabric) == document
    h1, _, h3, h4, *_ = SMALL.hosts
    size, address = planner.base.size(planner.fabric.index["leaf2"]), number(h3.ip)
    assert fate(planner, frame(h1, real, IPV4, address)) == ("h3", 0)
    assert fate(planner, frame(h1, h4, IPV4, address)) == ("h4", 0)
    arp = Packet(real, address, 0, ARP, 0, eth_dst=2**48 - 1)
    assert fate(planner, arp, "h3") == ("h1 h2 h4 h5 h6", 1)
    assert fate(planner, arp._replace(ip_src=number(h4.ip)), "h4") == ("", 1)

    planner.set_learned_addresses([LearnedAddress("h3", real, address)])
    assert fate(planner, frame(h1, real, IPV4, address)) == ("h3", 0)
    assert fate(planner, frame(h1, real)) == ("h3", 1)
    assert fate(planner, frame(h1, h1, IPV4, address), "h5") == ("", 1)
    assert planner.base.size(planner.fabric.index["leaf2"]) == size
