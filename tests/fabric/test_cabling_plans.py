"""Graphviz, GML, containerlab labs of Linux routers, and files in no format."""

import re

import pytest

from closcast import load_fabric, load_groups
from closcast.errors import InputError
from closcast.fabric import fabric_document

PLAN = """/* From NVIDIA Air. */
graph "lab" {
  node [function="leaf"]
  "tor-1"; tor2 [flow_budget=64]
  subgraph cluster_top { "sp1" [function="spine" label="top"] }
  "a" [function="host" os="ubuntu"]; b [function=host]
  "mgmt" [function="oob-switch"]
  "tor-1":"swp9" -- "sp1":"swp1" [rate="25Gbit"]  // uplink
  tor2:swp9 -- sp1:swp2
  "a":"eth1" -- "tor-1":"swp1"
  "b":"eth1" -- tor2:"swp3"
  "a":"eth0" -- "mgmt":"swp1"
}
"""
GML = """Creator "yFiles"
graph [
  node [ id 0 label "New York" ] node [ id 1 label "Chicago" ] node [ id 2 label "pc" type "host" ]
  edge [ source 0 target 1 LinkSpeedRaw 1000000000.0 ] edge [ source 0 target 1 ]
  edge [ source 2 target 1 ]
]
"""
LAB = """topology:
  defaults: {{kind: linux}}
  nodes:
    l1: {{image: {router}}}
    l2: {{image: {router}}}
    pc1: {{image: alpine{label}}}
    pc2: {{image: alpine}}
  links:
    - endpoints: ["l1:eth1", "l2:eth1"]
    - endpoints: ["pc1:eth1", "l1:eth2"]
    - endpoints: ["pc1:eth2", "l2:eth2"]
    - endpoints: ["pc2:eth1", "l2:eth3"]
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "file").write_text(text)
        return load_fabric(tmp_path / "file")

    return read


def names(nodes):
    return [node.name for node in nodes]


def test_a_cabling_plan_keeps_its_ports_and_drops_its_management_network(read):
    fabric = read(PLAN)
    assert (names(fabric.switches), names(fabric.hosts)) == (["tor-1", "tor2", "sp1"], ["a", "b"])
    links = set(map(fabric.link_name, range(len(fabric.links))))
    assert links == {"tor-1:9-sp1:1", "tor2:9-sp1:2", "tor-1:1-a:1", "tor2:3-b:1"}
    assert (fabric.switches[1].flow_budget, fabric.slowest_rate) == (64, 25e9)


def test_without_roles_the_nodes_with_swp_ports_are_the_switches(read):
    fabric = read("digraph { s:swp1 -> a:eth1; s:swp2 -> b:eth1 }")
    assert (names(fabric.switches), names(fabric.hosts)) == (["s"], ["a", "b"])


CABLES = "l1:swp9 -- s:swp1; l2:swp9 -- s:swp2; a:eth1 -- l1:swp1; b:eth0 -- l2:swp1"
MANAGED = "l1:eth0 -- {0}:swp1; s:eth0 -- {0}:swp2; a:eth0 -- {0}:swp3; tool:eth0 -- {0}:swp4"


@pytest.mark.parametrize(
    ("management", "left_out"),
    [
        (MANAGED.format("m"), "m, tool"),
        (MANAGED.format("m") + "; m [function=leaf]", "m, tool"),
        (MANAGED.format("m") + '; m [function="oob-switch"]', "tool"),
        (MANAGED.format("m") + "; m:swp9 -- n:swp9; l2:mgmt0 -- n:swp1", "m, n, tool"),
        (MANAGED.format("mgmt1") + "; mgmt1:swp9 -- l1:swp8", "mgmt1, tool"),
        ("a:eth0 -- oob1:swp1; oob1:swp2 -- l1:swp8", "oob1"),
        ("a:eth0 -- mgmt:swp1; mgmt:eth0 -- l1:swp8", "mgmt"),
        ("tool [function=host]", "tool"),
        ("s:eth0 -- l1:swp7; l2:eth0 -- l1:swp8; a:ipmi -- l2:swp2", ""),
    ],
)
def test_a_management_network_changes_nothing_whatever_its_roles(
    read, caplog, management, left_out
):
    clean = fabric_document(read(f"graph {{ {CABLES} }}"))
    assert (list(clean["switches"]), list(clean["hosts"])) == (["l1", "s", "l2"], ["a", "b"])
    assert fabric_document(read(f"graph {{ {CABLES}; {management} }}")) == clean
    assert re.findall("leaving out (.*), as part", caplog.text) == [left_out] * bool(left_out)


def test_switches_that_are_not_joined_are_no_management_network(read):
    fabric = read("graph { a:eth0 -- red:swp1; a:eth1 -- blue:swp1 }")
    assert names(fabric.switches) == ["red", "blue"]


def test_a_lab_drops_its_management_bridge(read):
    lab = LAB.format(router="frr", label="")
    managed = lab.replace("  links:", "    br: {kind: bridge}\n  links:")
    managed += '    - endpoints: ["l1:mgmt0", "br:eth1"]\n    - endpoints: ["pc1:eth0", "br:eth2"]'
    assert fabric_document(read(managed)) == fabric_document(read(lab))


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("graph { a -- b; b -- a }", 2),
        ("strict graph { a -- b; b -- a; {a} -- {b} }", 1),
        ("STRICT digraph { a -> b; a -> b; b -> a }", 1),
        ("strict graph { a:swp1 -- b:swp2; b:swp2 -- a:swp1; a -- b }", 1),
        ("strict graph { a:swp1 -- b:swp1; a:swp2 -- b:swp2 }", 2),
        ("digraph { a:swp1 -> b:swp1; b:swp2 -> a:swp2; b:swp1 -> a:swp1 }", 2),
        ("graph { a -- {b -- c} -- d }", 5),
        ('graph { a -- "{{{{{{{" /* {{{{{{{ */ }', 1),
    ],
)
def test_each_cable_is_one_link(read, text, links):
    fabric = read(text)
    assert len(fabric.links) - len(fabric.hosts) == links


def test_a_strict_graph_gathers_what_is_said_of_an_edge(read):
    fabric = read('strict graph { a -- b [cost=2]; b:swp3 -- a:swp4 [rate="1Gbit"] }')
    link = fabric.links[0]
    assert (fabric.link_name(0), link.cost, link.rate) == ("a:4-b:3", 2, 1e9)


def test_a_plain_drawing_is_a_graph_of_switches(read):
    fabric = read("graph { a -- b -- c; d -- {a c} }")
    assert (len(fabric.switches), len(fabric.links) - len(fabric.hosts)) == (4, 4)


def test_gml_with_parallel_edges(read):
    fabric = read(GML)
    assert (names(fabric.switches), names(fabric.hosts)) == (["New York", "Chicago"], ["pc"])
    assert [link.rate for link in fabric.links] == [1e9, None, None]


@pytest.mark.parametrize(
    ("router", "label"), [("frrouting/frr", ""), ("alpine", ", labels: {role: host}")]
)
def test_linux_routers_are_switches(read, router, label):
    fabric = read(LAB.format(router=router, label=label))
    assert (names(fabric.switches), names(fabric.hosts)) == (["l1", "l2"], ["pc1", "pc2"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graph { a:swp1 -- b:swp1\n a:swp1 -- c:swp1 }", "a:swp1 is used twice"),
        ("graph { a -- }", "not valid Graphviz"),
        ("graph {\n" + "{" * 40 + "a" + "}" * 41, "file:2: subgraphs are nested more than 5"),
        (
            "graph {\na -- b\nb -- c [cost=2\nc -- d\n}",
            r"file:3: not valid Graphviz near '\[cost=2'",
        ),
        ("graph {\na -- b\n", "file:3: .* a } is missing"),
        ("graph [ node [ id ", "not valid GML"),
        ("leaf,spine\nl1,s1\n", "The formats that.*Graphviz"),
        ("<html>Not found</html>", "The formats that"),
        ('{"error": "no"}', "The formats that"),
    ],
)
def test_wrong_files(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_edges_are_counted_before_they_are_made(read, monkeypatch):
    monkeypatch.setattr("closcast.fabric.builder.MAX_LINKS", 10)
    with pytest.raises(InputError, match="it would have 12 links, and the limit is 10"):
        read("graph { {a b c} -- {d e} -- {f g h} }")


def test_a_huge_value_is_shortened(read):
    with pytest.raises(
        InputError, match=r"file:1: switches\.s\.dpid: 'xxx.*is not a dpid"
    ) as caught:
        read("switches: {s: {dpid: " + "x" * 100_000 + "}}")
    assert len(str(caught.value).partition("file:1:")[2]) < 500


@pytest.mark.parametrize("key", ["senders", "private"])
def test_an_empty_key_does_not_open_a_group(tmp_path, key):
    (tmp_path / "groups").write_text(f"groups:\n- name: g\n  receivers: h1\n  {key}:\n")
    with pytest.raises(InputError, match=rf"groups:4: groups\[0\].{key}: this is empty"):
        load_groups(tmp_path / "groups", load_fabric("fattree:k=4"))
