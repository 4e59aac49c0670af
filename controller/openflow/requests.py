"""What the core asks of a switch, as OpenFlow exchanges that end in events."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from os_ken.ofproto import ofproto_v1_3 as ofp

from closcast.rules.model.table import Rule, RuleKey, RuleTable
from closcast.rules.order.cut import is_of_groups

from .. import events
from . import wire
from .connection import BARRIER, Connection, Exchange
from .features import error_name, explain

Post = Callable[[events.Event], None]
Counts = dict[int, events.PortCounts]

_PORT_STATS = struct.Struct("!I4x6Q24xQ16x2I")
_UNCOUNTED, _UNTIMED = 2**64 - 1, 2**32 - 1
_FLOW_LAG = 0.7
"""Open vSwitch brings its flow counters up to date every half second, or later if it is busy."""


def write(switch: Connection, message: events.Write, first_table: int, post: Post) -> None:
    def finish(errors: list[bytes]) -> None:
        if errors:
            reason, lack = explain(errors[0], first_table)
            post(events.Rejected(message.dpid, message.batch, reason, lack))
        else:
            post(events.Confirmed(message.dpid, message.batch))

    switch.exchange(partial(in_order, message.edits, vlan=switch.vlan), Exchange(finish))


def read(switch: Connection, message: events.Read, group_ids: range, post: Post) -> None:
    table, counts, listed = RuleTable(), dict[RuleKey, int](), set[int]()
    narrow: list[Rule] = []

    def take(kind: int, body: bytes) -> None:
        listed.add(kind)
        if kind == ofp.OFPMP_FLOW:
            for rule, count in wire.unpack_flows(body):
                table.put(rule)
                if count:
                    counts[rule.key] = count
            if switch.vlan == wire.UNTAGGED and any(wire.flows_with(body, wire.NO_VLAN)):
                switch.vlan = wire.NO_VLAN
            if switch.vlan == wire.NO_VLAN and message.may_write:
                narrow.extend(wire.flows_with(body, wire.UNTAGGED))
        elif kind == ofp.OFPMP_GROUP_DESC:
            table.groups.update((e.id, e) for e in wire.unpack_groups(body) if e.id in group_ids)

    def requests(xid: int) -> bytes:
        flows = wire.delete_flows(xid) if message.wipe else wire.flows_request(xid)
        groups = wire.multipart_request(ofp.OFPMP_GROUP_DESC, xid)
        return flows + groups if switch.features.group_budget else flows

    def finish(errors: list[bytes]) -> None:
        if errors or not (message.wipe or ofp.OFPMP_FLOW in listed):
            post(events.Unreadable(message.dpid, error_name(errors[0]) if errors else "no reply"))
        elif narrow:
            is_full = len(table.rules) >= (switch.features.flow_budget or math.inf)
            again = Exchange(
                lambda _: read(switch, replace(message, may_write=False), group_ids, post)
            )
            switch.exchange(partial(_widened, narrow, is_full), again)
        else:
            post(events.TableRead(message.dpid, table, counts, _FLOW_LAG, time.monotonic()))

    switch.exchange(requests, Exchange(finish, take))


def _widened(rules: list[Rule], is_full: bool, xid: int) -> bytes:
    """Replace rules that take no priority tag by the same that do, one at a time."""
    parts = []
    for rule in rules:
        pair = [wire.pack_edit(events.Edit(rule, None), xid, wire.UNTAGGED)]
        if rule.actions != events.UNREADABLE:
            pair.insert(is_full, wire.pack_edit(events.Edit(None, rule), xid, wire.NO_VLAN))
        parts += pair
    return BARRIER.join(parts)


def read_ports(switch: Connection, finish: Callable[[events.PortsRead], None]) -> None:
    """The age of the switch's oldest port serves as its clock."""
    described: list[bytes] = []
    counts: Counts = {}
    ages: list[float] = []

    def take(kind: int, body: bytes) -> None:
        if kind == ofp.OFPMP_PORT_DESC:
            described.append(body)
        elif kind == ofp.OFPMP_PORT_STATS:
            for port, *row, seconds, nanoseconds in _PORT_STATS.iter_unpack(body):
                if row[0] != _UNCOUNTED:
                    counts[port] = _port_counts(*row)
                if seconds != _UNTIMED:
                    ages.append(seconds + nanoseconds / 1e9)

    def requests(xid: int) -> bytes:
        statistics = wire.multipart_request(ofp.OFPMP_PORT_STATS, xid, wire.EVERY_PORT)
        return statistics + wire.multipart_request(ofp.OFPMP_PORT_DESC, xid)

    def report(errors: list[bytes]) -> None:
        states = switch.port_states(b"".join(described))
        uptime = max(ages, default=None)
        finish(events.PortsRead(switch.id or 0, states, counts, time.monotonic(), uptime))

    switch.exchange(requests, Exchange(report, take))


def _port_counts(*row: int) -> events.PortCounts:
    received, sent, rx_bytes, tx_bytes, rx_dropped, tx_dropped, overruns = row
    rx_full = rx_dropped + (0 if overruns == _UNCOUNTED else overruns)
    dropped = None if _UNCOUNTED in (sent, rx_dropped, tx_dropped) else (rx_full, tx_dropped)
    return events.PortCounts(received, sent, rx_bytes, tx_bytes, dropped)


def in_order(edits: list[events.Edit], xid: int, vlan: bytes = wire.UNTAGGED) -> bytes:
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
            parts.append(BARRIER)
        run = kind
        parts.append(wire.pack_edit(edit, xid, vlan))
    return b"".join(parts)
