"""Failures, restarts, reloads and drains on Open vSwitch, with packets flowing."""

import json
import signal
import sys

import pytest

from closcast.errors import RefusedError

FABRIC = "leafspine:spines=2,leaves=3,hosts=2"
PORT = 5001

in_lab = pytest.mark.fabric(FABRIC, target="ovs", encoding="exact", flap_hold=0, poll=1)


def spine_of(lab, group):
    [spine] = {h["switch"] for h in lab.client.trace(group, "h1")["hops"] if "spine" in h["switch"]}
    return spine


def closcast(lab, *arguments, **more):
    return lab.run([sys.executable, "-m", "closcast", *arguments], **more)


@in_lab
def test_a_drain_loses_nothing_or_names_who_would_be_cut_off(lab, traffic):
    address = lab.add_group("g", ["h3", "h5"], ["h1"])
    members = [lab[name].join(address, PORT) for name in ("h3", "h5")]
    spine = spine_of(lab, "g")
    with traffic(lab).stream("h1", address, *members):
        lab.client.drain(spine)
        with lab.capture(address) as capture:
            capture.wait(5, at="h5")
        with pytest.raises(RefusedError, match="h3"):
            lab.client.drain("leaf2")
        lab.client.undrain(spine)
    assert not capture.packets(spine)


@in_lab
def test_failures_are_planned_around_and_spare_other_groups(lab, traffic):
    far, near = lab.add_group("far", ["h3", "h5"], ["h1"]), lab.add_group("near", ["h2"], ["h1"])
    members = [lab[name].join(far, PORT) for name in ("h3", "h5")]
    first = spine_of(lab, "far")
    with traffic(lab).stream("h1", near, lab["h2"].join(near, PORT)):
        lab.fail_link("leaf2", first)
        traffic(lab).reaches("h1", far, *members)
        lab["h1"].run(["ping", "-c1", "-i0.2", "-w20", lab["h3"].ip])
        second = spine_of(lab, "far")
        lab.fail_switch("spine2" if first == "spine1" else "spine1")
        lab.wait_until(lambda: lab.client.group("far")["unreachable"] == ["h3"], "the report")
        traffic(lab).reaches("h1", far, members[1])
        lab.restore_switch("spine2" if first == "spine1" else "spine1")
        lab.restore_link("leaf2", first)
        traffic(lab).reaches("h1", far, *members)
    assert second != first
    lab.client.wait_ready()
    assert lab.client.differences() == []


@in_lab
def test_what_others_remove_is_restored_and_what_they_add_is_left(lab):
    lab.add_group("g", ["h3"], ["h1"])
    lab.ofctl("add-group", "leaf2", "group_id=5,type=all,bucket=output:1")
    lab.ofctl("add-flow", "leaf2", "cookie=7,priority=9,tcp,actions=group:5")
    held = lab.flows("leaf2"), lab.group_entries("leaf2")
    harms = [
        ("del-flows", "cookie=0x636c6f7363617374/-1"),
        ("mod-flows", "arp,actions=set_queue:4"),
        ("add-group", "group_id=40000,type=select,bucket=output:1"),
    ]
    for command, argument in harms:
        lab.ofctl(command, "leaf2", argument)
        lab.wait_until(lambda: (lab.flows("leaf2"), lab.group_entries("leaf2")) == held, command)
    lab.ofctl("del-groups", "leaf2", "group_id=5")


@in_lab
def test_a_switch_that_reboots_empty_is_refilled(lab):
    lab.add_group("g", ["h3"], ["h1"])
    held = lab.flows("leaf2")
    lab.reboot_switch("leaf2")
    lab.wait_until(lambda: lab.flows("leaf2") == held, "the rules")


def test_restarts_and_reloads_cost_no_packet_and_no_needless_rule(start_lab, traffic, tmp_path):
    groups = tmp_path / "groups.yaml"
    filed = "version: 1\ngroups:\n- {name: filed, address: 239.6.0.2, receivers: [%s]}\n"
    groups.write_text(filed % "h4")
    lab = start_lab(FABRIC, target="ovs", encoding="bitmap", groups=groups)
    address = lab.add_group("g", ["h3"], ["h1"])
    declared, joined = lab["h3"].join(address, PORT), lab["h6"].join("239.6.0.1", PORT)
    streams = (
        traffic(lab).stream("h1", address, declared),
        traffic(lab).stream("h2", "239.6.0.1", joined),
    )
    with streams[0], streams[1]:
        lab.client.wait_ready()
        lab.daemon.kill()
        lab.daemon.start()
        assert lab.client.status()["changes_sent"] == 0

        groups.write_text(filed % "h4, h99")
        lab.daemon.send_signal(signal.SIGHUP)
        [problem] = lab.wait_until(lambda: lab.client.status()["problems"], "the error")
        assert "groups.yaml" in problem
        assert "h99" in problem
        assert lab.client.status()["changes_sent"] == 0

        groups.write_text(filed % "h4, h5")
        lab.daemon.send_signal(signal.SIGHUP)
        lab.wait_member("filed", "h5")
        lab.wait_until(lambda: not lab.client.status()["problems"], "the error to clear")
        assert lab.daemon.stop() == 0

        groups.write_text(filed % "h4")
        held = [lab.flows(switch.name) for switch in lab.fabric.switches]
        printed = lab.run([*lab.daemon.command, "--dry-run", "--json"]).stdout
        assert json.loads(printed)["differences"]
        assert [lab.flows(switch.name) for switch in lab.fabric.switches] == held


def test_a_fabric_is_discovered_and_printed_as_a_file(start_lab, traffic, tmp_path):
    lab = start_lab(FABRIC, target="ovs", discover=True)
    lab["h1"].run(["ping", "-c1", "-i0.2", "-w30", lab["h6"].ip])
    traffic(lab).reaches("h1", "239.6.0.3", lab["h3"].join("239.6.0.3", PORT))
    lab.wait_until(lambda: len(lab.client.fabric()["links"]) == 6 + 3, "every link")
    (path := tmp_path / "found.json").write_text(closcast(lab, "status", "--fabric").stdout)
    found = json.loads(closcast(lab, "fabric", str(path), "--json").stdout)
    assert {host["mac"] for host in found["hosts"].values()} == {
        lab[name].mac for name in ("h1", "h3", "h6")
    }


@pytest.mark.parametrize("one_way", [False, True])
@in_lab
def test_a_silent_link_is_planned_around_and_used_again(lab, traffic, one_way):
    address = lab.add_group("g", ["h3"], ["h1"])
    member, spine = lab["h3"].join(address, PORT), spine_of(lab, "g")
    lab.silence_link("leaf1", spine, one_way=one_way)
    traffic(lab).reaches("h1", address, member)
    assert [link["state"] for link in lab.client.status()["links"]] == ["silent"]
    lab.restore_link("leaf1", spine)
    lab.wait_until(lambda: not lab.client.status()["links"], "the link to be used again")
