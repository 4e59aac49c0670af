import json
import os
import re
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from closcast.errors import InputError
from closcast.fabric import Host, Link, Switch, fabric_document, fabric_from_document, load_fabric
from closcast.fabric.reading import read_text

CLEAN = """\
version: 1
switches:
  spine1: {dpid: 101, flow_budget: 64, group_budget: 0, tables: 1, set_field: false}
  leaf1: {dpid: 26, programmable: true}
hosts:
  h1: {ip: 10.0.0.1, mac: "12:34:56:12:34:56"}
  h2: {ip: 10.0.0.2, mac: "02:00:00:00:00:0a"}
links:
  - {endpoints: ["h1", "leaf1:1"]}
  - {endpoints: ["h2", "leaf1:2"]}
  - {endpoints: ["leaf1:5", "spine1:1"], rate: 100Mbit, delay: 1ms, cost: 2}
"""


def test_every_field_is_read(saved):
    fabric = load_fabric(saved(CLEAN))
    assert fabric.switches == (
        Switch("spine1", 101, flow_budget=64, group_budget=0, tables=1, set_field=False),
        Switch("leaf1", 26, programmable=True),
    )
    assert fabric.hosts[0] == Host("h1", "10.0.0.1", "12:34:56:12:34:56")
    assert fabric.links[2] == Link("leaf1", 5, "spine1", 1, rate=100e6, delay=0.001, cost=2)
    assert fabric_from_document(fabric_document(fabric)).switches == fabric.switches


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\n", "\r\n"),
        ("version", "\ufeffversion"),
        ("version: 1", "---\n# no version"),
        (": ", ":\xa0"),
        ("dpid: 26", "dpid: 26.0"),
        ('"', ""),
        ("dpid: 26", "dpid: 0x1A"),
        ("dpid: 26", "dpid: 000000000000001a"),
        ("dpid: 101", "dpid: 0000000000000065"),
        ("dpid: 101", "dpid: 00:00:00:00:00:00:00:65"),
        ("02:00:00:00:00:0a", "02-00-00-00-00-0A"),
        ("02:00:00:00:00:0a", "0200.0000.000a"),
        ("10.0.0.2", "10.0.0.2/24"),
        ("100Mbit", "100 Mbit/s"),
        ("false", "No"),
        ('{endpoints: ["h1", "leaf1:1"]}', "[h1, leaf1]"),
        ("dpid: 26, programmable: true", "<<: {dpid: 1, programmable: true}, dpid: 26"),
    ],
)
def test_files_as_people_write_them(saved, clean, typed):
    expected = fabric_document(load_fabric(saved(CLEAN)))
    assert fabric_document(load_fabric(saved(CLEAN.replace(clean, typed)))) == expected


@pytest.mark.parametrize("name", ["葉1", "лист один", "no", "007", "1e3", "r1-r2", "<b>"])
def test_names_stay_text(saved, name):
    assert load_fabric(saved(CLEAN.replace("leaf1", name))).switches[1].name == name


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("flow_budget", "flow_budgit", "3: switches.spine1.flow_budgit: .* mean 'flow_budget'"),
        ("links:", "link:", "8: link: unknown key 'link' .did you mean 'links'"),
        ("  h2:", "  h1:", "7: the key 'h1' is given twice, first on line 6"),
        ("  h2:", "  leaf1:", "7: hosts.leaf1: the name 'leaf1' is used twice"),
        ("leaf1:2", "laef1:2", r"10: links\[1\].endpoints: unknown .* mean 'leaf1'"),
        ("leaf1:2", "leaf1:1", "10: .* port leaf1:1 is used twice: it leads to 'h1'"),
        ("leaf1:2", "leaf1:0", "10: .* ports start at 1"),
        ("leaf1:2", "leaf1:two", "10: .* must be a number"),
        ("leaf1:2", "h1", "10: .* both hosts"),
        ("spine1:1", "leaf1:6", "11: .* to itself"),
        ('"h2", "leaf1:2"', '"h2"', "10: .* two endpoints"),
        ('"h2", ', '"spine1", ', "7: hosts.h2: the host 'h2' has no link"),
        ("dpid: 26", "dpid: 0x65", "4: switches.leaf1: duplicate dpid 101: 'spine1'"),
        ("dpid: 26", "dpid: 026", "4: .* decimal or hexadecimal"),
        ("dpid: 26", "dpid: 0x1ffffffffffffffff", "4: .* more than 64 bits"),
        ("10.0.0.2", "10.0.0.1", "7: hosts.h2: duplicate ip 10.0.0.1: 'h1'"),
        ("10.0.0.2", "239.0.0.2", "7: hosts.h2.ip: .* not ordinary unicast"),
        ("02:00:00:00:00:0a", "12-34-56-12-34-56", "7: hosts.h2: duplicate mac"),
        ("02:00:00:00:00:0a", "01:00:5e:00:00:01", "7: hosts.h2.mac: .* multicast"),
        ("100Mbit", "100", r"11: links\[2\].rate: '100' is not a rate"),
        ("cost: 2", "cost: .nan", r"11: links\[2\].cost: expected a number above 0"),
        ("flow_budget: 64", "flow_budget: -1", "3: .* a whole number"),
        ("  leaf1:", "  ../leaf1:", "4: .* may not contain '/'"),
        ("  leaf1:", "\tleaf1:", "4: not valid YAML.* spaces, not tabs"),
        ("version: 1", "version: 3", "1: version: this closcast reads version 1 or 2"),
        ("links:", "---\nlinks:", "9: a second document"),
    ],
)
def test_an_error_names_the_line_the_entry_and_the_cause(saved, clean, typed, message):
    with pytest.raises(InputError, match=f"^f.yaml:{message}"):
        load_fabric(saved(CLEAN.replace(clean, typed)))


@pytest.mark.parametrize(
    ("clean", "typed", "cause"),
    [
        ('"cost"', '"cots"', "did you mean 'cost'"),
        ('"cost"', '"rate"', "given twice"),
        ('"h2": {', '"h1":  {', "given twice"),
        ('"spine1:1"', '"spine1:x"', "must be a number"),
        ('"cost"', "cost", "not valid JSON"),
    ],
)
def test_errors_in_json_have_their_line_too(saved, clean, typed, cause):
    text = json.dumps(fabric_document(load_fabric(saved(CLEAN))), indent="\t")
    line = text[: text.index(clean)].count("\n") + 1
    with pytest.raises(InputError, match=f"^f.json:{line}: .*{cause}"):
        load_fabric(saved(text.replace(clean, typed), "f.json"))


def test_ranges_and_defaults_give_the_same_fabric_as_the_spec(saved):
    text = """
    switches: [leaf1-leaf2, spine1-spine2]
    hosts: {h1-h4: }
    links: [[h1-h2, leaf1], [h3-h4, leaf2], [leaf1-leaf2, spine1-spine2]]
    """
    spec = load_fabric("leafspine:spines=2,leaves=2,hosts=2")
    fabric = load_fabric(saved(text))
    assert (fabric.switches, fabric.links) == (spec.switches, spec.links)
    assert fabric.hosts == tuple(replace(host, mac_is_assumed=True) for host in spec.hosts)
    assert fabric_from_document(fabric_document(fabric)).hosts == fabric.hosts


def test_what_is_filled_in_avoids_what_is_given():
    hosts = {"a": None, "b": {"ip": "192.168.1.254", "mac": "02:00:00:00:00:01"}}
    links = [["a", "s"], ["b", "s:1"], ["s", "t"]]
    switches = {"s": None, "t": {"dpid": 1}}
    fabric = fabric_from_document({"switches": switches, "hosts": hosts, "links": links})
    assert fabric.hosts[0] == Host("a", "192.168.2.1", "02:00:00:00:00:02", mac_is_assumed=True)
    assert (fabric.switches[0].dpid, fabric.links[0].b_port) == (2, 2)


def test_only_switches_get_a_host_each_unless_hosts_are_said_to_be_none():
    assert [h.name for h in fabric_from_document({"switches": ["h1", "s"]}).hosts] == ["h2", "h3"]
    assert not fabric_from_document({"switches": ["s"], "hosts": {}}).hosts


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20)
)
HOSTILE = {
    "aliases stand for more than": ALIAS_BOMB,
    "no anchor": "switches: &a [*a]",
    "nested more than": "[" * 500,
    "nested too deeply": '{"a":' * 100_000,
    "more than 1,000,000 names": "switches: [s1-s999999999]",
    "the limit is 1,000,000": "switches: [a1-a2000, b1-b2000]\nlinks: [[a1-a2000, b1-b2000]]",
    "it would have 1,620,000 links": "switches: [a1-a900]\nlinks: " + str([["a1-a900"] * 2] * 2),
    "it has 1,800,000 switches and hosts": "switches: [s1-s900000]\nhosts: [h1-h900000]",
    "two endpoints.* not 999": "switches: [s]\nlinks: " + str([["a1-a999999"] * 999]),
    "save the file as UTF-8": CLEAN.encode("utf-16"),
    "the file is empty": "# nothing\n",
    "this is a groups file": "groups: []",
    "expected keys and values": "just words",
    "control characters": "a: \0",
    "no switches": "switches: {}",
}


@pytest.mark.parametrize("message", HOSTILE)
def test_files_that_are_no_fabric(saved, message):
    with pytest.raises(InputError, match=f"^f.yaml.*{message}"):
        load_fabric(saved(HOSTILE[message]))


def test_a_huge_file_and_a_folder_are_refused(saved):
    os.truncate(saved(""), 1 << 33)
    with pytest.raises(InputError, match="larger than the limit of 256 MiB"):
        load_fabric("f.yaml")
    with pytest.raises(InputError, match="Is a directory"):
        load_fabric(".")


def test_reading_reserves_no_more_memory_than_the_file_has(saved):
    name = saved("groups: []")
    tracemalloc.start()
    try:
        assert read_text(name, 1 << 31) == "groups: []"
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_a_file_without_an_end_is_read_only_to_the_limit():
    with pytest.raises(InputError, match="larger than the limit of 4 KiB"):
        read_text("/dev/zero", 4096)


TOKENS = re.findall(r"\s+|[\w.]+|.", CLEAN)
EDITS = st.tuples(
    st.integers(0, len(TOKENS) - 1), st.sampled_from([*TOKENS, "", "~", "[]", "{}", "*a", "<<"])
)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(EDITS, min_size=1, max_size=2))
def test_a_mangled_file_gives_a_message_or_a_fabric_that_round_trips(saved, edits):
    text = "".join(dict(edits).get(n, token) for n, token in enumerate(TOKENS))
    try:
        document = fabric_document(load_fabric(saved(text)))
    except InputError as error:
        assert str(error).startswith("f.yaml")
    else:
        assert fabric_document(fabric_from_document(document)) == document
