"""Keeps a new default state from wiping out the groups of an earlier one.

A default state is named after the fabric's path and the daemon's address, so a change of either
begins an empty one. Its first write would remove every group that the API had acknowledged. Rules
alone do not show that: a daemon that kept no state leaves the same, and has promised nothing. So a
new state is held back only if the switches carry a group that another state file still declares.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from closcast.rules.model.addresses import size
from closcast.rules.model.table import RuleTable
from closcast.rules.order.cut import is_of_groups

from .install.channel import Channel
from .state.records import Records

_KEY = "untried"


class Predecessor(NamedTuple):
    file: str
    dpids: frozenset[int]
    addresses: frozenset[int]
    """Those of its groups that came through the API."""


class Succession:
    def __init__(self, records: Records, *, is_restart: bool) -> None:
        self._records = records
        if not is_restart:
            records.put_single(_KEY, True)
        self.predecessors: Sequence[Predecessor] = ()
        self.objector: str | None = None
        """The state file whose groups the switches have turned out to carry."""

    @property
    def is_open(self) -> bool:
        """Whether this state has yet to take charge of any switch, in this run or an earlier."""
        return bool(self._records.single(_KEY))

    def allows(self, channels: Collection[Channel]) -> bool:
        """Whether the daemon may write to the switches, now that it has read them."""
        for file, dpids, addresses in self.predecessors:
            if any(
                _carries(c.intended, addresses) for c in channels if c.known and c.dpid in dpids
            ):
                self.objector = file
                return False
        self.predecessors = ()
        self._records.put_single(_KEY, None)
        return True


def _carries(table: RuleTable, addresses: frozenset[int]) -> bool:
    blocks = filter(None, (r.match.ip_dst for r in table.rules.values() if is_of_groups(r)))
    return any(not addresses.isdisjoint(range(b.value, b.value + size(b))) for b in blocks)
