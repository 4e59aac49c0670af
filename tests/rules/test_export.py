"""Exported files load into Open vSwitch, and mean there what they mean to the packet walk."""

import re

import pytest

from closcast.errors import InputError
from closcast.fabric import Group, load_fabric, load_groups
from closcast.fabric.workload import tenant_groups
from closcast.rules import (
    CONTROLLER,
    IN_PORT,
    IPV4,
    GroupEntry,
    Masked,
    Match,
    Output,
    PushHeader,
    Rule,
    RuleTable,
    SetDestination,
    SetSourceMac,
    ToGroup,
)
from closcast.rules.export import export, group_text, rule_text
from closcast.rules.model.table import ARP, IGMP, LLDP
from closcast.rules.plan.offline import plan

SPEC = "leafspine:spines=1,leaves=2,hosts=2"
ENTRY = GroupEntry(7, ((SetSourceMac(0xCA5700000001), Output(1)), (Output(IN_PORT),)))
RULES = {
    Rule(0, 9, Match(eth_type=ARP), (Output(CONTROLLER),)): (
        "table=0,priority=9,arp,actions=CONTROLLER:65535"
    ),
    Rule(0, 8, Match(eth_type=LLDP)): "table=0,priority=8,dl_type=0x88cc,actions=drop",
    Rule(
        0, 7, Match(eth_type=IPV4, ip_proto=IGMP)
    ): "table=0,priority=7,ip,nw_proto=2,actions=drop",
    Rule(0, 6, Match(2, IPV4, Masked(0xCE << 40, 0xFF << 40)), (ToGroup(7),), goto=3): (
        "table=0,priority=6,ip,in_port=2,dl_src=ce:00:00:00:00:00/ff:00:00:00:00:00,"
        "actions=group:7,goto_table:3"
    ),
    Rule(
        3,
        5,
        Match(
            None, IPV4, None, None, Masked(0x0A000001, 0xFF000003), Masked(0xEE << 24, 255 << 24)
        ),
        (SetDestination(0xEF810203), Output(1)),
    ): (
        "table=3,priority=5,ip,nw_src=10.0.0.1/255.0.0.3,nw_dst=238.0.0.0/8,"
        "actions=set_field:239.129.2.3->ip_dst,set_field:01:00:5e:01:02:03->eth_dst,output:1"
    ),
}
TABLES = {"leaf1": RuleTable({rule.key: rule for rule in RULES}, {7: ENTRY}), "leaf2": RuleTable()}


def test_rules_as_text():
    assert {rule: rule_text(rule) for rule in RULES} == RULES
    assert group_text(ENTRY) == (
        "group_id=7,type=all,bucket=actions=set_field:ca:57:00:00:00:01->eth_src,output:1,"
        "bucket=actions=IN_PORT"
    )


@pytest.mark.parametrize("count", [0, 2])
def test_groups_json_is_a_groups_file(tmp_path, count):
    groups = [Group(f"g{n}", ("h2",), ("h1",), f"239.0.1.{n + 1}") for n in range(count)]
    export(tmp_path / "new" / "folder", TABLES, groups)
    assert load_groups(tmp_path / "new/folder/groups.json", load_fabric(SPEC)) == groups


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"../up": RuleTable()}, "no file name"),
        ({"s": RuleTable({0: Rule(0, 1, Match(), (PushHeader(b"1"),))})}, "programmable"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        export(tmp_path / "out", TABLES | tables, [])
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file/out: Not a directory"):
        export(tmp_path / "file" / "out", TABLES, [])


def load(lab, tables):
    export(lab.directory, tables, [])
    for switch, table in tables.items():
        lab.ofctl("del-flows", switch)
        lab.ofctl("del-groups", switch)
        lab.ofctl("add-groups", switch, str(lab.directory / f"{switch}.groups"))
        lab.ofctl("add-flows", switch, str(lab.directory / f"{switch}.flows"))
        assert len(lab.flows(switch)) == len(table.rules)


@pytest.mark.fabric(SPEC, target="dummy", daemon=False)
def test_open_vswitch_loads_whole_plans(lab):
    groups = list(tenant_groups(lab.fabric, 40))
    for encoding in "auto", "prefix":
        load(lab, plan(lab.fabric, groups, encoding=encoding, flow_budget=50).tables)


@pytest.mark.fabric(SPEC, target="dummy", daemon=False)
def test_open_vswitch_loads_every_kind_of_rule(lab):
    load(lab, TABLES)
    assert lab.group_entries("leaf1") == [group_text(ENTRY)]

    def trace(more):
        packet = "udp,in_port=2,dl_src=ce:00:00:00:00:09,nw_src=10.7.7.5,nw_dst=238.1.1.1"
        text = lab.run(["ovs-appctl", "ofproto/trace", "leaf1", packet + more]).stdout
        return re.search("Datapath actions: (.*)", text)[1]

    assert re.search(r"src=ca:57:00:00:00:01.*dst=01:00:5e:01:02:03.*dst=239.129.2.3", trace(""))
    assert trace(",dl_vlan=5") == "drop"
    assert "dst=239.129.2.3" in trace(",dl_vlan=0,dl_vlan_pcp=4")
