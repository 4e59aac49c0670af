import json

import networkx
import pytest

from closcast.errors import InputError
from closcast.fabric import Host, Link, fabric_document, load_fabric
from closcast.fabric.plugins import resolve

CONTAINERLAB = """\
name: two
topology:
  defaults: {kind: nokia_srlinux}
  groups: {servers: {kind: linux}}
  nodes:
    leaf:
    spine: {kind: arista_ceos}
    client1: {kind: Linux}
    client2: {group: servers}
    grafana: {kind: linux}
  links:
    - endpoints: ["leaf:e1-49", "spine:Ethernet1/1"]
    - endpoints: ["leaf:ethernet-1/50", "spine:Ethernet2/1"]
    - endpoints: ["client1:eth1", "leaf:e1-3"]
    - type: veth
      endpoints: [{node: client2, interface: eth1}, {node: leaf, interface: e1-4}]
    - endpoints: ["leaf:e1-9", "host:tap"]
    - {type: dummy, endpoint: {node: leaf, interface: e1-10}}
"""


def test_containerlab(saved):
    fabric = load_fabric(saved(CONTAINERLAB, "two.clab.yml"))
    assert [(host.name, host.ip) for host in fabric.hosts] == [
        ("client1", "10.0.0.1"),
        ("client2", "10.0.0.2"),
    ]
    assert [fabric.link_name(link) for link in range(len(fabric.links))] == [
        "leaf:49-spine:1",
        "leaf:50-spine:2",
        "client1:1-leaf:3",
        "client2:1-leaf:4",
    ]


@pytest.mark.parametrize(
    ("typed", "message"),
    [("laef:e1-3", "did you mean 'leaf'"), ("leaf:e1-49", "used twice"), ("leaf", "an interface")],
)
def test_errors_in_containerlab(saved, typed, message):
    with pytest.raises(InputError, match=rf"^f.yaml:14: topology.links\[2\].*{message}"):
        load_fabric(saved(CONTAINERLAB.replace("leaf:e1-3", typed)))


def test_a_misspelt_linux_does_not_become_a_switch(saved):
    with pytest.raises(InputError, match=r"^f.yaml:8: .*did you mean 'linux'"):
        load_fabric(saved(CONTAINERLAB.replace("Linux", "linx")))


def graphml(saved, graph):
    return load_fabric(saved("\r\n".join(networkx.generate_graphml(graph)), "f.graphml"))


def test_graphml_of_only_switches_with_labels_and_parallel_links(saved):
    graph = networkx.MultiGraph()
    for node, label in enumerate(["Washington, DC", "Zürich", "None", "None"]):
        graph.add_node(node, label=label, type="Router")
    graph.add_edges_from([(0, 1), (0, 1), (1, 2), (2, 3), (3, 3)], LinkSpeedRaw=1e10)
    fabric = graphml(saved, graph)
    assert fabric.names[:4] == ["Washington_ DC", "Zürich", "None_2", "None_3"]
    assert [fabric.leaf(fabric.index[f"h{n}"]) for n in (1, 2, 3, 4)] == [0, 1, 2, 3]
    assert fabric.ends[:4] == [(0, 1), (0, 1), (1, 2), (2, 3)]
    assert [link.rate for link in fabric.links] == [1e10] * 4 + [None] * 4


def test_directed_graphml_with_hosts_and_our_keys(saved):
    graph = networkx.DiGraph()
    graph.add_node("s", dpid="0x1a", flow_budget=64)
    graph.add_node("a", type="Host", ip="10.1.1.1")
    graph.add_edges_from([("s", "a"), ("a", "s")], bw=10, delay="1ms", cost=3)
    fabric = graphml(saved, graph)
    assert (fabric.switches[0].dpid, fabric.switches[0].flow_budget) == (26, 64)
    assert fabric.hosts == (Host("a", "10.1.1.1", "02:00:00:00:00:01", mac_is_assumed=True),)
    assert fabric.links == (Link("s", 1, "a", 0, 10e6, 0.001, 3),)


ENTITY_BOMB = '<!DOCTYPE g [<!ENTITY a0 "x">{}]><graphml>&a12;</graphml>'.format(
    "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 9}">' for n in range(12))
)


@pytest.mark.parametrize("text", ["<graphml><graph>", "<html></html>", ENTITY_BOMB], ids=range(3))
def test_what_is_not_graphml(saved, text):
    with pytest.raises(InputError, match=r"^f.xml: not valid GraphML"):
        load_fabric(saved(text, "f.xml"))


TOPO = """\
from mininet.net import Mininet
from mininet.topo import Topo

class Pair(Topo):
    def build(self, n=1, bw=10):
        print("building")
        self.addSwitch("s7")
        self.addSwitch("core", dpid="0000000000000010")
        self.addLink("s7", "core", port1=9, port2=4, bw=bw, delay="5ms")
        self.addLink("s7", "core", port1=10, port2=5, loss=1)
        for number in range(n, 0, -1):
            self.addLink(self.addHost(f"h{number}"), "s7")
        self.addLink(self.addHost("web", ip="10.9.0.1/24", mac="00:00:00:00:09:01"), "core")

topos = {"pair": lambda n: Pair(n=n)}
if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


def test_a_mininet_topo_keeps_its_ports_dpids_and_addresses(saved, capsys, caplog):
    fabric = load_fabric(saved(TOPO, "controller.py") + ":Pair,n=2,bw=0.5")
    assert {switch.name: switch.dpid for switch in fabric.switches} == {"core": 16, "s7": 7}
    assert fabric.hosts == (
        Host("h1", "10.0.0.1", "00:00:00:00:00:01"),
        Host("h2", "10.0.0.2", "00:00:00:00:00:02"),
        Host("web", "10.9.0.1", "00:00:00:00:09:01"),
    )
    assert set(fabric.links) == {
        Link("s7", 9, "core", 4, rate=5e5, delay=0.005),
        Link("s7", 10, "core", 5),
        Link("h2", 0, "s7", 3),
        Link("h1", 0, "s7", 4),
        Link("web", 0, "core", 3),
    }
    assert json.dumps(fabric_document(fabric))
    assert not capsys.readouterr().out and "ignoring links' loss" in caplog.text
    assert len(load_fabric("controller.py:pair,3").hosts) == 4


def test_switches_whose_names_have_the_same_number_get_different_dpids(saved):
    text = TOPO.replace(', dpid="0000000000000010"', "").replace("core", "core7")
    assert [s.dpid for s in load_fabric(saved(text, "t.py") + ":Pair").switches] == [1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("t.py", "t.py: name a topology.*Pair, pair"),
        ("t.py:Piar", "did you mean"),
        ("t.py:Pair,n=many", "t.py:11: TypeError"),
        ("t.py:Pair,m=1", "t.py: TypeError.*'m'"),
        ("t.py:Pair,n=1=2", "t.py:11: TypeError"),
        ("u.py:Pair", "u.py: no such file"),
    ],
)
def test_errors_in_a_topo(saved, call, message):
    saved(TOPO, "t.py")
    with pytest.raises(InputError, match=message):
        load_fabric(call)


def test_a_plugin_is_found_by_name_or_in_a_file_that_runs_once(saved):
    saved("def mine(): return 7\nnumber = 1\n", "random.py")
    assert resolve("ours", {"ours": len}, "algorithm") is len
    mine = resolve("random.py:mine", {}, "algorithm")
    assert mine() == 7 and mine is resolve("./random.py:mine", {}, "algorithm")


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("our", "", "unknown algorithm 'our' .did you mean 'ours'"),
        ("a.py:mien", "def mine(): ...", "did you mean 'mine'"),
        ("a.py:mine", "mine = 1", "not a function or a class"),
        ("a.py:mine", "\n1 / 0", "a.py:2: ZeroDivisionError"),
        ("a.py:mine", "\ndef", "SyntaxError.*line 2"),
    ],
)
def test_errors_in_a_plugin(saved, name, source, message):
    saved(source, "a.py")
    with pytest.raises(InputError, match=message):
        resolve(name, {"ours": len}, "algorithm")
