"""The packet walk agrees with Open vSwitch's own `ofproto/trace`, on rules that it never made."""

import random
import re
from collections import Counter

import pytest

from closcast.fabric import Group
from closcast.rules.plan.offline import plan

pytestmark = pytest.mark.fabric("fattree:k=4", target="dummy", daemon=False)


def traced(lab, sender, address):
    """The switches that a packet enters, and the hosts that get a copy."""
    port = lab.wiring.other_end(lab.wiring.ports[sender][0])
    host = lab.fabric.host(lab.fabric.index[sender])
    packet = (
        f"in_port={port.number},udp,dl_src={host.mac},dl_dst=01:00:5e:00:01:01,"
        f"nw_src={host.ip},nw_dst={address},nw_ttl=1"
    )
    text = lab.run(["ovs-appctl", "ofproto/trace", "--names", port.owner, packet]).stdout
    peers = {port.interface: port.peer for port in lab.wiring.switch_ports}
    outputs = re.findall(r"\w+-eth\d+", text.rpartition("Datapath actions:")[2])
    return Counter(re.findall(r'bridge\("(\w+)"\)', text)), Counter(map(peers.get, outputs))


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "exact"},
        {"encoding": "bitmap"},
        {"encoding": "prefix"},
        {"encoding": "merge", "flow_budget": 34},
        {"encoding": "auto", "flow_budget": 32},
    ],
    ids=lambda options: options["encoding"],
)
def test_the_walk_agrees_with_open_vswitch(lab, options, tmp_path):
    chance, hosts = random.Random(4), [host.name for host in lab.fabric.hosts]
    groups = [
        Group(
            f"g{number}",
            tuple(chance.sample(hosts, chance.randint(2, 12))),
            tuple(chance.sample(hosts, 1 + number % 2 * 2)),
        )
        for number in range(40)
    ]
    planned = plan(lab.fabric, groups, **options)
    assert not planned.refused
    planned.export(tmp_path)
    each = f"for s in {' '.join(switch.name for switch in lab.fabric.switches)}; do {{}}; done"
    ofctl = "ovs-ofctl -O OpenFlow13"
    load = f"{ofctl} add-groups $s {tmp_path}/$s.groups; {ofctl} add-flows $s {tmp_path}/$s.flows"
    lab.run("set -e; " + each.format(load))
    for group in planned.groups.values():
        sender = chance.choice(group.senders)
        walk = planned.walk(sender, group.name)
        switches, received = traced(lab, sender, group.address)
        assert received == walk.received
        assert switches == Counter(hop.switch for hop in walk.hops)
    lab.run(each.format(f"{ofctl} del-flows $s; {ofctl} del-groups $s"))
