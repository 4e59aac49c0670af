"""Ethernet on real switches: frames go to their MACs, whatever they carry."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, LLC, Dot1Q, Dot3, Ether
from scapy.layers.ppp import PPPoE, PPPoED

from closcast import plan
from closcast.fabric import fabric_document, fabric_from_document, load_fabric
from closcast.rules.export import export

SPEC = "leafspine:spines=2,leaves=3,hosts=2"
OTHERS = ["h2", "h3", "h4", "h5", "h6"]
OTHER_MAC, VM = "06:00:00:00:00:03", "10.0.9.9"
on_ovs = pytest.mark.fabric(SPEC, target="ovs")


def ping(host, address):
    return host.run(["ping", "-c1", "-i0.2", "-w20", address], check=False).returncode == 0


def behind(lab, host, address, sender="h1"):
    """An address that ARP never shows, as a pod's or a service's is."""
    lab[host].run("sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2")
    lab[host].run(f"ip address add {address}/32 dev lo")
    lab[sender].run(f"ip route add {address} via {lab[host].ip}")


def check(lab, cases):
    """Send each frame from h1 once, and see it at exactly these hosts' ports, once."""
    marks = {name: f"<{name}>".encode().ljust(60) for name in cases}
    wanted = Counter((name, host) for name, (_, hosts) in cases.items() for host in hosts)

    def seen():
        hosts, answer = lab.fabric.host_names, bytes(Ether(dst=lab["h1"].mac, src=OTHER_MAC))[:6]
        arrived = [f for f in capture.frames if f.target in hosts and f.data[:6] != answer]
        return Counter((n, f.target) for f in arrived for n in cases if marks[n] in f.data)

    with lab.capture() as capture:
        lab["h1"].send([bytes(frame / marks[name]) for name, (frame, _) in cases.items()])
        lab.wait_until(lambda: seen() >= wanted, "the frames")
    assert seen() == wanted


def needing_no_route(lab):
    def to(mac, **more):
        return Ether(src=lab["h1"].mac, dst=lab[mac].mac if mac in OTHERS else mac, **more)

    return {
        "wake-on-LAN": (to("h3", type=0x0842), ["h3"]),
        "PPPoE discovery": (to("h5") / PPPoED(code=0x19), ["h5"]),
        "PPPoE session": (to("h2") / PPPoE(sessionid=1), ["h2"]),
        "next hop": (to("h4") / IP(src=lab["h1"].ip, dst="198.51.100.1") / UDP(), ["h4"]),
        "PTP": (to("01:1b:19:00:00:00", type=0x88F7), OTHERS),
        "GOOSE": (to("01:0c:cd:01:00:01", type=0x88B8), OTHERS),
        "IS-IS": (
            Dot3(src=lab["h1"].mac, dst="01:80:c2:00:00:15") / LLC(dsap=254, ssap=254),
            OTHERS,
        ),
        **{f"one link {n}": (to(f"01:80:c2:00:00:{n:02x}", type=0x88F7), []) for n in range(16)},
    }


@pytest.mark.parametrize("budget", [None, 50], ids=["over the tree", "through the daemon"])
def test_every_frame_goes_to_its_mac(start_lab, budget):
    lab = start_lab(SPEC, flow_budget=budget)
    ether, source = Ether(src=lab["h1"].mac, dst=lab["h6"].mac), lab["h1"].ip
    crossed = {
        f"{host}'s address": (ether / IP(src=source, dst=lab[host].ip) / UDP(), ["h6"])
        for host in ("h2", "h3")
    }
    if budget is None and lab.datapath:
        for host in "h2", "h5":
            answer = ARP(op="is-at", hwsrc=lab["h1"].mac, psrc=source, pdst=lab[host].ip)
            crossed[f"ARP for {host}"] = (
                Ether(src=lab["h1"].mac, dst=lab[host].mac) / answer,
                [host],
            )
    check(lab, needing_no_route(lab) | crossed)
    for host, address in ("h3", "172.20.1.5"), ("h4", "10.0.2.99"):
        behind(lab, host, address)
        answers = lab["h1"].run(f"ping -c20 -i0.02 -w30 {address}").stdout
        assert "DUP" not in answers
    lab.wait_until(
        lambda: {"h3", "h4"} <= {each["host"] for each in lab.client.status()["learned"]}, "routes"
    )
    assert not lab.client.status()["problems"]


@on_ovs
def test_a_priority_tag_is_none_and_other_tags_are_counted(lab):
    def tagged(mac, vlan=0, **more):
        return Ether(src=lab["h1"].mac, dst=mac) / Dot1Q(vlan=vlan, prio=4, **more)

    group = lab.client.add_groups(
        [{"name": "g", "receivers": ["h3", "h6"], "address": "239.1.1.1"}]
    )
    assert not group["refused"]
    to_h3, to_group = (IP(src=lab["h1"].ip, dst=to) / UDP() for to in (lab["h3"].ip, "239.1.1.1"))
    cases = {
        "unicast": (tagged(lab["h3"].mac) / to_h3, ["h3"]),
        "group": (tagged("01:00:5e:01:01:01") / to_group, ["h3", "h6"]),
        "GOOSE": (tagged("01:0c:cd:01:00:01", type=0x88B8), OTHERS),
        "a group's address": (Ether(src=lab["h1"].mac, dst=lab["h4"].mac) / to_group, ["h4"]),
        **{f"VLAN {n}": (tagged(lab["h3"].mac, n) / to_h3, []) for n in (1, 7, 4094)},
    }
    check(lab, cases)
    counted = "leaf1:1 (h1) has had 3 tagged frames dropped"
    lab.wait_until(lambda: counted in str(lab.client.status()["problems"]), "the count")


@on_ovs
def test_a_machine_that_announces_its_move_by_rarp_is_followed(lab):
    ether = Ether(src=OTHER_MAC, dst="ff:ff:ff:ff:ff:ff")
    rarp = Ether(src=OTHER_MAC, dst=ether.dst, type=0x8035) / ARP(
        op=3, hwsrc=OTHER_MAC, hwdst=OTHER_MAC, psrc="0.0.0.0", pdst="0.0.0.0"
    )
    packet = Ether(src=lab["h1"].mac, dst=OTHER_MAC) / IP(src=lab["h1"].ip, dst=VM) / UDP()
    for host, frame in ("h3", ether / ARP(hwsrc=OTHER_MAC, psrc=VM, pdst=VM)), ("h5", rarp):
        lab[host].send(frame)
        place = [{"host": host, "mac": OTHER_MAC, "ip": VM}]
        lab.wait_until(lambda at=place: lab.client.status()["learned"] == at, "the machine")
        lab.wait_until(lambda: lab.client.status()["settled"], "its rules")
        check(lab, {"to it": (packet, [host])})


@pytest.mark.fabric(SPEC, encoding="bitmap")
def test_a_source_that_only_sends_loses_none_of_its_first_packets(lab):
    lab.add_group("g", ["h1", "h3", "h6"], address="239.1.1.1")
    frame = Ether(src=OTHER_MAC, dst="01:00:5e:01:01:01") / IP(src=VM, dst="239.1.1.1") / UDP()
    check(lab, {f"packet {n}": (frame, ["h3", "h6"]) for n in range(20)})
    lab.wait_until(lambda: lab.client.status()["learned"], "the source")


def test_a_drain_costs_no_frame_that_crosses_the_broadcast_tree(start_lab):
    lab, sent = start_lab(SPEC), Counter()
    ptp = bytes(Ether(src=lab["h1"].mac, dst="01:1b:19:00:00:00", type=0x88F7))

    def seen():
        return Counter(f.data for f in capture.frames if f.target == "h6" and f.data[:14] == ptp)

    with lab.capture() as capture, ThreadPoolExecutor() as pool:
        for spine in "spine1", "spine2":
            draining = pool.submit(lab.client.drain, spine)
            while not wait([draining], 0.01).done:
                sent[frame := ptp + b"%46d" % len(sent)] += 1
                lab["h1"].send(frame)
            draining.result()
            lab.client.undrain(spine)
        with suppress(TimeoutError):
            lab.wait_until(lambda: seen() >= sent, "the frames", timeout=5)
    assert len(sent) > 5
    assert (sent - seen(), seen() - sent) == ({}, {})


def without_mac(host):
    document = fabric_document(load_fabric(SPEC))
    del document["hosts"][host]["mac"]
    return fabric_from_document(document)


def test_a_mac_that_is_wrong_or_left_out_is_learned_and_exported_rules_need_none(start_lab):
    lab = start_lab(without_mac("h3"), target="ovs")
    for host, mac in ("h3", OTHER_MAC), ("h5", "06:00:00:00:00:05"):
        lab[host].run(f"ip link set {lab[host].interface} address {mac}")
        assert ping(lab["h1"], lab[host].ip)
        behind(lab, host, address := f"172.20.0.{host[1]}")
        assert ping(lab["h1"], address)
    [problem] = lab.client.status()["problems"]
    assert problem.startswith("h5 uses the MAC 06:00:00:00:00:05, but the fabric gives it")

    lab.daemon.kill()
    tables = plan(lab.fabric, []).tables
    export(lab.directory, tables, [])
    for switch in tables:
        lab.ofctl("del-flows", switch)
        lab.ofctl("del-groups", switch)
        lab.ofctl("add-groups", switch, str(lab.directory / f"{switch}.groups"))
        lab.ofctl("add-flows", switch, str(lab.directory / f"{switch}.flows"))
    lab["h2"].run("ip neigh flush all")
    assert ping(lab["h2"], lab["h3"].ip)
    check(lab, {k: v for k, v in needing_no_route(lab).items() if v[1] != ["h3"]})


@on_ovs
def test_rules_that_take_no_priority_tag_are_replaced_by_ones_that_do(lab):
    before = sorted(lab.flows("leaf1"))
    lab.daemon.kill()
    dump = lab.run(["ovs-ofctl", "-OOpenFlow13", "--no-stats", "dump-flows", "leaf1"]).stdout
    (narrow := lab.directory / "narrow").write_text(dump.replace("0x0000/0x0fff", "0x0000/0x1fff"))
    lab.ofctl("replace-flows", "leaf1", str(narrow))
    assert sorted(lab.flows("leaf1")) != before
    lab.daemon.start()
    lab.wait_until(lambda: sorted(lab.flows("leaf1")) == before, "the rules")
