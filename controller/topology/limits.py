"""What each switch really takes: the least of what its file, its answers and its errors say."""

from __future__ import annotations

from dataclasses import asdict, fields, replace
from typing import Any, TypeVar

from closcast.fabric import Fabric, Switch
from closcast.rules.model.table import RuleTable
from closcast.rules.options import Options
from closcast.rules.static.layout import tightest

from ..events import Features, Lack

_Limited = TypeVar("_Limited", Switch, Features)

_IN_WORDS = {
    "set_field": "set-field",
    "masks": "masks on the source MAC",
    "in_port": "output to IN_PORT",
    "late_rewrites": "rewrites after an output",
    "copies": "several outputs in a rule",
    "flow_statistics": "flow statistics",
}


class Limits:
    def __init__(self, group_ids: int, options: Options, saved: dict[str, Any]) -> None:
        self._ours = Features(group_budget=tightest(group_ids, options.group_budget))
        self._first_table, self._first_id = options.first_table, options.first_group_id
        self._reported = _from_record(saved.get("reported", {}))
        self._learned = _from_record(saved.get("learned", {}))

    def record(self) -> dict[str, Any]:
        return {"reported": _record(self._reported), "learned": _record(self._learned)}

    def of(self, switch: Switch) -> Features:
        found = _within(self._ours, switch)
        for known in self._reported.get(switch.dpid), self._learned.get(switch.dpid):
            found = _within(found, known or Features())
        return found

    def lacks(self, switch: Switch) -> list[str]:
        found = self.of(switch)
        return [words for name, words in _IN_WORDS.items() if not getattr(found, name)]

    def replication(self, switch: Switch) -> tuple[range, bool] | None:
        """If group entries must make its copies: their ids, and whether they make all of them."""
        found = self.of(switch)
        if not found.group_budget or (found.copies and found.late_rewrites):
            return None
        return range(self._first_id, self._first_id + found.group_budget), not found.copies

    def apply(self, fabric: Fabric) -> Fabric:
        """The fabric as the planner should see it."""
        switches = []
        for switch in fabric.switches:
            found = self.of(switch)
            if self.replication(switch):
                # The group entries are spoken for, and a copy cannot go on to a later table.
                found = _within(found, Features(group_budget=0, tables=self._first_table + 1))
            elif not found.late_rewrites:
                found = replace(found, set_field=False)
            switches.append(_within(switch, found))
        return Fabric(switches, fabric.hosts, fabric.links, fabric.shape)

    def report(self, dpid: int, features: Features) -> bool:
        """Returns whether this is news."""
        if self._reported.get(dpid) == features:
            return False
        self._reported[dpid] = features
        self._learned.pop(dpid, None)
        return True

    def learn(self, dpid: int, lack: Lack, held: RuleTable) -> bool:
        """A switch refused something, and then held `held`. Returns whether this is news."""
        before, flows = self._learned.get(dpid, Features()), len(held.rules)
        if before.flow_budget and not (before.copies and before.late_rewrites):
            # It is group entries that ran out, and as many other rules may need more of them.
            flows = min(flows, before.flow_budget - 1)
        sizes = {
            "flows": {"flow_budget": flows},
            "groups": {"group_budget": len(held.groups)},
            "tables": {"tables": self._first_table + 1},
        }
        lesson: dict[str, Any] = sizes.get(lack, {lack: False})
        self._learned[dpid] = _within(before, Features(**lesson))
        return self._learned[dpid] != before

    def forget(self, dpid: int) -> None:
        self._reported.pop(dpid, None)
        self._learned.pop(dpid, None)

    def unlearn(self) -> None:
        self._learned.clear()


def _within(subject: _Limited, limit: Features | Switch) -> _Limited:
    """False is less than True, so an ability is tightened as a size is."""
    shared = (f.name for f in fields(Features) if hasattr(subject, f.name) & hasattr(limit, f.name))
    least: dict[str, Any] = {n: tightest(getattr(subject, n), getattr(limit, n)) for n in shared}
    return replace(subject, **least)


def _record(known: dict[int, Features]) -> dict[str, Any]:
    return {str(dpid): asdict(features) for dpid, features in known.items()}


def _from_record(record: dict[str, Any]) -> dict[int, Features]:
    return {int(dpid): Features(**fields) for dpid, fields in record.items()}
