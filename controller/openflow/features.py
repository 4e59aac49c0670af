"""What an OpenFlow switch can take, from what it says of itself and from what it refuses."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp

from closcast.rules.options import Options

from ..events import Features, Lack
from .wire import records

_TABLE = struct.Struct("!2xB5x32x16x4xI")
_UNLIMITED = 1_000_000
"""Open vSwitch gives this size for a table that has no limit."""


class _Table(NamedTuple):
    size: int
    leads_on: bool
    masks_source_mac: bool
    sets_source_mac: bool
    masks_vlan: bool


@dataclass(slots=True)
class FeatureQuery:
    """Gathers a switch's answers. One that gives none is trusted until it refuses something."""

    options: Options
    table_count: int
    group_budget: int = 0
    _tables: dict[int, _Table] = field(default_factory=dict)

    def read(self, kind: int, body: bytes) -> None:
        if kind == ofp.OFPMP_GROUP_FEATURES:
            types, most = struct.unpack_from("!I4xI", body)
            self.group_budget = most if types >> ofp.OFPGT_ALL & 1 else 0
        elif kind == ofp.OFPMP_TABLE_FEATURES:
            for entry in records(body, length_at=0, least=_TABLE.size):
                number, size = _TABLE.unpack_from(entry)
                if number in self._wanted():
                    self._tables[number] = _table(number, size, entry[_TABLE.size :])

    def features(self) -> Features:
        chain = self._chain()
        if not chain:
            return Features(group_budget=self.group_budget, tables=self.table_count)
        # The budget counts entries in all tables, so only the smallest size is always safe.
        size = min(table.size for table in chain)
        return Features(
            flow_budget=size if size < _UNLIMITED else None,
            group_budget=self.group_budget,
            tables=self.options.first_table + len(chain),
            set_field=all(table.sets_source_mac for table in chain),
        )

    def masks_vlan(self) -> bool:
        """Only a switch that says so is trusted with it, since every rule depends on it."""
        return bool(chain := self._chain()) and all(table.masks_vlan for table in chain)

    def _wanted(self) -> range:
        first = self.options.first_table
        return range(first, first + (self.options.table_count or self.table_count))

    def _chain(self) -> list[_Table]:
        """The first table, and those after it that can go on to decode a label."""
        chain: list[_Table] = []
        for number in self._wanted():
            table = self._tables.get(number)
            if table is None or (chain and not (chain[-1].leads_on and table.masks_source_mac)):
                break
            chain.append(table)
        return chain


def _table(number: int, size: int, data: bytes) -> _Table:
    lists = {int.from_bytes(p[:2]): p[4:] for p in records(data, length_at=2, align=8)}
    matches = lists.get(ofp.OFPTFPT_MATCH, b"")
    return _Table(
        size,
        leads_on=number + 1 in lists.get(ofp.OFPTFPT_NEXT_TABLES, b""),
        masks_source_mac=_lists(matches, ofp.OFPXMT_OFB_ETH_SRC, masked=True),
        sets_source_mac=_lists(lists.get(ofp.OFPTFPT_APPLY_SETFIELD, b""), ofp.OFPXMT_OFB_ETH_SRC),
        masks_vlan=_lists(matches, ofp.OFPXMT_OFB_VLAN_VID, masked=True),
    )


@lru_cache(64)
def _lists(fields: bytes, number: int, masked: bool = False) -> bool:
    basic = ofp.OFPXMC_OPENFLOW_BASIC
    codes = {number << 1 | bit for bit in (True, masked)}
    return any(k == basic and code in codes for k, code in struct.iter_unpack("!HBx", fields))


def error_name(error: bytes) -> str:
    return str(ofp.ofp_error_code_to_str(*struct.unpack_from("!HH", error)))


def explain(error: bytes, first_table: int) -> tuple[str, Lack | None]:
    """An error message's name, and what it shows the switch to lack."""
    kind, code = struct.unpack_from("!HH", error)
    request = error[4:]
    name = error_name(error)
    match kind, code:
        case ofp.OFPET_FLOW_MOD_FAILED, ofp.OFPFMFC_TABLE_FULL:
            return name, "flows"
        case ofp.OFPET_GROUP_MOD_FAILED, ofp.OFPGMFC_GROUP_EXISTS | ofp.OFPGMFC_UNKNOWN_GROUP:
            return name, None
        case ofp.OFPET_BAD_ACTION, ofp.OFPBAC_BAD_OUT_GROUP:
            return name, None
        case ofp.OFPET_BAD_ACTION, ofp.OFPBAC_BAD_TYPE | ofp.OFPBAC_BAD_SET_TYPE:
            return name, "set_field"
        case ofp.OFPET_BAD_ACTION, ofp.OFPBAC_UNSUPPORTED_ORDER:
            return name, "late_rewrites"
        case ofp.OFPET_BAD_ACTION, ofp.OFPBAC_TOO_MANY:
            return name, "copies"
        case ofp.OFPET_BAD_ACTION, ofp.OFPBAC_BAD_OUT_PORT:
            return name, "in_port"
        case ofp.OFPET_BAD_MATCH, ofp.OFPBMC_BAD_MASK | ofp.OFPBMC_BAD_DL_ADDR_MASK:
            return name, "tables" if request[24:25] > bytes([first_table]) else "masks"
    if request[1:2] == bytes([ofp.OFPT_GROUP_MOD]):
        return name, "groups"
    in_later_table = request[24:25] > bytes([first_table])
    return name, "tables" if kind == ofp.OFPET_BAD_INSTRUCTION or in_later_table else None
