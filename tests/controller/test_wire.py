"""Our packed messages against os-ken's, and switches' answers as os-ken would write them."""

import struct

import pytest
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser
from os_ken.ofproto.ofproto_protocol import ProtocolDesc

from closcast.controller.events import Edit, Features
from closcast.controller.openflow import wire
from closcast.controller.openflow.features import FeatureQuery, explain
from closcast.controller.openflow.requests import in_order
from closcast.fabric import Group, load_fabric
from closcast.rules.model.table import (
    IPV4,
    GroupEntry,
    Masked,
    Match,
    Output,
    Rule,
    SetDestination,
    SetSourceMac,
    ToGroup,
)
from closcast.rules.options import Options
from closcast.rules.plan.offline import plan

SWITCH = ProtocolDesc(ofp.OFP_VERSION)
MATCH = Match(3, IPV4, Masked(0xCE << 40, 0xFF << 40), 2, Masked(0x0A000001, 2**32 - 1), None)
RULE = Rule(1, 1060, MATCH, (SetSourceMac(2), SetDestination(0xEF810203), Output(4), ToGroup(9)), 2)
ENTRY = GroupEntry(7, ((SetSourceMac(2), Output(1)), (Output(2),)))


def as_stats(flow_mod, cookie=wire.COOKIE, hard_timeout=0):
    fixed = (RULE.table, 0, 0, RULE.priority, 0, hard_timeout, 0, cookie, 1, 1500)
    return struct.pack("!HBxIIHHHH4xQQQ", len(flow_mod), *fixed) + flow_mod[48:]


def serialized(message):
    message.set_xid(5)
    message.serialize()
    return bytes(message.buf)


def test_every_rule_of_a_fabric_with_ipv6_is_read_back_as_it_was_written():
    groups = [Group("g", ("h2", "h3"), ("h1",), "ff15::1")]
    tables = plan(load_fabric("leafspine:spines=1,leaves=2,hosts=2,ipv6=true"), groups).tables
    fields = set()
    for rule in (rule for table in tables.values() for rule in table.rules.values()):
        data = wire.pack_edit(Edit(None, rule), 5)
        assert wire.split_match(data[48:])[0] == rule.match
        flow = parser.OFPFlowMod.parser(SWITCH, *wire.HEADER.unpack_from(data), data)
        fields.update(name for name, _ in flow.match.items())
    assert fields >= {"arp_spa", "eth_dst", "ipv6_src", "ipv6_dst", "icmpv6_type", "ipv6_nd_target"}


def test_os_ken_reads_our_flow_mod_as_the_rule():
    data = wire.pack_edit(Edit(None, RULE), 5)
    flow = parser.OFPFlowMod.parser(SWITCH, *wire.HEADER.unpack_from(data), data)
    assert (flow.command, flow.table_id, flow.priority) == (ofp.OFPFC_ADD, 1, 1060)
    assert flow.cookie.to_bytes(8) == b"closcast"
    assert dict(flow.match.items()) == {
        "in_port": 3,
        "vlan_vid": ofp.OFPVID_NONE,
        "eth_type": IPV4,
        "eth_src": ("ce:00:00:00:00:00", "ff:00:00:00:00:00"),
        "ip_proto": 2,
        "ipv4_src": "10.0.0.1",
    }
    apply, goto = flow.instructions
    assert [(action.key, action.value) for action in apply.actions[:3]] == [
        ("eth_src", "00:00:00:00:00:02"),
        ("eth_dst", "01:00:5e:01:02:03"),
        ("ipv4_dst", "239.129.2.3"),
    ]
    assert (apply.actions[3].port, apply.actions[4].group_id, goto.table_id) == (4, 9, 2)


@pytest.mark.parametrize(("old", "command"), [(None, ofp.OFPGC_ADD), (ENTRY, ofp.OFPGC_MODIFY)])
def test_our_group_mod_is_os_kens_byte_for_byte(old, command):
    outputs = [parser.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER) for port in (1, 2)]
    first = [parser.OFPActionSetField(eth_src="00:00:00:00:00:02"), outputs[0]]
    buckets = [parser.OFPBucket(actions=first), parser.OFPBucket(actions=outputs[1:])]
    theirs = parser.OFPGroupMod(SWITCH, command, ofp.OFPGT_ALL, 7, buckets)
    assert wire.pack_edit(Edit(old, ENTRY), 5) == serialized(theirs)


def test_only_our_own_flows_read_back_as_they_were_written():
    ours = wire.pack_edit(Edit(None, RULE), 0)
    assert list(wire.unpack_flows(as_stats(ours) + as_stats(ours, cookie=1))) == [(RULE, 1500)]
    [(expiring, _)] = wire.unpack_flows(as_stats(ours, hard_timeout=5))
    assert expiring.key == RULE.key
    assert expiring != RULE


def test_a_group_entry_of_another_type_never_equals_ours():
    buckets = wire.pack_edit(Edit(None, ENTRY), 0)[16:]
    described = [struct.pack("!HBxI", 8 + len(buckets), kind, 7) + buckets for kind in (0, 1)]
    same, select = wire.unpack_groups(b"".join(described))
    assert same == ENTRY
    assert select.id == 7
    assert select != ENTRY


@pytest.mark.parametrize("length", [0, 7, 1000])
def test_a_list_item_of_an_impossible_length_is_an_error(length):
    with pytest.raises(wire.MalformedError):
        list(wire.unpack_groups(struct.pack("!HBxI", length, 0, 1)))


def table(number, size, masks=True, sets=True):
    properties = [
        parser.OFPTableFeaturePropNextTables(ofp.OFPTFPT_NEXT_TABLES, table_ids=[number + 1]),
        parser.OFPTableFeaturePropOxm(
            ofp.OFPTFPT_MATCH, oxm_ids=[parser.OFPOxmId("eth_src", hasmask=masks)]
        ),
        parser.OFPTableFeaturePropOxm(
            ofp.OFPTFPT_APPLY_SETFIELD, oxm_ids=[parser.OFPOxmId("eth_src")] * sets
        ),
    ]
    return bytes(parser.OFPTableFeaturesStats(number, b"", 0, 0, 0, size, properties).serialize())


@pytest.mark.parametrize(
    ("tables", "options", "expected"),
    [
        ([], {}, Features(None, 0, 4)),
        ([table(0, 500), table(1, 200), table(2, 9, masks=False)], {}, Features(200, 0, 2)),
        ([table(0, 500, sets=False)], {}, Features(500, 0, 1, set_field=False)),
        ([table(0, 9), table(1, 10**6), table(2, 9)], {"first_table": 1, "table_count": 1}, None),
    ],
)
def test_a_switch_gets_what_its_tables_can_run(tables, options, expected):
    probe = FeatureQuery(Options(**options), table_count=4)
    probe.read(ofp.OFPMP_TABLE_FEATURES, b"".join(tables))
    assert probe.features() == (expected or Features(None, 0, 2))


@pytest.mark.parametrize(
    ("kind", "code", "entry", "lack"),
    [
        (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_TABLE_FULL, RULE, "flows"),
        (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_BAD_TABLE_ID, RULE, "tables"),
        (ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_EPERM, RULE._replace(table=0), None),
        (ofp.OFPET_BAD_ACTION, ofp.OFPBAC_BAD_SET_TYPE, RULE, "set_field"),
        (ofp.OFPET_GROUP_MOD_FAILED, ofp.OFPGMFC_OUT_OF_GROUPS, ENTRY, "groups"),
        (ofp.OFPET_GROUP_MOD_FAILED, ofp.OFPGMFC_GROUP_EXISTS, ENTRY, None),
        (ofp.OFPET_EXPERIMENTER, 77, RULE._replace(table=0), None),
    ],
)
def test_an_error_shows_what_the_switch_lacks(kind, code, entry, lack):
    error = struct.pack("!HH", kind, code) + wire.pack_edit(Edit(None, entry), 0)[:64]
    assert explain(error, first_table=0)[1] == lack


def test_barriers_keep_the_order_of_static_rules_and_not_of_groups_rules():
    def barriers(address, mask):
        rules = [Rule(0, n, Match(ip_dst=Masked(address, mask))) for n in (3, 2, 2)]
        data = in_order([*(Edit(None, rule) for rule in rules), Edit(rules[0], None)], 5)
        kinds = [message[1] for message in wire.records(data, length_at=2)]
        return "".join("|" if kind == ofp.OFPT_BARRIER_REQUEST else "f" for kind in kinds)

    assert barriers(0x0A000000, 0xFFFFFF00) == barriers(0xE0000000, 0xF0000000) == "f|ff|f"
    assert barriers(0xEF000101, 0xFFFFFFFF) == "fff|f"
