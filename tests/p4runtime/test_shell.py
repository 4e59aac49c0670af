"""The P4Runtime shell against a stateful gRPC server on loopback. No BMv2 is needed."""

import asyncio
import random
import subprocess

import finsy
import pytest
from p4runtime.driver import random_actions
from p4runtime.fake_switch import FakePorts, FakeSwitch

from closcast.controller.events import (
    Confirmed,
    Connected,
    Disconnect,
    Disconnected,
    Edit,
    Features,
    PacketIn,
    PacketOut,
    PortChanged,
    PortCounts,
    Rejected,
    Rival,
    Write,
)
from closcast.controller.p4runtime import session
from closcast.fabric.model import Fabric, Host, Link, Switch
from closcast.rules.model import header
from closcast.rules.model.table import (
    IN_PORT,
    IPV4,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Output,
    Rule,
    SetSourceMac,
    ToGroup,
)

DPID = 7


def star(hosts):
    return Fabric(
        [Switch("s1", DPID)],
        [Host(f"h{n}", f"10.0.0.{n}", f"02:00:00:00:00:{n:02x}") for n in range(1, hosts + 1)],
        [Link("s1", n, f"h{n}", 0) for n in range(1, hosts + 1)],
    )


def rule(number, *actions, table=0, goto=None):
    match = Match(eth_type=IPV4, ip_dst=Masked(0xEF000000 + number, 0xFFFFFFFF))
    return Rule(table, 1000, match, actions, goto)


def labelled(number, label):
    return rule(number, SetSourceMac(label), Output(1), Output(2))


def held(switch, kind):
    return [key for key in switch.entities if key[0] == kind]


@pytest.fixture(autouse=True)
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(session, "SWEEP_SECONDS", 0.02)


@pytest.fixture
def switch(runner):
    switch = FakeSwitch(device_id=1)
    runner.run(switch.start())
    yield switch
    runner.run(switch.stop())


@pytest.fixture
def connect(switch, drive):
    def start(hosts=4, **entry):
        driver = drive(star(hosts), {"s1": {"address": switch.address, **entry}})
        driver.connected = driver.expect(Connected)
        return driver

    return start


@pytest.mark.parametrize(("ports", "budget"), [(4, 2000), (48, 65535 // (4 * 48))])
def test_it_loads_the_pipeline_and_takes_the_budget_from_its_tables(switch, connect, ports, budget):
    features = Features(budget, group_budget=0, tables=2)
    up = dict.fromkeys(range(1, ports + 1), True)
    assert connect(ports).connected == Connected(DPID, features, up)
    assert switch.config.p4info.pkg_info.name == "closcast"
    assert len(held(switch, "own_ports")) == ports


def test_random_changes_never_leave_a_rule_pointing_at_nothing(switch, connect):
    driver, rng, expected = connect(), random.Random(1), {}
    tree = bytes.fromhex("01 0301 04 0241 06 00c2 01 00c2 03")
    assert header.forward(tree).keys() == {3}
    for _ in range(15):
        edits = []
        for _ in range(rng.randint(1, 12)):
            table, goto = rng.choice([(0, None), (0, 1), (1, None)])
            actions = random_actions(rng, [1, 2, 3, 4], None if goto else rng.choice([None, tree]))
            new = rule(rng.randrange(6), *actions, table=table, goto=goto)
            old = expected.pop(new.key, None)
            if old and rng.random() < 0.3:
                edits.append(Edit(old, None))
            else:
                edits.append(Edit(old, expected.setdefault(new.key, new)))
        assert isinstance(driver.write(DPID, *edits), Confirmed)
        if rng.random() < 0.5:
            assert driver.read(DPID) == expected
    driver.install(DPID)
    driver.until(lambda: len(switch.entities) == 5)  # Four hosts, and the group of all ports.
    assert not switch.refused


def test_a_change_is_one_write_to_the_rule_and_the_old_state_outlives_it(
    switch, connect, monkeypatch
):
    monkeypatch.setattr(session, "SWEEP_SECONDS", 3600)
    driver = connect()
    driver.install(DPID, labelled(1, 0xA))
    before, updates = dict(switch.entities), switch.updates
    driver.write(DPID, Edit(labelled(1, 0xA), labelled(1, 0xB)))
    assert switch.updates - updates == 3  # A treatment, a group, and the rule.
    assert [key[0] for key in before if switch.entities[key] != before[key]] == ["rules0"]


def test_rules_share_equal_groups_and_treatments(switch, connect):
    connect().install(DPID, *(labelled(number, number % 2) for number in range(50)))
    assert len(held(switch, "treatments")) == 2
    assert len(held(switch, "multicast_group_entry")) == 1 + 2


def test_a_bitmap_takes_an_entry_for_each_port_and_not_for_each_set(switch, connect):
    connect(24).install(DPID, rule(1, DecodeBitmap(tuple(range(1, 25)), 0xA)))
    assert len(held(switch, "treatments")) == 24


def test_a_restart_adopts_what_is_installed_without_a_write(switch, connect):
    wildcard = Rule(0, 0, Match(in_port=2, eth_src=Masked(0, 0)), (Output(IN_PORT),))
    rules = [wildcard, labelled(1, 0xA), rule(2, Output(3), goto=1), rule(2, Output(4), table=1)]
    first = connect()
    first.install(DPID, *rules)
    first.stop()
    updates, second = switch.updates, connect()
    assert second.read(DPID) == {rule.key: rule for rule in rules}
    assert (switch.pipelines_loaded, switch.updates) == (1, updates)
    second.write(DPID, Edit(None, labelled(3, 0xA)))
    assert switch.updates == updates + 1


def test_another_program_is_replaced(switch, connect):
    first = connect()
    first.install(DPID, labelled(1, 0xA))
    first.stop()
    switch.config.cookie.cookie += 1
    assert connect().read(DPID) == {}
    assert switch.pipelines_loaded == 2


def spoil_replicas(switch):
    group = switch.entities["multicast_group_entry", 2].packet_replication_engine_entry
    group.multicast_group_entry.replicas[0].egress_port = 4


def spoil_label(switch):
    (key,) = held(switch, "treatments")
    switch.entities[key].table_entry.action.action.params[1].value = b"\x0b"


def spoil_record(switch):
    (key,) = held(switch, "rules0")
    switch.entities[key].table_entry.metadata = b"someone else's"


def lose_group(switch):
    del switch.entities["multicast_group_entry", 2]


@pytest.mark.parametrize("spoil", [spoil_replicas, spoil_label, spoil_record, lose_group])
def test_an_altered_entry_reads_as_another_rule_and_can_be_repaired(switch, connect, spoil):
    driver, wanted = connect(), labelled(1, 0xA)
    driver.install(DPID, wanted)
    spoil(switch)
    assert driver.read(DPID)[wanted.key] != wanted
    driver.install(DPID, wanted)
    assert driver.read(DPID) == {wanted.key: wanted}


def test_a_full_table_is_reported_and_what_went_in_is_known(switch, connect):
    switch.room["rules0"] = 2
    driver = connect()
    answer = driver.write(DPID, *(Edit(None, labelled(n, n)) for n in range(3)))
    assert answer == Rejected(DPID, 0, "RESOURCE_EXHAUSTED: rules0 is full", "flows")
    driver.until(lambda: len(held(switch, "treatments")) == 2)
    assert len(driver.read(DPID)) == 2


def test_unused_entries_make_way_before_they_would_overflow(switch, connect, monkeypatch):
    monkeypatch.setattr(session.SwitchSession, "_size", lambda self, table: 8)
    switch.room["treatments"] = 8
    driver = connect()
    for label in range(0, 24, 4):
        edits = [Edit(None, labelled(n, label + n)) for n in range(4)]
        assert isinstance(driver.write(DPID, *edits), Confirmed)


@pytest.mark.parametrize(
    "entry",
    [
        GroupEntry(1, ()),
        rule(1, ToGroup(1)),
        rule(1, table=2),
        rule(1, table=1, goto=2),
        rule(1, Output(1), Output(1)),
        rule(1, DecodeBitmap(tuple(range(1, 26)), 0)),
    ],
)
def test_what_the_program_cannot_run_is_rejected_and_nothing_is_written(switch, connect, entry):
    driver = connect()
    answer = driver.write(DPID, Edit(None, labelled(2, 0xA)), Edit(None, entry))
    assert "the P4 program" in answer.reason
    assert driver.read(DPID) == {}
    assert not held(switch, "treatments")


def test_a_beat_is_confirmed_only_once_the_switch_itself_has_answered(switch, connect):
    driver = connect()
    updates = switch.updates
    switch.awake.clear()
    driver.shell.send(Write(DPID, 9, []))
    driver.run(asyncio.sleep(0.2))
    assert not any(isinstance(event, Confirmed) for event in driver.events)
    switch.awake.set()
    assert (driver.expect(Confirmed), switch.updates) == (Confirmed(DPID, 9), updates)


def test_packets_pass_both_ways(switch, connect):
    driver = connect()
    switch.packet_in(3, b"to the controller")
    assert driver.expect(PacketIn) == PacketIn(DPID, 3, b"to the controller")
    driver.shell.send(PacketOut(DPID, 2, b"to a host"))
    driver.until(switch.packets_out.qsize)
    assert switch.packets_out.get_nowait() == (2, b"to a host")


def test_a_new_host_is_wired_in(switch, connect):
    driver, back = connect(), rule(1, Output(IN_PORT))
    driver.install(DPID, back)
    driver.shell.rewire(star(5))
    assert driver.read(DPID) == {back.key: back}
    assert len(held(switch, "own_ports")) == 5


def test_a_new_switch_without_an_address_leaves_the_others_running(switch, connect, caplog):
    driver, grown = connect(), star(5)
    driver.shell.rewire(Fabric([*grown.switches, Switch("s2", 8)], grown.hosts, grown.links))
    driver.until(lambda: len(held(switch, "own_ports")) == 5)
    assert "the fabric's switch 's2' is missing" in caplog.text


def test_it_dials_again_after_a_reboot_and_on_request(switch, connect):
    driver = connect()
    driver.install(DPID, labelled(1, 0xA))
    driver.shell.send(Disconnect(DPID))
    driver.expect(Disconnected)
    driver.expect(Connected)
    assert len(driver.read(DPID)) == 1

    driver.run(switch.stop())
    driver.expect(Disconnected)
    switch.config = None
    driver.run(switch.start())
    driver.expect(Connected)
    assert driver.read(DPID) == {}


def test_a_second_controller_waits_for_the_first_to_leave(switch, connect, drive):
    first = connect()
    second = drive(star(4), {"s1": {"address": switch.address}})
    assert "s1 has another primary controller" in second.expect(Rival).problem
    assert not second.events
    first.stop()
    assert second.expect(Connected).dpid == DPID


def test_a_wrong_device_id_is_logged_in_one_line(switch, drive, caplog):
    driver = drive(star(4), {"s1": {"address": switch.address, "device_id": 2}})
    driver.until(lambda: "no such device id" in caplog.text)
    assert "s1" in caplog.text
    assert "Traceback" not in caplog.text


def test_ports_through_gnmi(runner, drive):
    counters = {"in-unicast-pkts": 1, "in-multicast-pkts": 2, "in-octets": 300, "out-octets": 40}
    switch = FakeSwitch(1, FakePorts(4, counters))
    runner.run(switch.start())
    driver = drive(star(4), {"s1": {"address": switch.address}})
    driver.expect(Connected)
    for status, up in [("DOWN", False), ("UP", True)]:
        switch.ports.set_status(3, status)
        assert driver.expect(PortChanged) == PortChanged(DPID, 3, up)
    assert driver.run(driver.shell.port_counts())[DPID][2] == PortCounts(3, 0, 300, 40)
    runner.run(switch.stop())


def test_ports_that_are_local_interfaces(connect):
    driver = connect(interfaces={1: "lo", 2: "no-such-thing"})
    assert driver.connected.ports == {1: True, 2: False, 3: True, 4: True}
    counts = driver.run(driver.shell.port_counts())[DPID]
    assert counts.keys() == {1}
    assert counts[1].rx_bytes > counts[1].rx_packets > 0  # The gRPC connection itself.


def test_mutual_tls(runner, drive, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=s1"
    command = [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    switch = FakeSwitch(1)
    both = finsy.GRPCCredentialsTLS(cacert=cert, cert=cert, private_key=key)
    runner.run(switch.start(both.to_server_credentials()))
    tls = {"ca": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
    assert drive(star(4), {"s1": {"address": switch.address}}, tls=tls).expect(Connected)
    runner.run(switch.stop())
