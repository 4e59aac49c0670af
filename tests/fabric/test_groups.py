import io
import json
from collections import Counter
from dataclasses import fields, replace
from statistics import mean

import pytest

from closcast.errors import InputError
from closcast.fabric import (
    Group,
    check_group,
    fabric_from_document,
    group_document,
    group_from_document,
    load_fabric,
    load_groups,
    parse_hosts,
    write_groups,
)
from closcast.fabric.workload import PLACEMENTS, tenant_groups

FABRIC = load_fabric("fattree:k=4")
CLEAN = """\
version: 1
groups:
  - {name: weights, address: 239.1.0.1, senders: [h1], receivers: [h2, h3, h4], weight: 2.5}
  - name: 勾配
    receivers:
      - h9
      - h10
    private: true
"""
GROUPS = [
    Group("weights", ("h2", "h3", "h4"), ("h1",), "239.1.0.1", weight=2.5),
    Group("勾配", ("h9", "h10"), private=True),
]


@pytest.mark.parametrize(
    "typed", ["[h2, h3, h4]", "[h2-h4]", "h2-h4", '"h2,h3, h4"', "h2 h3 h4", "[h2 - h3, h3-h4, h2]"]
)
def test_lists_of_hosts_as_people_write_them(saved, typed):
    text = CLEAN.replace("[h2, h3, h4]", typed).replace("[h1]", "h1")
    assert load_groups(saved(text), FABRIC) == GROUPS


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_what_is_written_reads_back(saved, count, lines):
    special = Group('<b>"😀', (), ("h2",), "239.1.0.1", source_specific=True, exact=True)
    groups, file = [*GROUPS, special][:count], io.StringIO()
    write_groups(groups, file, lines=lines)
    windows = "\ufeff" + file.getvalue().replace("\n", "\r\n")
    assert load_groups(saved(windows), FABRIC) == groups
    assert [group_from_document(group_document(group), FABRIC) for group in groups] == groups


@pytest.mark.parametrize("version", ["version: 2", "version: 1", ""])
@pytest.mark.parametrize("rate", ["9Gbit", "9 Gbit/s", "9000Mbps", "1.125GB/s", "9000000000"])
def test_a_rate_and_a_partner_further_down_are_read(saved, version, rate):
    text = CLEAN.replace("weight: 2.5", f"rate: {rate}, apart_from: 勾配")
    first, _ = load_groups(saved(text.replace("version: 1", version)), FABRIC)
    assert (first.rate, first.apart_from) == (9e9, "勾配")


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize(
    ("keys", "version"),
    [({}, 1), ({"rate": 1234567.5}, 2), ({"rate": 64}, 2), ({"apart_from": "weights"}, 2)],
)
def test_only_a_file_with_the_newer_keys_has_the_newer_version(saved, lines, keys, version):
    groups, file = [GROUPS[0], replace(GROUPS[1], **keys)], io.StringIO()
    write_groups(iter(groups), file, lines=lines)
    assert file.getvalue().startswith(f'{{"version": {version}')
    assert load_groups(saved(file.getvalue()), FABRIC) == groups


def test_python_takes_a_rate_as_text_too():
    assert Group("g", ("h2",), rate="9Gbit") == Group("g", ("h2",), rate=9e9)
    with pytest.raises(InputError, match="group 'g': '9 gigs' is not a rate"):
        Group("g", ("h2",), rate="9 gigs")


@pytest.mark.parametrize("count", [1, 2])
def test_json_lines_need_no_header_and_share_the_fabrics_strings(saved, count):
    text = "\n\n".join(json.dumps(group_document(group)) for group in GROUPS[:count])
    groups = load_groups(saved(text, "g.jsonl"), FABRIC)
    assert groups == GROUPS[:count]
    assert groups[0].receivers[0] is FABRIC.names[FABRIC.index["h2"]]


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("h10", "hh10", r"7: groups\[1\].receivers\[1\]: group '勾配': unknown host .* 'h10'"),
        ("h10", "h10-h17", "7: .* unknown host 'h17'"),
        ("h10", "h12-h10", "7: .* runs backwards"),
        ("h10", "leaf1", "7: .* 'leaf1' is a switch"),
        ("h10", "{h10: 1}", "7: .* expected a single value"),
        ("private", "privat", "8: .*did you mean 'private'"),
        ("true", "maybe", "8: .* true or false"),
        ("private: true", "address: 239.1.0.1", "8: .* duplicate address .* 'weights'"),
        ("private", "source_specific", "4: .* exactly one sender"),
        ("勾配", "weights", "4: .* used twice"),
        ("勾配", '"a\\nb"', "4: .* printable"),
        ("name: weights, ", "", r"3: groups\[0\]: 'name' is missing"),
        ("239.1.0.1", "10.1.0.1", "3: .* group 'weights': 10.1.0.1 is not a multicast address"),
        ("239.1.0.1", "224.0.0.5", "3: .* link-local"),
        ("239.1.0.1", "239.1.0", "3: .* not an IP address"),
        ("[h1]", "[]", "3: .* no senders"),
        ("[h2, h3, h4]", "", r"3: groups\[0\].receivers: this is empty: .* write \[\]"),
        ("[h2, h3, h4]", "' '", "3: .*receivers: this is empty"),
        ("[h2, h3, h4]", "['']", "3: .*receivers: this is empty"),
        ("[h1]", "','", "3: .*senders: this is empty: .* leave the key out"),
        ("2.5", "0", "3: .* above 0"),
        ("version: 1", "version: 3", "1: .* reads version 1 or 2, not"),
        ("private: true", "rate: fast", r"8: groups\[1\].rate: 'fast' is not a rate: .*100Mbit"),
        ("private: true", "rate: 100", "8: .* not a rate"),
        ("private: true", "rate: 0Gbit", "8: .* not a rate"),
        ("private: true", "rate: -1Gbit", "8: .* not a rate"),
        ("private: true", "rate:", "8: .* empty"),
        ("private: true", "apart_from:", "8: .* empty"),
        ("private: true", "apart_from: ' '", "8: .* empty"),
        ("private: true", "apart_from: [weights]", "8: .* a single value"),
        ("private: true", "apart_from: 勾配", "8: .*apart_from: .* itself: name the other"),
        ("private: true", "apart_from: weight", "8: .*apart_from: .*did you mean 'weights'"),
        ("private: true", "apart_from: b", "8: .* no group 'b': add that group"),
        ("private: true", "apart-from: weights", "8: .*did you mean 'apart_from'"),
    ],
)
def test_an_error_names_the_line_the_entry_and_the_cause(saved, clean, typed, message):
    with pytest.raises(InputError, match=f"^f.yaml:{message}"):
        load_groups(saved(CLEAN.replace(clean, typed)), FABRIC)


def test_an_error_in_json_lines_has_its_line(saved):
    text = '{"version": 1}\n{"name": "a", "receivers": []}\n\n{"name": "b", "receivers": ["h0"]}\n'
    with pytest.raises(InputError, match=r"^g.jsonl:4: .* group 'b': unknown host 'h0'"):
        load_groups(saved(text, "g.jsonl"), FABRIC)


def test_a_receiver_must_be_reachable_without_passing_through_a_host():
    links = [["a", "s"], ["both", "s"], ["both", "t"], ["b", "t"]]
    hosts = ["a", "b", "both"]
    fabric = fabric_from_document({"switches": ["s", "t"], "hosts": hosts, "links": links})
    check_group(fabric, Group("g", ("a", "b"), ("both",)))
    for senders in [("a",), None]:
        with pytest.raises(InputError, match="cannot be reached from"):
            check_group(fabric, Group("g", ("a", "b"), senders))


def test_a_range_keeps_its_padding_and_a_name_wins_over_a_range():
    hosts = {"n08-n10": None, "r1-r2": {"ip": "10.0.0.1"}}
    links = [["n08-n10", "s"], ["r1-r2", "s"]]
    fabric = fabric_from_document({"switches": ["s"], "hosts": hosts, "links": links})
    assert parse_hosts(fabric, "r1-r2,n09-n10") == ("r1-r2", "n09", "n10")


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("spec", ["leafspine:leaves=1,hosts=2", "mesh:rows=3,cols=4"])
def test_the_workload_is_valid_and_seeded_on_small_fabrics(spec, placement):
    fabric = load_fabric(spec)
    groups = list(tenant_groups(fabric, 50, placement, seed=1))
    for group in groups:
        check_group(fabric, group)
        members = {*group.receivers, *group.senders}
        assert len(members) == len(group.receivers) + 1 >= min(5, len(fabric.hosts))
    assert list(tenant_groups(fabric, 20, placement, seed=1)) == groups[:20]
    assert list(tenant_groups(fabric, 20, placement, seed=2)) != groups[:20]


def test_the_workload_has_the_published_sizes_and_its_placements_differ():
    fabric = load_fabric("fattree:k=28")
    leaves, pods = {}, {}
    for placement in PLACEMENTS:
        groups = list(tenant_groups(fabric, 3000, placement))
        assert 45 < mean(len(group.receivers) + 1 for group in groups) < 65
        used = [{fabric.leaf(fabric.index[name]) for name in g.receivers} for g in groups]
        leaves[placement] = mean(map(len, used))
        pods[placement] = Counter(len({fabric.pods[leaf] for leaf in each}) for each in used)
    assert leaves["packed"] < leaves["pod"] < leaves["scattered"]
    assert min(pods["packed"][1], pods["pod"][1]) > 1000 > 10 > pods["scattered"][1]


def test_giving_a_group_an_address_keeps_every_other_field():
    group = Group("g", ("h2",), ("h1",), None, 2.5, True, True, True, True, "192.0.2.1", 1e9, "h")
    assert [f.name for f in fields(group) if getattr(group, f.name) == f.default] == ["address"]
    assert group.at("239.1.0.1") == replace(group, address="239.1.0.1")


def test_a_workload_has_the_same_members_whoever_sends_and_picks_addresses():
    fabric = load_fabric("fattree:k=8")
    one = list(tenant_groups(fabric, 300))
    members = list(tenant_groups(fabric, 300, senders="members", addresses="given"))
    anyone = list(tenant_groups(fabric, 300, senders="any"))
    assert [{*g.senders, *g.receivers} for g in one] == [set(g.receivers) for g in anyone]
    assert [(g.receivers, g.senders) for g in members] == [(g.receivers,) * 2 for g in anyone]
    assert {g.senders or g.address for g in anyone} == {None}
    assert (members[0].address, members[-1].address) == ("233.1.0.0", "233.1.1.43")
