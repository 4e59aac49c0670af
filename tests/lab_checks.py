"""What must hold in a lab on any kernel: scapy sends, and every link is watched."""

import random
from collections import Counter

from scapy.layers.inet import IP

from closcast.mininet_topos.probe import PORT, probe


def random_groups(lab, count, seed=0, ipv6=False):
    """With one sender, all members, several other hosts, or any host."""
    chance, hosts = random.Random(seed), [host.name for host in lab.hosts]
    groups = []
    for number in range(count):
        receivers = chance.sample(hosts, chance.randint(1, len(hosts)))
        senders = [chance.sample(hosts[:4], 1), receivers, chance.sample(hosts, 3), None]
        groups.append(
            {"name": f"g{number}", "receivers": receivers, "senders": senders[number % 4]}
        )
        groups[-1]["address"] = f"ff15::{number + 1}" if ipv6 else None
    added = lab.client.add_groups(groups)
    assert added["refused"] == {}
    return {added["addresses"][group["name"]]: group for group in groups}


def check(lab, groups, strays_allowed=False, **settings):
    """Send from each sender of each group. Gives the number of strays."""
    hosts = [host.name for host in lab.hosts]
    sends = [(s, a) for a, g in groups.items() for s in (g["senders"] or hosts[::3])[:4]]
    strays = 0
    for one in probe(lab, sends, **settings):
        members = Counter(set(groups[one.address]["receivers"]) - {one.sender})
        assert {host: one.received[host] for host in members} == members, "members"
        assert one.sender not in one.received, "sender"
        assert strays_allowed or one.received == members, "strays"
        assert one.received == one.predicted.received, "strays"
        assert one.link_bytes == one.predicted.link_bytes, "bytes"
        strays += (one.received - members).total()
    return strays


def check_sockets(lab, groups):
    """The kernel takes the frames too: their addresses and checksums are right."""
    for address, group in list(groups.items())[:4]:
        sender = (group["senders"] or ["h1"])[0]
        members = [lab[h].join(address, PORT) for h in group["receivers"] if h != sender]
        lab[sender].socket().sendto(b"hello", (address, PORT))
        for member in members:
            assert member.recvfrom(100)[0] == b"hello"


def check_labels(lab):
    """An agent writes the labels itself, and no switch learns of the group."""
    before = [lab.flows(switch.name) for switch in lab.fabric.switches]
    chance, hosts = random.Random(1), [host.name for host in lab.hosts]
    for count in (2, 5, len(hosts)):
        sender, *receivers = chance.sample(hosts, count)
        labels = lab.client.labels(sender, receivers)
        probes = probe(lab, [(sender, address) for address in labels["addresses"]])
        assert sum((one.received for one in probes), Counter()) == Counter(receivers)
        assert all(one.link_bytes == one.predicted.link_bytes for one in probes)
        arrived = [f.packet for one in probes for f in one.frames if f.target in receivers]
        assert {packet[IP].dst for packet in arrived} == {labels["deliver_to"]}
    assert [lab.flows(switch.name) for switch in lab.fabric.switches] == before


def check_bond(lab, host, first, second, peer):
    """Failover, return, and a move by hand, for a host with links to two switches."""
    address = lab.add_group("bond", [host, peer], [host, peer])
    groups = {address: {"receivers": [host, peer], "senders": [host, peer]}}

    def is_served_at(switch):
        def leaf():
            return lab.client.trace(address, host)["hops"][0]["switch"]

        lab.wait_until(lambda: leaf() == switch, f"the daemon to follow to {switch}", 120)
        check(lab, groups, timeout=60)
        asking = lab[peer].socket()
        with lab[host].socket() as answering:
            answering.bind(("", 7))
            answering.settimeout(60)
            asking.settimeout(60)
            asking.sendto(b"there", (lab[host].ip, 7))
            answering.sendto(*answering.recvfrom(10))
            assert asking.recv(10) == b"there"

    is_served_at(first)
    lab.fail_link(host, first)
    is_served_at(second)
    lab.restore_link(host, first)
    lab.wait_until(lambda: not lab.client.status()["links"], "the link to return", 120)
    is_served_at(second)
    lab.use_link(host, first)
    is_served_at(first)
    return is_served_at
