"""What the core asks of a switch, as OpenFlow exchanges that end in events."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial

from os_ken.ofproto import ofproto_v1_3 as ofp

from closcast.rules.model.table import Rule, RuleKey, RuleTable
from closcast.rules.order.cut import is_of_groups

from .. import events
from . import wire
from .connection import FENCE, Connection, Exchange
from .features import error_name, explain

Post = Callable[[events.Event], None]
Counts = dict[int, events.PortCounts]

_PORT_STATS = struct.Struct("!I4x4Q72x")
_UNCOUNTED = 2**64 - 1


def write(switch: Connection, message: events.Write, first_table: int, post: Post) -> None:
    def finish(errors: list[bytes]) -> None:
        if errors:
            reason, lack = explain(errors[0], first_table)
            post(events.Rejected(message.dpid, message.batch, reason, lack))
        else:
            post(events.Confirmed(message.dpid, message.batch))

    switch.exchange(partial(in_order, message.edits), Exchange(finish))


def read(switch: Connection, message: events.Read, group_ids: range, post: Post) -> None:
    table, counts, listed = RuleTable(), dict[RuleKey, int](), set[int]()

    def take(kind: int, body: bytes) -> None:
        listed.add(kind)
        if kind == ofp.OFPMP_FLOW:
            for rule, count in wire.unpack_flows(body):
                table.put(rule)
                if count:
                    counts[rule.key] = count
        elif kind == ofp.OFPMP_GROUP_DESC:
            table.groups.update((e.id, e) for e in wire.unpack_groups(body) if e.id in group_ids)

    def requests(xid: int) -> bytes:
        flows = wire.delete_flows(xid) if message.wipe else wire.flows_request(xid)
        groups = wire.multipart_request(ofp.OFPMP_GROUP_DESC, xid)
        return flows + groups if switch.features.group_budget else flows

    def finish(errors: list[bytes]) -> None:
        if errors or not (message.wipe or ofp.OFPMP_FLOW in listed):
            post(events.Unreadable(message.dpid, error_name(errors[0]) if errors else "no reply"))
        else:
            post(events.TableRead(message.dpid, table, counts))

    switch.exchange(requests, Exchange(finish, take))


def read_ports(switch: Connection, finish: Callable[[dict[int, bool], Counts], None]) -> None:
    """`finish` gets what the switch would tell of each port: whether it is up, and its counters."""
    described: list[bytes] = []
    counts: Counts = {}

    def take(kind: int, body: bytes) -> None:
        if kind == ofp.OFPMP_PORT_DESC:
            described.append(body)
        elif kind == ofp.OFPMP_PORT_STATS:
            rows = _PORT_STATS.iter_unpack(body)
            counts.update({n: events.PortCounts(*row) for n, *row in rows if row[0] != _UNCOUNTED})

    def requests(xid: int) -> bytes:
        statistics = wire.multipart_request(ofp.OFPMP_PORT_STATS, xid, wire.EVERY_PORT)
        return statistics + wire.multipart_request(ofp.OFPMP_PORT_DESC, xid)

    exchange = Exchange(lambda _: finish(switch.port_states(b"".join(described)), counts), take)
    switch.exchange(requests, exchange)


def in_order(edits: list[events.Edit], xid: int) -> bytes:
    """A switch may reorder messages between barriers, so one goes wherever order can matter.

    That is between adding and deleting, between flows and group entries, and between static rules
    of different priorities. Within a step, the order of groups' rules never matters.
    """
    parts = []
    run = None
    for edit in edits:
        entry = edit.new or edit.old
        place = entry[:2] if isinstance(entry, Rule) and not is_of_groups(entry) else None
        kind = type(entry), edit.new is None, place
        if run and kind != run:
            parts.append(FENCE)
        run = kind
        parts.append(wire.pack_edit(edit, xid))
    return b"".join(parts)
