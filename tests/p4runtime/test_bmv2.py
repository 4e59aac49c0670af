"""The compiled program and the shell on real BMv2, with the packet walk as the judge.

The delivery, byte-count and collective tests run there too, with `--lab-target bmv2`. These are the
cases that only the P4 program has, and action lists that no planner would think of.
"""

import json
import random
import threading
from collections import Counter
from ipaddress import IPv4Address
from itertools import pairwise

import pytest
from p4runtime.driver import random_actions
from scapy.layers.inet import IP, UDP, Ether, IPOption_Router_Alert
from scapy.layers.l2 import Dot1Q

from closcast.controller.events import (
    Connected,
    Edit,
    PacketIn,
    PacketOut,
    Read,
    Rejected,
    TableRead,
)
from closcast.fabric.model import Fabric, Host, Link, Switch
from closcast.rules.model import header
from closcast.rules.model.table import (
    IPV4,
    Masked,
    Match,
    Output,
    PushHeader,
    Rule,
    RuleTable,
    SetSourceMac,
)
from closcast.rules.walk import walk

GROUP = "239.1.2.3"
TO_GROUP = Match(eth_type=IPV4, ip_dst=Masked(int(IPv4Address(GROUP)), 0xFFFFFFFF))
LEAF1 = 1
"""Its dpid. Hosts are on ports 1 to 3, and spines on 4 and 5."""

pytestmark = pytest.mark.fabric("leafspine:spines=2,leaves=3,hosts=3", target="bmv2", daemon=False)


@pytest.fixture
def connect(drive):
    def start(lab):
        switches = json.loads((lab.directory / "p4runtime.json").read_text())["switches"]
        for entry in switches.values():
            del entry["interfaces"]  # They are in the lab's namespace, and this shell is not.
        driver = drive(lab.fabric, switches)
        for _ in switches:
            driver.expect(Connected)
        return driver

    return start


@pytest.fixture
def driver(lab, connect):
    driver = connect(lab)
    yield driver
    driver.install(LEAF1)  # So that the next test can have the same lab.


def frame(host, payload=b"data", source=None, address=GROUP, **ip):
    group = int(IPv4Address(address)) & 0x7FFFFF
    ether = Ether(src=source or host.mac, dst=(0x01005E << 24 | group).to_bytes(6).hex(":"))
    return ether / IP(src=host.ip, dst=address, **ip) / UDP(sport=9, dport=9) / payload


def check_against_walk(lab, driver, rules, sender, payload, source=0x020000000001, **ip):
    """Every link must carry the very frames that the walk predicts, checksums and all."""
    host, expected = lab[sender], Counter()
    tables = {"leaf1": RuleTable({rule.key: rule for rule in rules})}
    predicted = walk(lab.fabric, tables, sender, GROUP, eth_src=source)
    for hop in predicted.hops:
        for port, packet in hop.outputs:
            mac, address = packet.eth_src.to_bytes(6).hex(":"), str(IPv4Address(packet.ip_dst))
            data = bytes(frame(host, payload, mac, address, **ip))
            if packet.header:
                data = data[:12] + header.ETH_TYPE.to_bytes(2) + packet.header + data[14:]
            link = lab.fabric.ports[lab.fabric.node(hop.switch)].get(port, "controller")
            expected[hop.switch, link, data] += 1

    driver.install(LEAF1, *rules)
    assert driver.read(LEAF1) == tables["leaf1"].rules
    with lab.capture() as capture:
        host.send(frame(host, payload, source.to_bytes(6).hex(":"), **ip))
        capture.wait(predicted.crossings)
    seen = Counter((f.source, f.link, f.data) for f in capture.frames if f.source != sender)
    seen.update(("leaf1", "controller", driver.expect(PacketIn).frame) for _ in predicted.punts)
    assert seen == expected


def test_random_action_lists_do_what_the_walk_says(lab, driver):
    rng = random.Random(7)
    for _ in range(25):
        ports = [1, 2, 3, 4, 5]
        rules = [Rule(0, 5, TO_GROUP, random_actions(rng, ports), rng.choice([None, 1]))]
        for bit in (0, 1):
            rules.append(Rule(1, 5, Match(eth_src=Masked(bit, 1)), random_actions(rng, ports)))
        options = rng.choice([[], [IPOption_Router_Alert()]])
        source = 0x02 << 40 | rng.getrandbits(3)
        sender, payload = rng.choice(["h1", "h2"]), rng.randbytes(rng.randint(1, 1400))
        check_against_walk(lab, driver, rules, sender, payload, source, options=options)


def tree_of(fabric, *paths):
    outputs = {}
    for path in paths:
        nodes = [fabric.node(name) for name in path.split()]
        for here, there in pairwise(nodes):
            link = next(link for neighbour, link in fabric.adjacent[here] if neighbour == there)
            outputs.setdefault(here, {})[link] = None
    return header.pack(fabric, 0, {switch: list(links) for switch, links in outputs.items()})


def pushing(tree):
    return Rule(0, 5, TO_GROUP, (Output(2), PushHeader(tree), *map(Output, header.forward(tree))))


@pytest.mark.parametrize(
    "paths",
    [
        ["leaf1 spine2 leaf2 h4", "leaf2 h6", "spine2 leaf3 h8"],
        ["leaf1 spine1 leaf3 h7", "leaf1 spine2 leaf2 h5"],
        ["leaf1 spine1 leaf2 h4", "leaf2 spine2 leaf3 h9"],
    ],
    ids=["one branch", "two branches", "a leaf in transit"],
)
def test_a_header_carries_a_full_frame_with_no_rule_beyond_the_first_leaf(lab, driver, paths):
    check_against_walk(lab, driver, [pushing(tree_of(lab.fabric, *paths))], "h1", bytes(1472))


def test_the_largest_header(lab, driver):
    """Most of its branches are for ports that this small spine does not have."""

    def part(width, hosts=0, branches=0, rest=b""):
        size = 2 + width + len(rest)
        head = size << 6 | width - 1 << 2 | (2 if hosts else 1)
        return head.to_bytes(2) + (hosts or branches).to_bytes(width) + rest

    absent = [part(6, hosts=1)] * 50 + [part(5, hosts=1)] * 12
    ports = 0b110 | (1 << 62) - 1 << 66
    spine = part(16, branches=ports, rest=b"".join([part(1, 0b101), part(1, 0b010), *absent]))
    tree = header.VERSION + part(1, branches=1 << 3, rest=spine)
    assert len(tree) == header.MAX_BYTES
    driver.install(LEAF1, pushing(tree))
    with lab.capture() as capture:
        lab["h1"].send(frame(lab["h1"], bytes(1472)))
        capture.wait(8)
    plain = bytes(frame(lab["h1"], bytes(1472)))
    assert sorted(f.target for f in capture.frames if f.data == plain) == [
        *("h2", "h4", "h6", "h8", "leaf1")
    ]


def test_a_rule_counts_its_bytes(lab, driver):
    rule = Rule(0, 5, TO_GROUP, (Output(2),))
    check_against_walk(lab, driver, [rule], "h1", bytes(958))
    driver.shell.send(Read(LEAF1))
    assert driver.expect(TableRead).byte_counts == {rule.key: 1000}


def test_a_header_or_a_vlan_tag_from_a_host_goes_nowhere(lab, driver):
    driver.install(LEAF1, Rule(0, 0, Match(), (Output(2),)))
    plain = frame(lab["h1"])
    tree = tree_of(lab.fabric, "leaf1 spine1 leaf2 h4")
    forged = Ether(type=header.ETH_TYPE, dst=plain.dst) / (tree + bytes(plain[IP]))
    with lab.capture() as capture:
        lab["h1"].send([forged, Ether(dst=plain.dst) / Dot1Q(vlan=5) / plain[IP], plain])
        capture.wait(at="h2")
    assert [(f.target, f.data) for f in capture.frames if f.source != "h1"] == [
        ("h2", bytes(plain))
    ]


def test_a_packet_from_the_controller_leaves_as_it_is(lab, driver):
    data = bytes(frame(lab["h1"]))
    with lab.capture() as capture:
        driver.shell.send(PacketOut(LEAF1, 3, data))
        driver.until(lambda: capture.frames)
    assert [(f.target, f.data) for f in capture.frames] == [("h3", data)]


def test_changes_in_place_lose_and_repeat_nothing(lab, driver):
    trees = [tree_of(lab.fabric, f"leaf1 spine{n} leaf2 h4") for n in (1, 2)]
    rule, sent, done = pushing(trees[0]), [], threading.Event()
    template = bytes(frame(lab["h1"], bytes(4)))[:-4]

    def stream():
        while not done.wait(0.004):
            sent.append(template + len(sent).to_bytes(4))
            lab["h1"].send(sent[-1])

    driver.install(LEAF1, rule)
    with lab.capture() as capture:
        sender = threading.Thread(target=stream)
        sender.start()
        for label in range(1, 60):
            new = pushing(trees[label % 2])
            old, rule = rule, new._replace(actions=(SetSourceMac(2 << 40 | label), *new.actions))
            driver.write(LEAF1, Edit(old, rule))
            driver.until(lambda least=8 * label: len(sent) > least)
        done.set()
        sender.join()
        capture.wait(len(sent), at="h4")
    for host in ("h2", "h4"):
        arrived = [f.data[12:] for f in capture.frames if f.target == host]
        assert sorted(arrived) == [data[12:] for data in sent]


def test_a_new_shell_adopts_what_the_last_one_left(lab, connect):
    rng = random.Random(3)
    rules = [Rule(0, n, TO_GROUP, random_actions(rng, [1, 2, 3]), n % 2 or None) for n in range(20)]
    rules.append(pushing(tree_of(lab.fabric, "leaf1 spine1 leaf2 h4"))._replace(priority=99))
    first = connect(lab)
    first.install(LEAF1, *rules)
    first.stop()
    second = connect(lab)
    assert second.read(LEAF1) == {rule.key: rule for rule in rules}
    assert len(lab.flows("leaf1")) == len(rules)
    second.install(LEAF1)


@pytest.mark.fabric("leafspine:spines=1,leaves=1", target="bmv2", daemon=False, table_size=3)
def test_the_switch_itself_enforces_a_flow_limit(lab, driver):
    answer = driver.write(LEAF1, *(Edit(None, Rule(0, n, Match())) for n in range(4)))
    assert isinstance(answer, Rejected)
    assert answer.lack == "flows", answer
    assert len(lab.flows("leaf1")) == 3


def high_ports():
    """leaf1 - spine1 - four leaves, on ports all over the range of a bitmap."""
    ports = [9, 64, 65, 128]
    names = ["leaf1", "spine1", *(f"leaf{n}" for n in range(2, 6))]
    links = [Link("leaf1", 1, "h1", 0), Link("leaf1", 2, "h2", 0), Link("leaf1", 100, "spine1", 1)]
    for n, port in enumerate(ports, 2):
        links += [Link("spine1", port, f"leaf{n}", 1), Link(f"leaf{n}", port, f"h{n + 1}", 0)]
    hosts = [Host(f"h{n}", f"10.0.0.{n}", f"02:00:00:00:00:0{n}") for n in range(1, 7)]
    return Fabric([Switch(name, dpid) for dpid, name in enumerate(names, 1)], hosts, links)


@pytest.mark.fabric(high_ports(), target="bmv2", daemon=False)
def test_each_branch_gets_its_own_part_on_high_ports(lab, driver):
    for leaves in ([2, 3, 4, 5], [3, 5], [4]):
        tree = tree_of(lab.fabric, *(f"leaf1 spine1 leaf{n} h{n + 1}" for n in leaves))
        check_against_walk(lab, driver, [pushing(tree)], "h1", b"data")
