import random
from dataclasses import replace

import pytest

from closcast.fabric import load_fabric
from closcast.fabric.model import Fabric, Host, Link, Switch
from closcast.rules.model import header


def programmable(spec, but=()):
    fabric = load_fabric(spec)
    switches = [replace(s, programmable=s.name not in but) for s in fabric.switches]
    return Fabric(switches, fabric.hosts, fabric.links)


def tree_to(fabric, root, hosts, rng):
    """Each switch's downstream links, on a random tree of shortest paths."""
    parents, queue = {root: None}, [root]
    for node in queue:
        for neighbour, link in rng.sample(fabric.adjacent[node], len(fabric.adjacent[node])):
            if neighbour not in parents:
                parents[neighbour] = link
                queue.append(neighbour)
    outputs = {root: []}
    for node in hosts:
        while (link := parents.pop(node, None)) is not None:
            node = fabric.peer(node, link)
            outputs.setdefault(node, []).append(link)
    return outputs


def everyone(fabric):
    return tree_to(fabric, 0, range(len(fabric.switches), len(fabric.names)), random.Random(0))


def crossed(fabric, switch, tree):
    """Each link that the packet takes, with the header that it carries there."""
    for port, onward in header.forward(tree).items():
        link = fabric.ports[switch][port]
        yield link, onward
        if onward:
            yield from crossed(fabric, fabric.peer(switch, link), onward)


def two_switches(port):
    switches = [Switch("a", 1, programmable=True), Switch("b", 2, programmable=True)]
    links = [Link("a", 1, "b", 200), Link("b", port, "h1", 0)]
    return Fabric(switches, [Host("h1", "10.0.0.1", "02:00:00:00:00:01")], links)


def test_the_format_is_fixed():
    fabric = programmable("leafspine:spines=1,leaves=3,hosts=2")
    hosts = [fabric.index[name] for name in ("h2", "h3", "h5", "h6")]
    packed = header.pack(fabric, 0, tree_to(fabric, 0, hosts, random.Random(0)))
    version, leaf1, spine1, leaf2, leaf3 = "01", "0301 04", "0241 06", "00c2 01", "00c2 03"
    assert packed == bytes.fromhex(version + leaf1 + spine1 + leaf2 + leaf3)


@pytest.mark.parametrize(
    "spec",
    ["fattree:k=6", "leafspine:spines=2,leaves=12,hosts=20", "mesh:rows=5,cols=5", "dragonfly:p=2"],
)
def test_a_packet_takes_each_link_of_its_tree_once(spec):
    fabric, rng = programmable(spec), random.Random(spec)
    hosts = range(len(fabric.switches), len(fabric.names))
    for _ in range(50):
        root = fabric.leaf(rng.choice(hosts))
        outputs = tree_to(fabric, root, rng.sample(hosts, rng.randint(1, 25)), rng)
        packed = header.pack(fabric, root, outputs)
        to_hosts = {link for link, ends in enumerate(fabric.ends) if max(ends) in hosts}
        tree = {link for links in outputs.values() for link in links}
        taken = list(crossed(fabric, root, packed))

        assert sorted(link for link, _ in taken) == sorted(tree - (to_hosts & set(outputs[root])))
        sizes = {link: len(onward) for link, onward in taken if onward}
        assert sizes.keys() == tree - to_hosts
        assert header.total_bytes(packed) == sum(sizes.values())


def test_the_largest_header_fits_and_the_next_does_not():

    fabric = programmable("leafspine:spines=1,leaves=64,hosts=48")
    outputs = everyone(fabric)
    size = 1 + (2 + 7) + (2 + 8) + 63 * (2 + 6)  # Version, root, spine, other leaves.
    for leaf in range(1, 1 + size - header.MAX_BYTES):
        assert header.pack(fabric, 0, outputs) is None
        outputs[leaf] = [link for link in outputs[leaf] if fabric.port(leaf, link) <= 40]
    assert len(header.pack(fabric, 0, outputs)) == header.MAX_BYTES


@pytest.mark.parametrize(("leaves", "fits"), [(65, True), (66, False)])
def test_the_branches_of_one_switch_are_limited(leaves, fits):
    fabric = programmable(f"leafspine:spines=1,leaves={leaves},hosts=1")
    assert (header.pack(fabric, 0, everyone(fabric)) is not None) == fits


def test_the_highest_port():
    packed = header.pack(two_switches(128), 0, {0: [0], 1: [1]})
    assert header.forward(header.forward(packed)[1]) == {128: b""}
    assert header.pack(two_switches(129), 0, {0: [0], 1: [1]}) is None


@pytest.mark.parametrize("plain", ["leaf1", "spine1", "leaf2"])
def test_every_switch_of_the_tree_must_be_programmable(plain):
    fabric = programmable("leafspine:spines=1,leaves=2,hosts=1", but=[plain])
    assert header.pack(fabric, 0, everyone(fabric)) is None
