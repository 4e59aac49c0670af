"""Sources that only send, such as a container behind a host's port, and are never heard in ARP."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from simulated_switches import World

from closcast.controller.hosts.reports import RecordType

SPEC = "leafspine:spines=2,leaves=3,hosts=2,ipv6=true"
MAC, SOURCE, ADDRESS = "06:00:00:00:00:01", "10.0.7.7", "239.9.9.9"
MEMBERS = ["h1", "h2", "h3", "h5"]


def send(world, host, source=SOURCE, address=ADDRESS):
    """One packet, which the daemon sees only if the rules trap it. Returns who gets it."""
    walk = world.walk(host, address, source)
    ip = (IPv6 if ":" in address else IP)(src=source, dst=address)
    for _ in walk.punts:
        world.send(host, Ether(src=MAC) / ip / UDP())
    for hop in walk.hops:
        counts = world.switches[hop.switch].byte_counts
        counts.update({rule.key: counts.get(rule.key, 0) + 1 for rule in hop.rules})
    return sorted(walk.received.elements())


def others(host):
    return [member for member in MEMBERS if member != host]


def learned(world):
    return [(each["host"], each["ip"]) for each in world.status["learned"]]


def with_group(address=ADDRESS, encoding="bitmap", **flags):
    world = World(SPEC, encoding=encoding, **flags).connect()
    world.add("g", " ".join(MEMBERS), address=address)
    return world


@pytest.mark.parametrize("encoding", ["exact", "prefix", "bitmap", "merge", "auto"])
@pytest.mark.parametrize(("source", "address"), [(SOURCE, ADDRESS), ("fd00::77", "ff15::9")])
def test_it_never_hears_itself_and_reaches_all_others_wherever_it_goes(encoding, source, address):
    world = with_group(address, encoding)

    def check(*_):
        for sender in "h1", "h2", "h5":
            received = world.walk(sender, address, source).received
            assert sender not in received
            assert max(received.values(), default=1) == 1

    world.after_edit = check
    for host in "h1", "h2", "h5":
        assert host not in send(world, host, source, address)
        world.run(0.1)
        assert send(world, host, source, address) == others(host)
        assert not world.walk(host, address, source).punts


def by_the_daemon(world):
    world.run(0.1)
    return [host for host, packets in world.heard(UDP).items() for _ in packets]


@pytest.mark.parametrize(("source", "address"), [(SOURCE, ADDRESS), ("fd00::77", "ff15::9")])
def test_its_first_packets_reach_each_member_once(source, address):
    world = with_group(address)
    assert send(world, "h1", source, address) == send(world, "h1", source, address) == []
    assert by_the_daemon(world) == sorted(2 * others("h1"))
    assert (send(world, "h1", source, address), by_the_daemon(world)) == (others("h1"), [])


def test_they_reach_only_those_whom_its_later_ones_do():
    world = with_group()
    world.add("sole", "h5", "h1", address="239.9.9.1")
    world.add("private", "h5", "h3 h4", address="239.9.9.2", private=True)
    world.report("h4", RecordType.ALLOW, "232.9.9.9", SOURCE)
    world.report("h6", RecordType.ALLOW, "232.9.9.9", "h1")
    world.run(1)
    for address in "239.9.9.1", "239.9.9.2", "239.9.9.3", "232.9.9.9":
        assert send(world, "h1", address=address) == []
    send(world, "h2", world.host("h3").ip)
    assert by_the_daemon(world) == ["h4"]


def test_it_is_kept_for_as_long_as_it_sends_and_across_a_restart():
    world = with_group(address_age=30, poll=2)
    bare = world.switches["leaf1"].table.copy()
    assert send(world, "h1") == []
    for _ in range(80):
        world.run(1)
        assert send(world, "h1") == others("h1")
    edits = world.edits
    world.restart()
    assert (learned(world.connect()), world.edits) == ([("h1", SOURCE)], edits)
    world.run(40)
    assert (learned(world), world.switches["leaf1"].table) == ([], bare)


def test_the_shell_knows_it_at_its_old_port_for_as_long_as_that_lets_it_in():
    world = with_group()
    send(world, "h1")
    world.run(0.1)

    def ports():
        return {learned.host for learned in world.core.edge.learner.admitted()}

    world.switches["leaf1"].stalled = True
    send(world, "h3")
    for _ in range(50):
        world.now += 0 if world.step() else 0.02
    assert (send(world, "h1"), ports()) == (others("h1"), {"h1", "h3"})
    world.switches["leaf1"].stalled = False
    world.run()
    assert ports() == {"h3"}


def test_another_hosts_address_is_not_learned_from_a_packet():
    world = with_group()
    theirs = world.host("h3").ip
    for _ in range(2):
        assert "h1" not in send(world, "h1", theirs)
        world.run(0.1)
    assert learned(world) == []
    assert world.status["problems"] == [f"h1 claimed {theirs}, which is h3's"]
    assert send(world, "h3", theirs) == others("h3")


def test_sources_beyond_a_ports_limit_are_held_back_and_reported():
    world = with_group(addresses_per_port=2)
    sources = [f"10.0.7.{n}" for n in (1, 2, 3)]
    for source in sources:
        send(world, "h1", source)
        world.run(0.1)
    assert [send(world, "h1", source) for source in sources] == [others("h1"), others("h1"), []]
    assert by_the_daemon(world) == sorted(2 * others("h1"))
    assert world.status["problems"] == ["h1 has reached its limit of 2 addresses"]
