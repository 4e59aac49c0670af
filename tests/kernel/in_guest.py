"""The tests that need a kernel with Open vSwitch, bonds and netem. `test_guest.py` runs them there.

Starting a program is dear in that kernel, so they share one small lab, and leave it as it was.
"""

import subprocess
from dataclasses import replace

import pytest
from lab_checks import check, check_bond, check_labels, check_sockets, random_groups

from closcast.errors import ClosCastError
from closcast.fabric import Fabric, Link, load_fabric
from closcast.mininet_topos import Lab
from closcast.mininet_topos.datapath import is_loaded
from closcast.mininet_topos.probe import PORT, probe

DELAY = 0.02
PLAIN = load_fabric("leafspine:spines=2,leaves=2,hosts=3")
LINKS = [replace(link, delay=DELAY * ("h6" in (link.a, link.b))) for link in PLAIN.links]
FABRIC = Fabric(PLAIN.switches, PLAIN.hosts, [*LINKS, Link("h1", 1, "leaf2", 9)])


@pytest.fixture(scope="module")
def shared():
    with Lab(FABRIC, encoding="bitmap", poll=0, flap_hold=0, lossy_links=True) as lab:
        yield lab


@pytest.fixture
def lab(shared):
    yield shared
    shared._release_all(keep=shared._processes)
    shared.client.remove_groups([group["name"] for group in shared.client.groups()])


def test_a_lab_loads_no_module():
    """Here Linux would load them on the first question."""
    subprocess.run(["/dev/own/modprobe", "-ra", "openvswitch", "bonding"], check=True)
    try:
        two = [Link("h1", 0, "leaf1", 1), Link("h1", 1, "leaf1", 2)]
        with Lab(Fabric(PLAIN.switches[:1], PLAIN.hosts[:1], two), daemon=False) as lab:
            assert (lab.datapath, lab.wiring.real_bonds) == ("userspace", False)
        assert not is_loaded("openvswitch") and not is_loaded("bonding")
        with pytest.raises(ClosCastError, match="modprobe openvswitch"):
            Lab(FABRIC, datapath="kernel")
    finally:
        subprocess.run(["/dev/own/modprobe", "-a", "openvswitch", "bonding"], check=True)


def test_the_kernel_forwards(lab):
    assert lab.datapath == "kernel"
    assert "leaf1-eth1" in lab.run(["ovs-dpctl", "show"]).stdout
    assert not subprocess.check_output(["ovs-dpctl", "show"])


def test_a_link_has_its_delay(lab):
    [one] = probe(lab, [("h6", lab.add_group("g", ["h2"], ["h6"]))], timeout=60)
    assert one.received == {"h2": 1}
    [one] = probe(lab, [("h2", lab.add_group("back", ["h6"], ["h2"]))], timeout=60)
    times = {frame.target: frame.time for frame in one.frames}
    assert times["h6"] - times["leaf2"] >= DELAY


def test_a_failed_link_is_repaired(lab):
    groups = random_groups(lab, 8)
    lab.fail_link("leaf1", "spine1")
    lab.wait_until(lambda: lab.client.status()["links"], "the failure", 120)
    check(lab, groups, timeout=60)
    lab.restore_link("leaf1", "spine1")
    lab.wait_until(lambda: not lab.client.status()["links"], "the link to return", 120)
    check(lab, groups, timeout=60)


def test_a_real_bond_fails_over_and_stays(lab):
    assert "mode active-backup" in lab["h1"].run(["ip", "-d", "link", "show", "bond0"]).stdout
    check_bond(lab, "h1", "leaf1", "leaf2", "h5")


def test_faults_drop_what_they_should(lab):
    address = lab.add_group("g", ["h4"], ["h2"])
    member = lab["h4"].join(address, PORT)
    lab.wait_until(lambda: lab.client.health()["settled"], "the daemon to settle", 120)
    [spine] = {h["switch"] for h in lab.client.trace("g", "h2")["hops"] if "spine" in h["switch"]}

    def gets_as_far_as(node):
        before = lab.link_bytes()
        with lab.capture(address) as capture:
            lab["h2"].socket().sendto(node.encode().ljust(958), (address, PORT))
            capture.wait(at=node, timeout=60)
        assert max(capture.frames, key=lambda frame: frame.time).target == node
        return lab.link_bytes() - before

    lab.degrade_link(spine, "leaf2", 100)
    assert gets_as_far_as(spine)[spine, "leaf2"] >= 1000
    lab.restore_link(spine, "leaf2")
    lab.silence_link("leaf1", spine)
    gets_as_far_as("leaf1")
    lab.restore_link("leaf1", spine)
    lab.loss(100, "h4")
    assert gets_as_far_as("h4")["leaf2", "h4"] >= 1000
    lab.loss(0, "h4")
    lab["h2"].socket().sendto(b"first", (address, PORT))
    assert member.recv(1000) == b"first"


@pytest.mark.parametrize("encoding", ["bitmap", "exact", "prefix"])
def test_members_and_nobody_else_receive(lab, encoding):
    if lab.client.status()["encoding"] != encoding:
        lab.daemon.restart(f"--encoding={encoding}")
    groups = random_groups(lab, 8)
    check(lab, groups, timeout=60)
    check_sockets(lab, groups)
    if encoding == "prefix":
        check_labels(lab)
