"""Fabrics that are no tidy Clos work in a lab too."""

from collections import Counter

import pytest

from closcast.fabric import fabric_from_document
from closcast.mininet_topos.probe import PORT, probe

LONG = "a-switch-with-a-name-too-long-for-linux"
ODD = fabric_from_document(
    {
        "version": 1,
        "switches": {"交换机": {}, LONG: {}, "lo": {}},
        "hosts": {"сервер": {}, "h1": {}, "two-homes": {}},
        "links": [
            {"endpoints": ["сервер", "交换机:1"]},
            {"endpoints": ["h1", f"{LONG}:1"]},
            {"endpoints": ["two-homes", "lo:1"]},
            {"endpoints": ["two-homes", f"{LONG}:2"]},
            {"endpoints": ["交换机:7", f"{LONG}:7"]},
            {"endpoints": ["交换机:8", f"{LONG}:8"]},
            {"endpoints": [f"{LONG}:9", "lo:9"]},
        ],
    }
)


def everyone_hears_everyone(lab, address):
    hosts = [host.name for host in lab.hosts]
    for one in probe(lab, [(host, address) for host in hosts]):
        assert one.received == Counter(set(hosts) - {one.sender})
        assert one.link_bytes == one.predicted.link_bytes
    lab.hosts[0].run(f"ping -c 1 -w 30 {lab.hosts[-1].ip}")


@pytest.mark.parametrize("fabric", ["mesh:rows=2,cols=3", "dragonfly:p=1,a=2,h=1"])
def test_a_direct_network(start_lab, fabric):
    lab = start_lab(fabric, poll=0)
    everyone_hears_everyone(lab, lab.add_group("all", [host.name for host in lab.hosts]))


@pytest.mark.fabric(ODD, poll=0)
def test_any_names_parallel_links_and_a_host_with_two(lab):
    address = lab.add_group("all", ["сервер", "h1", "two-homes"])
    member = lab["two-homes"].join(address, PORT)
    everyone_hears_everyone(lab, address)
    assert lab.run(["on", "сервер", "hostname", "-i"]).stdout.strip() == lab["сервер"].ip

    lab.fail_link("交换机:7", LONG)
    lab.fail_link("two-homes", "lo")
    lab.wait_until(lambda: len(lab.client.status()["links"]) == 2, "the daemon to notice")
    lab.client.wait_ready()
    everyone_hears_everyone(lab, address)
    assert [member.recvfrom(200)[1][0] for _ in range(4)].count(lab["h1"].ip) >= 1


@pytest.mark.fabric("fattree:k=4", target="dummy", poll=0, flap_hold=0)
def test_the_dummy_target_takes_rules_and_faults_without_hosts(lab):
    address = lab.add_group("g", ["h16"], ["h1"])
    crossed = [hop["switch"] for hop in lab.client.trace(address, "h1")["hops"]]
    assert lab.hosts == []
    lab.fail_link(*crossed[:2])
    lab.wait_until(lambda: lab.client.status()["links"], "the failure")
    lab.client.wait_ready()
    assert lab.client.trace(address, "h1")["hops"][1]["switch"] != crossed[1]
    lab.restore_link(*crossed[:2])
    lab.wait_until(lambda: not lab.client.status()["links"], "the repair")
