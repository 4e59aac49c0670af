"""The real daemon, and switches that are not Open vSwitch."""

import json
import math
import random
import subprocess
import sys
from contextlib import ExitStack

import pytest
from mock_switch import MockSwitch, no_in_port, no_late_rewrite, no_mask, one_output
from os_ken.ofproto import ofproto_v1_3 as ofp
from scapy.layers.l2 import ARP, Ether

from closcast.client import Client
from closcast.fabric import load_fabric
from closcast.mininet_topos.waiting import wait_until
from closcast.rules.walk import Walker

SPEC = "leafspine:spines=2,leaves=3,hosts=3"
FABRIC = load_fabric(SPEC)
HOSTS = [host.name for host in FABRIC.hosts]


class Bench:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.client = Client(str(folder / "api.sock"))
        self.switches = {
            switch.name: MockSwitch(switch.dpid, FABRIC.ports[node])
            for node, switch in enumerate(FABRIC.switches)
        }

    def start(self, *flags):
        own = ["--listen=127.0.0.1:0", f"--api={self.client.address}", "--flap-hold=0"]
        command = [sys.executable, "-m", "closcast", "serve", SPEC, "--state=state.db"]
        self.daemon = subprocess.Popen(
            [*command, *own, *flags], cwd=self._folder, stdout=subprocess.PIPE
        )
        self._stack.callback(self.stop)
        self.address = json.loads(self.daemon.stdout.readline())["switches"]
        for switch in self.switches.values():
            switch.connect(self.address)
        self.client.wait_ready()

    def stop(self):
        with self.daemon:
            self.daemon.kill()
        for switch in self.switches.values():
            switch.close()

    def add_groups(self, count):
        rng = random.Random(count)
        members = [rng.sample(HOSTS, 5) for _ in range(count)]
        return self.client.add_groups(
            {"name": f"g{n}", "receivers": five, "senders": [five[:1], five, None][n % 3]}
            for n, five in enumerate(members)
        )

    def check_delivery(self):
        walker = Walker(FABRIC, {name: switch.table for name, switch in self.switches.items()})
        served = [group for group in self.client.groups() if not group["refused"]]
        assert served
        for group in served:
            for sender in group["senders"] or HOSTS:
                received = walker.walk(sender, group["address"]).received
                assert sorted(received.elements()) == sorted({*group["receivers"]} - {sender})
        assert self.client.differences() == []

    def lacks(self, name):
        [switch] = (one for one in self.client.status()["switches"] if one["name"] == name)
        return switch["lacks"]

    def unused_links(self):
        return [link["link"] for link in self.client.status()["links"]]


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)


def arp_request():
    first, second, *_ = FABRIC.hosts
    return bytes(Ether(src=first.mac) / ARP(hwsrc=first.mac, psrc=first.ip, pdst=second.ip))


@pytest.mark.parametrize(
    ("objection", "groups", "lack"),
    [
        (no_late_rewrite, 1000, "rewrites after an output"),
        (no_late_rewrite, 0, "rewrites after an output"),
        (one_output, 1000, "several outputs in a rule"),
        (no_in_port, 1000, "output to IN_PORT"),
        (no_mask, 1000, "masks on the source MAC"),
    ],
)
@pytest.mark.parametrize("who", ["spine", ""])
def test_a_refusal_teaches_what_the_switch_can_do(bench, who, objection, groups, lack):
    limited = [name for name in bench.switches if name.startswith(who)]
    for name in limited:
        bench.switches[name].objection, bench.switches[name].most_groups = objection, groups
    bench.start("--encoding=bitmap")
    assert not bench.add_groups(12)["refused"]
    bench.client.wait_ready()
    bench.check_delivery()
    assert [lack] in map(bench.lacks, limited)
    assert bench.client.status()["problems"] == []

    bench.stop()
    before = [switch.flow_mods for switch in bench.switches.values()]
    bench.start("--encoding=bitmap")
    assert [switch.flow_mods for switch in bench.switches.values()] == before


def test_rules_that_make_the_same_copies_share_a_group_entry_within_the_budget(bench):
    for switch in bench.switches.values():
        switch.objection = one_output
    bench.start("--encoding=exact", "--group-budget=6")
    alike = [{"name": f"alike{n}", "receivers": HOSTS[1:], "senders": ["h1"]} for n in range(20)]
    assert not bench.client.add_groups(alike)["refused"]
    assert bench.add_groups(40)["refused"]
    bench.client.wait_ready()
    assert max(len(switch.groups) for switch in bench.switches.values()) <= 6
    assert not any(bench.client.group(group["name"])["refused"] for group in alike)
    bench.check_delivery()
    bench.client.remove_groups([group["name"] for group in bench.client.groups()])
    assert max(len(switch.groups) for switch in bench.switches.values()) == 1


@pytest.mark.parametrize("channel", [0, 1])
def test_a_packet_in_with_a_strange_field_is_relayed_on_any_connection(bench, channel):
    bench.start()
    leaf = bench.switches["leaf1"]
    leaf.connect(bench.address, auxiliary=1)

    def is_relayed():
        leaf.packet_in(1, arp_request(), channel)
        return (2, arp_request()) in leaf.frames

    wait_until(is_relayed, "the request to reach its target")
    bench.add_groups(3)
    assert bench.client.health()["ready"]
    assert leaf.hang_ups == 0


@pytest.mark.parametrize("poll", [0, 0.5])
def test_a_port_that_comes_up_unannounced_is_found_by_its_packets_or_a_poll(bench, poll):
    leaf = bench.switches["leaf1"]
    leaf.states[1] = ofp.OFPPS_LINK_DOWN
    bench.start(f"--poll={poll}")
    assert len(bench.unused_links()) == 1
    leaf.states[1] = 0
    if not poll:
        leaf.packet_in(1, arp_request())
    wait_until(lambda: not bench.unused_links(), "the port to count as up")


def test_a_port_that_is_not_live_is_down_on_a_switch_that_says_which_are(bench):
    spine = bench.switches["spine1"]
    spine.states = dict.fromkeys(spine.states, ofp.OFPPS_LIVE)
    bench.start()
    assert bench.unused_links() == []
    spine.states[1] = 0
    spine.announce(1)
    [link] = wait_until(bench.unused_links, "the link to count as down")
    assert "spine1:1" in link


@pytest.mark.parametrize("refusals", [2, math.inf])
def test_a_refusal_to_list_flows_never_reads_as_an_empty_table(bench, refusals):
    bench.start()
    bench.add_groups(6)
    leaf = bench.switches["leaf1"]
    held = leaf.table
    bench.stop()
    leaf.refusals_to_list, before = refusals, leaf.flow_mods
    key, flow = next(iter(leaf.flows.items()))
    if refusals == math.inf:
        leaf.flows[(*key, "stale")] = flow[:12] + b"\x00\x07" + flow[14:]
    bench.start()
    assert leaf.table == held
    assert (leaf.flow_mods == before) == (refusals == 2)
    assert bench.lacks("leaf1") == ["flow statistics"] * (refusals == math.inf)
