"""A saved plan, taken up one document at a time, and kept up as its documents change.

A restart reads them all at once, and a standby as they are written. Either way the plan stays
under its own saved setting, and each address is taken to want just what it has.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from closcast.fabric import Fabric, Group
from closcast.rules.model.table import Rule, RuleKey, RuleTable
from closcast.rules.options import Options
from closcast.rules.plan import documents, rewiring
from closcast.rules.plan.documents import Document, Known
from closcast.rules.plan.ledger import Ledger
from closcast.rules.plan.record import Cause, Holding, Record, Refusal, State, Wish
from closcast.rules.static.base import EarlierChoices

_WAITS = Refusal("waits for room")


class Replica:
    """`whole` has the documents of the whole plan. With no setting, the present one is assumed."""

    def __init__(self, fabric: Fabric, options: Options, whole: Mapping[str, Any]) -> None:
        self._whole, self.options = dict(whole), options
        known, setting = documents.memory_from(whole["base"]), whole.get("setting")
        is_same = setting in (None, documents.setting_document(fabric, options))
        then, given = (fabric, options) if is_same else documents.setting_from(whole["setting"])
        # A poorer style than the richest may have been another encoding's.
        memory = known if setting or known.way_up else replace(known, way_up=None)
        if not (is_alike := rewiring.are_alike(given, options)):
            then, given, memory = fabric, options, replace(memory, way_up=None)
        self._setting = then, replace(given, algorithm=options.algorithm)
        self._present = fabric if then is fabric else None
        self._ledger = self._empty_ledger(memory)
        self._layout = self._ledger.base.layout
        self._holds = is_alike and documents.has_style(self._layout, known)
        """Whether the saved routes mean under these static rules what they meant before."""
        self._holdings: dict[str, Holding] = {}
        self._rules: list[dict[RuleKey, Rule]] = [{} for _ in then.switches]
        self.void: set[str] = set()
        """The keys of the documents that no longer hold."""

    @property
    def down(self) -> set[str]:
        return set(self._whole["base"]["down"])

    @property
    def work(self) -> str | None:
        """The name of the most urgent `Work` that was left. With no setting, nobody knows."""
        return self._whole.get("work") if self._whole.get("setting") else "REPAIR"

    def is_for(self, fabric: Fabric) -> bool:
        """Whether it was made for just this fabric and these options."""
        if not (ours := self._present):
            return False
        return (ours.switches, ours.hosts, ours.links) == (
            fabric.switches,
            fabric.hosts,
            fabric.links,
        )

    def follow_whole(self, whole: Mapping[str, Any]) -> bool:
        """Returns False if routes mean something else now. Then only a new replica will do."""
        before, self._whole = self._whole, dict(whole)
        if whole.get("setting") != before.get("setting") or not whole.get("base"):
            return False
        if whole["base"] == before["base"]:
            return True
        old, new = (documents.memory_from(each["base"]) for each in (before, whole))
        base = self._empty_ledger(new).base
        self._ledger.rebase(base)
        is_styled = self._holds and documents.has_style(base.layout, new)
        return (
            is_styled
            and documents.has_style(self._layout, new)
            and old.host_order == new.host_order
        )

    def follow(
        self, placed: Mapping[str, Document | None], known: Known = lambda name: None
    ) -> None:
        """These holdings are new, or with None are gone. Groups that are `known` are held once."""
        ledger = self._ledger
        for key, saved in placed.items():
            self._drop(self._holdings.get(key))
            if saved and self._holds:
                holding = documents.holding_from(ledger, self._layout, saved, known)
                if documents.has_present_gates(self._layout, holding.route):
                    self._take(key, holding)
                else:
                    self._give_up()
            (self.void.add if saved and not self._holds else self.void.discard)(key)
            ledger.commit()
        ledger.touched = {}

    def finish(self) -> tuple[Ledger, dict[str, RuleTable]]:
        """The ledger and its tables, which are the caller's from now on."""
        ledger, tables = self._ledger, {}
        if "bridging" not in self._whole["base"]:  # These groups were placed with no room for it.
            used = dict(zip(self._layout.fabric.names, ledger.room.used, strict=False))
            ledger.rebase(ledger.base.beside(used))
        ledger.stale.clear()
        ledger.outdate(filter(ledger.is_behind, ledger.incomplete), Cause.RETURN)
        for switch, rules in enumerate(self._rules):
            static = ledger.base.table(switch)
            rules.update(static.rules)
            tables[self._layout.fabric.names[switch]] = RuleTable(rules, static.groups)
        return ledger, tables

    def _empty_ledger(self, memory: EarlierChoices) -> Ledger:
        fabric, options = self._setting
        return rewiring.new_ledger(documents.with_down(fabric, self.down), options, memory)

    def _take(self, key: str, holding: Holding) -> None:
        """Whatever is in its way has been replaced, though that document may be yet to come."""
        ledger, block = self._ledger, holding.block
        if holding.loose and (other := ledger.beneath(block.value)) and other.block == block:
            self._drop(other)
        for address, group in zip(holding.addresses(), holding.groups, strict=True):
            if record := ledger.records.get(address):
                self._drop(record.holding(group.source))
            self._want(address, (group,), [holding.shut])
        ledger.take(holding)
        ledger.colour = max(ledger.colour, (holding.route.colour or 0) + 2 & -2)
        self._holdings[key] = holding
        for written in holding.route.written():
            for switch, rules in written.items():
                for rule in rules:
                    self._rules[switch][rule[:3]] = rule

    def _drop(self, holding: Holding | None) -> None:
        if holding is None:
            return
        del self._holdings[documents.holding_key(holding)]
        self._ledger.release(holding)
        for address in holding.addresses():
            self._want(address, (), [])
        for written in holding.route.written():
            for switch, rules in written.items():
                for rule in rules:
                    self._rules[switch].pop(rule[:3], None)

    def _want(self, address: int, groups: tuple[Group, ...], shut: list[bool]) -> None:
        """The address wants the groups that it holds, and these that it is about to."""
        record = self._ledger.records.get(address)
        if held := record.holdings if record else ():
            groups = (*[holding.group_at(address) for holding in held], *groups)
            shut += [holding.shut for holding in held]
        state = State.SERVED if not any(shut) else State.WAITING if all(shut) else State.PARTIAL
        new = Record(Wish(address, groups), groups, held, state, _WAITS if any(shut) else None)
        self._ledger.put(address, new if groups else None)

    def _give_up(self) -> None:
        self._holds = False
        self.void.update(self._holdings)
        for holding in list(self._holdings.values()):
            self._drop(holding)
