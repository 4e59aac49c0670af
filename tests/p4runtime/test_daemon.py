"""`closcast serve --target p4runtime` on real BMv2: restarts and faults."""

import signal
from collections import Counter

import pytest

from closcast.mininet_topos.probe import probe

FABRIC = "leafspine:spines=2,leaves=3,hosts=2"
RECEIVERS = ["h2", "h3", "h5", "h6"]

pytestmark = pytest.mark.fabric(FABRIC, target="bmv2", encoding="header", poll=0, flap_hold=0)


def delivered(lab, address):
    """Check one packet from h1, and give the spine that it crossed."""
    [one] = probe(lab, [("h1", address)])
    assert one.received == Counter(RECEIVERS)
    assert one.link_bytes == one.predicted.link_bytes
    [spine] = {frame.target for frame in one.frames if frame.target.startswith("spine")}
    return spine


def flows(lab):
    return {switch.name: lab.flows(switch.name) for switch in lab.fabric.switches}


def test_only_the_senders_leaf_learns_of_a_group(lab):
    before = flows(lab)
    delivered(lab, lab.add_group("g", RECEIVERS, ["h1"]))
    added = {name: set(now) - set(before[name]) for name, now in flows(lab).items()}
    assert {name: len(rules) for name, rules in added.items() if rules} == {"leaf1": 1}


def test_the_daemon_counts_what_the_ports_count(lab):
    delivered(lab, lab.add_group("g", RECEIVERS, ["h1"]))

    def agree():
        sent = {(port["switch"], port["peer"]): port["tx_bytes"] for port in lab.client.counters()}
        return len(sent) == 18 and sent.items() <= lab.link_bytes().items()

    lab.wait_until(agree, "the counters to agree")


def test_a_group_survives_a_crash_a_failed_link_and_a_reboot(lab):
    address = lab.add_group("g", RECEIVERS, ["h1"])
    spine, before = delivered(lab, address), flows(lab)

    lab.daemon.kill()
    lab.daemon.start()
    assert lab.client.status()["changes_sent"] == 0
    assert flows(lab) == before

    lab.fail_link(spine, "leaf3")
    lab.wait_until(lambda: (s := lab.client.status())["links"] and s["ready"], "the repair")
    assert delivered(lab, address) != spine

    repaired = flows(lab)
    lab.reboot_switch("leaf1")
    lab.wait_until(lambda: len(lab.flows("leaf1")) == len(repaired["leaf1"]), "leaf1's rules")
    lab.client.wait_ready()
    delivered(lab, address)
    assert lab.client.differences() == []
    assert "Traceback" not in lab.daemon.log


def test_a_standby_takes_over_from_a_frozen_daemon_and_finds_a_silent_link(start_lab):
    lab = start_lab(FABRIC, target="bmv2", encoding="header", daemons=2)
    address = lab.add_group("g", RECEIVERS, ["h1"])
    spine, old = delivered(lab, address), lab.active
    old.send_signal(signal.SIGSTOP)
    lab.add_group("more", ["h2"], ["h3"])
    lab.silence_link(spine, "leaf3")
    lab.wait_until(lambda: (s := lab.client.status())["links"] and s["ready"], "the repair")
    repaired = flows(lab)
    old.send_signal(signal.SIGCONT)
    lab.wait_until(lambda: "standby now" in old.log, "the old daemon to stand by")
    assert flows(lab) == repaired
    assert delivered(lab, address) != spine
