"""What each switch really takes: the least of what its file, its answers and its errors say."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any, TypeVar

from closcast.fabric import Fabric, Switch
from closcast.rules.model.table import RuleTable
from closcast.rules.static.layout import tightest

from ..events import Features, Lack

_Limited = TypeVar("_Limited", Switch, Features)


class Limits:
    def __init__(self, group_ids: int, first_table: int, saved: dict[str, Any]) -> None:
        self._group_ids = Features(group_budget=group_ids)
        self._first_table = first_table
        self._reported = _from_record(saved.get("reported", {}))
        self._learned = _from_record(saved.get("learned", {}))

    def record(self) -> dict[str, Any]:
        return {"reported": _record(self._reported), "learned": _record(self._learned)}

    def apply(self, fabric: Fabric) -> Fabric:
        switches = []
        for switch in fabric.switches:
            for known in self._reported.get(switch.dpid), self._learned.get(switch.dpid):
                switch = _within(switch, known or Features())
            switches.append(_within(switch, self._group_ids))
        return Fabric(switches, fabric.hosts, fabric.links, fabric.shape)

    def report(self, dpid: int, features: Features) -> bool:
        """Returns whether this is news."""
        if self._reported.get(dpid) == features:
            return False
        self._reported[dpid] = features
        self._learned.pop(dpid, None)
        return True

    def learn(self, dpid: int, lack: Lack, held: RuleTable) -> bool:
        """A switch refused a write, and then held `held`. Returns whether this is news."""
        lesson = {
            "flows": Features(flow_budget=len(held.rules)),
            "groups": Features(group_budget=len(held.groups)),
            "tables": Features(tables=self._first_table + 1),
            "set_field": Features(set_field=False),
        }[lack]
        before = self._learned.get(dpid, Features())
        self._learned[dpid] = _within(before, lesson)
        return self._learned[dpid] != before

    def forget(self, dpid: int) -> None:
        self._reported.pop(dpid, None)
        self._learned.pop(dpid, None)

    def unlearn(self) -> None:
        self._learned.clear()


def _within(subject: _Limited, limit: Features) -> _Limited:
    return replace(
        subject,
        flow_budget=tightest(subject.flow_budget, limit.flow_budget),
        group_budget=tightest(subject.group_budget, limit.group_budget),
        tables=tightest(subject.tables, limit.tables),
        set_field=subject.set_field and limit.set_field,
    )


def _record(known: dict[int, Features]) -> dict[str, Any]:
    return {str(dpid): asdict(features) for dpid, features in known.items()}


def _from_record(record: dict[str, Any]) -> dict[int, Features]:
    return {int(dpid): Features(**fields) for dpid, fields in record.items()}
