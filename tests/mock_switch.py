"""OpenFlow 1.3 switches on real sockets, each as limited or as odd as a test wants."""

import socket
import struct
import threading
from contextlib import suppress

from os_ken.ofproto import ofproto_v1_3 as ofp

from closcast.controller.openflow import wire
from closcast.rules.model.table import IN_PORT, Output, RuleTable, ToGroup

BAD_ACTION, BAD_MATCH = ofp.OFPET_BAD_ACTION, ofp.OFPET_BAD_MATCH


def no_late_rewrite(rule):
    outputs = [isinstance(action, Output | ToGroup) for action in rule.actions]
    return outputs != sorted(outputs) and (BAD_ACTION, ofp.OFPBAC_UNSUPPORTED_ORDER)


def one_output(rule):
    outputs = sum(isinstance(action, Output | ToGroup) for action in rule.actions)
    return outputs > 1 and (BAD_ACTION, ofp.OFPBAC_TOO_MANY)


def no_in_port(rule):
    return Output(IN_PORT) in rule.actions and (BAD_ACTION, ofp.OFPBAC_BAD_OUT_PORT)


def no_mask(rule):
    mac = rule.match.eth_src
    return mac and mac.mask != 2**48 - 1 and (BAD_MATCH, ofp.OFPBMC_BAD_MASK)


class MockSwitch:
    """`objection` gives the error's type and code for a rule that it refuses."""

    def __init__(self, dpid, ports, objection=lambda rule: None, groups=1000):
        self.dpid, self.objection, self.most_groups = dpid, objection, groups
        self.states = dict.fromkeys(ports, 0)
        self.flows, self.groups = {}, {}
        self.refusals_to_list = 0
        self.flow_mods = 0
        self.frames = []
        self.sockets = []
        self.hang_ups = 0

    def connect(self, address, auxiliary=0):
        host, port = address.split(":")
        self.sockets.append(channel := socket.create_connection((host, int(port))))
        threading.Thread(target=self._serve, args=(channel, auxiliary), daemon=True).start()

    def close(self):
        while self.sockets:
            with suppress(OSError), self.sockets.pop() as channel:
                channel.shutdown(socket.SHUT_RDWR)

    @property
    def table(self):
        table = RuleTable()
        for rule, _ in wire.unpack_flows(b"".join(list(self.flows.values()))):
            table.put(rule)
        for entry in wire.unpack_groups(b"".join(list(self.groups.values()))):
            table.put(entry)
        return table

    def packet_in(self, port, frame, channel=0):
        """With an experimenter's field before the port, as some switches send."""
        fields = struct.pack("!HBBII", ofp.OFPXMC_EXPERIMENTER, 0, 8, 0xBEBABEBA, 7)
        fields += struct.pack("!HBBI", ofp.OFPXMC_OPENFLOW_BASIC, 0, 4, port)
        match = struct.pack("!HH", ofp.OFPMT_OXM, 4 + len(fields)) + fields
        fixed = struct.pack("!IHBBQ", ofp.OFP_NO_BUFFER, len(frame), ofp.OFPR_ACTION, 0, 0)
        body = fixed + match + bytes(-len(match) % 8 + 2) + frame
        self.sockets[channel].sendall(wire.message(ofp.OFPT_PACKET_IN, 0, body))

    def announce(self, port):
        body = struct.pack("!B7x", ofp.OFPPR_MODIFY) + self._port(port)
        self.sockets[0].sendall(wire.message(ofp.OFPT_PORT_STATUS, 0, body))

    def _port(self, number):
        return struct.pack("!I28xII24x", number, 0, self.states[number])

    def _serve(self, channel, auxiliary):
        with suppress(OSError), channel.makefile("rb") as stream:
            channel.sendall(wire.message(ofp.OFPT_HELLO, 0))
            while header := stream.read(8):
                _, kind, length, xid = wire.HEADER.unpack(header)
                body = stream.read(length - 8)
                for answer, data in self._answers(kind, body, auxiliary):
                    if answer == ofp.OFPT_ERROR:
                        data = struct.pack("!HH", *data) + (header + body)[:64]
                    channel.sendall(wire.message(answer, xid, data))
        self.hang_ups += 1

    def _answers(self, kind, body, auxiliary):
        if kind == ofp.OFPT_FEATURES_REQUEST:
            yield ofp.OFPT_FEATURES_REPLY, struct.pack("!QIBB10x", self.dpid, 0, 8, auxiliary)
        elif kind in (ofp.OFPT_ECHO_REQUEST, ofp.OFPT_BARRIER_REQUEST):
            yield kind + 1, body
        elif kind == ofp.OFPT_PACKET_OUT:
            self.frames.append((int.from_bytes(body[20:24]), body[32:]))
        elif kind == ofp.OFPT_MULTIPART_REQUEST:
            parts = self._listing(int.from_bytes(body[:2]))
            if parts is None:
                yield ofp.OFPT_ERROR, (ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_BAD_MULTIPART)
            else:
                yield ofp.OFPT_MULTIPART_REPLY, body[:2] + bytes(6) + b"".join(parts)
        elif kind in (ofp.OFPT_FLOW_MOD, ofp.OFPT_GROUP_MOD):
            change = self._flow_mod if kind == ofp.OFPT_FLOW_MOD else self._group_mod
            if error := change(body):
                yield ofp.OFPT_ERROR, error

    def _listing(self, kind):
        if kind == ofp.OFPMP_FLOW and self.refusals_to_list:
            self.refusals_to_list -= 1
            return None
        features = struct.pack("!I4xI28x", 1 << ofp.OFPGT_ALL, self.most_groups)
        return {
            ofp.OFPMP_PORT_DESC: list(map(self._port, self.states)),
            ofp.OFPMP_FLOW: list(self.flows.values()),
            ofp.OFPMP_GROUP_DESC: list(self.groups.values()),
            ofp.OFPMP_GROUP_FEATURES: [features],
        }.get(kind)

    def _flow_mod(self, body):
        self.flow_mods += 1
        cookie, table, command, priority = struct.unpack_from("!Q8xBB4xH", body)
        if command == ofp.OFPFC_DELETE:
            return self.flows.clear()
        rest = body[40:]
        listed = struct.pack("!HB9xH10xQ16x", 48 + len(rest), table, priority, cookie) + rest
        [(rule, _)] = wire.unpack_flows(listed)
        used = {action.id for action in rule.actions if isinstance(action, ToGroup)}
        if command == ofp.OFPFC_DELETE_STRICT:
            self.flows.pop(rule.key, None)
        elif error := self.objection(rule):
            return error
        elif used - self.groups.keys():
            return BAD_ACTION, ofp.OFPBAC_BAD_OUT_GROUP
        else:
            self.flows[rule.key] = listed
        return None

    def _group_mod(self, body):
        command, number = struct.unpack_from("!H2xI", body)
        if command == ofp.OFPGC_DELETE:
            self.groups.pop(number, None)
        elif command == ofp.OFPGC_ADD and number in self.groups:
            return ofp.OFPET_GROUP_MOD_FAILED, ofp.OFPGMFC_GROUP_EXISTS
        elif command == ofp.OFPGC_ADD and len(self.groups) >= self.most_groups:
            return ofp.OFPET_GROUP_MOD_FAILED, ofp.OFPGMFC_OUT_OF_GROUPS
        else:
            self.groups[number] = struct.pack("!H", len(body)) + body[2:]
        return None
