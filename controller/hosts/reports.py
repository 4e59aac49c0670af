"""IGMP and MLD messages. MLD is IGMP with longer addresses, and its versions are numbered as
IGMP's here: MLDv1 is version 2, and MLDv2 is version 3.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from closcast.fabric.identifiers import is_ipv6, is_multicast
from closcast.rules.model.table import IGMP, MLD_DONE, MLD_QUERY, MLD_REPORT, MLD_V2_REPORT

from .frames import IpPacket, wrap

_MOST_BYTES = 1200
"""Of the records in one report, which any link can carry."""
_SOURCES_IN_A_RECORD = 64
_DEFAULT_INTERVAL = 125


class RecordType(IntEnum):
    """The types of group record, from RFC 3376, 4.2.12."""

    IS_INCLUDE = 1
    IS_EXCLUDE = 2
    TO_INCLUDE = 3
    TO_EXCLUDE = 4
    ALLOW = 5
    BLOCK = 6

    @property
    def excludes(self) -> bool:
        return self in (RecordType.IS_EXCLUDE, RecordType.TO_EXCLUDE)


class GroupRecord(NamedTuple):
    kind: RecordType
    group: int
    sources: frozenset[int] = frozenset()


class Report(NamedTuple):
    """A report or a leave. Older versions are put in version 3's terms (RFC 3376, 7.3.2)."""

    mac: int
    ip: int
    version: int
    records: list[GroupRecord]


class Question(NamedTuple):
    """Another querier's query. Group 0 asks about every group."""

    ip: int
    ipv6: bool
    version: int
    group: int
    sources: frozenset[int]
    interval: float


class _Protocol(NamedTuple):
    width: int
    """The bytes of an address."""
    group_at: int
    query: int
    reports: dict[int, int]
    """The type of each version's report."""
    leave: int
    local: int
    """The first link-local multicast address. All hosts are 1, routers 2, and v3 routers 22."""


_IGMP = _Protocol(4, 4, 0x11, {1: 0x12, 2: 0x16, 3: 0x22}, 0x17, 0xE0 << 24)
_MLD = _Protocol(16, 8, MLD_QUERY, {2: MLD_REPORT, 3: MLD_V2_REPORT}, MLD_DONE, 0xFF02 << 112)


def parse(datagram: IpPacket) -> Report | Question | None:
    mac, _, ip, protocol, body = datagram
    spoken = _IGMP if protocol == IGMP else _MLD
    kind, code, count = struct.unpack_from("!BB4xH", body)
    if kind == spoken.reports[3]:
        records = _records(spoken, body[8:], count)
    else:
        (group,) = _addresses(spoken, body[spoken.group_at :], 1)
        if kind == spoken.query:
            return _question(spoken, ip, group, code, body[spoken.group_at + spoken.width :])
        records = [
            GroupRecord(
                RecordType.TO_INCLUDE if kind == spoken.leave else RecordType.IS_EXCLUDE, group
            )
        ]
    versions = {spoken.leave: 2} | {report: version for version, report in spoken.reports.items()}
    if kind not in versions:
        return None
    sound = [
        record
        for record in records
        if is_multicast(record.group)
        if all(is_ipv6(each) == (spoken is _MLD) for each in (record.group, *record.sources))
    ]
    return Report(mac, ip, versions[kind], sound)


def query(
    source: int, group: int, sources: Sequence[int], response: float, interval: float
) -> bytes:
    """A version 3 query in its source's family, which older hosts answer too."""
    if is_ipv6(source):
        spoken, head = _MLD, struct.pack("!B3xH2x", MLD_QUERY, min(round(response * 1000), 0x7FFF))
    else:
        spoken, head = _IGMP, struct.pack("!BB2x", _IGMP.query, _time_code(response * 10))
    tail = struct.pack("!BBH", 2, _time_code(interval), len(sources)) + _packed(spoken, sources)
    return wrap(source, group or spoken.local + 1, head + _packed(spoken, [group]) + tail)


def reports(source: int, version: int, records: Iterable[GroupRecord]) -> Iterator[bytes]:
    """As few frames as say this, or as much of it as an older version can."""
    spoken = _MLD if is_ipv6(source) else _IGMP
    if version < 3:
        yield from filter(None, (_old_report(spoken, source, version, r) for r in records))
        return
    batches: list[list[bytes]] = []
    for packed in (piece for record in records for piece in _pack_record(spoken, record)):
        if not batches or sum(map(len, batches[-1])) + len(packed) > _MOST_BYTES:
            batches.append([])
        batches[-1].append(packed)
    for batch in batches:
        head = struct.pack("!B5xH", spoken.reports[3], len(batch))
        yield wrap(source, spoken.local + 22, head + b"".join(batch))


def _old_report(spoken: _Protocol, source: int, version: int, record: GroupRecord) -> bytes | None:
    leaves = not (record.kind.excludes or record.sources)
    if leaves and version == 1:
        return None
    kind = spoken.leave if leaves else spoken.reports[version]
    message = bytes([kind]).ljust(spoken.group_at, b"\0") + _packed(spoken, [record.group])
    return wrap(source, spoken.local + 2 if leaves else record.group, message)


def _pack_record(spoken: _Protocol, record: GroupRecord) -> Iterator[bytes]:
    """Too many sources take several records, or are cut short if excluded (RFC 3376, 4.2.16)."""
    sources = sorted(record.sources)
    for start in range(0, 1 if record.kind.excludes else len(sources) or 1, _SOURCES_IN_A_RECORD):
        some = sources[start : start + _SOURCES_IN_A_RECORD]
        yield struct.pack("!BxH", record.kind, len(some)) + _packed(spoken, [record.group, *some])


def _records(spoken: _Protocol, data: bytes, count: int) -> list[GroupRecord]:
    records, start = [], 0
    for _ in range(count):
        kind, extra_words, source_count = struct.unpack_from("!BBH", data, start)
        group, *sources = _addresses(spoken, data[start + 4 :], 1 + source_count)
        start += 4 + spoken.width * (1 + source_count) + 4 * extra_words
        if min(RecordType) <= kind <= max(RecordType):
            records.append(GroupRecord(RecordType(kind), group, frozenset(sources)))
    return records


def _question(spoken: _Protocol, ip: int, group: int, code: int, tail: bytes) -> Question:
    ipv6 = spoken is _MLD
    if not tail:
        return Question(ip, ipv6, 2 if code or ipv6 else 1, group, frozenset(), _DEFAULT_INTERVAL)
    code, count = struct.unpack_from("!xBH", tail)
    interval = code if code < 128 else (code & 15 | 16) << (code >> 4 & 7) + 3
    sources = frozenset(_addresses(spoken, tail[4:], count))
    return Question(ip, ipv6, 3, group, sources, interval or _DEFAULT_INTERVAL)


def _addresses(spoken: _Protocol, data: bytes, count: int) -> list[int]:
    (whole,) = struct.unpack_from(f"{spoken.width * count}s", data)
    return [int.from_bytes(each) for (each,) in struct.iter_unpack(f"{spoken.width}s", whole)]


def _packed(spoken: _Protocol, addresses: Iterable[int]) -> bytes:
    return b"".join(address.to_bytes(spoken.width) for address in addresses)


def _time_code(amount: float) -> int:
    """One byte: the number itself below 128, and floating point above (RFC 3376, 4.1.1)."""
    whole = min(max(1, round(amount)), 31_744)
    if whole < 128:
        return whole
    exponent = whole.bit_length() - 8
    return 0x80 | exponent << 4 | (whole >> exponent + 3) & 15
