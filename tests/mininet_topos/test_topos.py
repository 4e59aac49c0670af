"""A fabric keeps its ports and addresses in Mininet, under names that Linux takes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from closcast.fabric import Fabric, Host, Link, Switch, load_fabric
from closcast.mininet_topos import topos
from closcast.mininet_topos.wiring import Wiring


@pytest.mark.parametrize(
    ("topo", "spec"),
    [
        (lambda: topos.LeafSpineTopo(2, 3, hosts=2), "leafspine:spines=2,leaves=3,hosts=2"),
        (lambda: topos.FatTreeTopo(k=4, rate="20Mbit"), "fattree:k=4,rate=20Mbit"),
        (lambda: topos.DragonflyTopo(1, 2, 1), "dragonfly:p=1,a=2,h=1"),
        (lambda: topos.MeshTopo(2, 3), "mesh:rows=2,cols=3"),
    ],
)
def test_a_topo_has_the_ports_and_addresses_of_its_fabric(topo, spec):
    topo, fabric = topo(), load_fabric(spec)
    assert {s: int(topo.nodeInfo(s)["dpid"], 16) for s in topo.switches()} == {
        s.name: s.dpid for s in fabric.switches
    }
    assert {h: topo.nodeInfo(h) for h in topo.hosts()} == {
        h.name: {"ip": f"{h.ip}/8", "mac": h.mac} for h in fabric.hosts
    }
    assert {
        (i["node1"], i["port1"], i["node2"], i["port2"], i.get("bw"))
        for *_, i in topo.links(withInfo=True)
    } == {(k.a, k.a_port, k.b, k.b_port, k.rate and k.rate / 1e6) for k in fabric.links}


NAMES = st.sampled_from(["s1", "s2", "h1", "h2", "lo", "s1-eth1", "a" * 11]) | st.text(min_size=1)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(NAMES, min_size=4, max_size=4, unique=True))
def test_any_names_give_distinct_interfaces_that_linux_takes(names):
    a, b, c, d = names
    wiring = Wiring(
        Fabric(
            [Switch(a, 1), Switch(b, 2)],
            [Host(c, "10.0.0.1", "02:00:00:00:00:01"), Host(d, "10.0.0.2", "02:00:00:00:00:02")],
            [Link(c, 0, a, 1), Link(d, 0, b, 1), Link(a, 65000, b, 2)],
        )
    )
    interfaces = [port.interface for ends in wiring.ends for port in ends]
    used = [*wiring.names.values(), *interfaces, "lo"]
    assert len(set(used)) == len(used)
    for name in used:
        assert len(name) <= 15 and name.isascii()
        assert name.replace("-", "").replace("_", "").isalnum()
