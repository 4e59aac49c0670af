"""Planning offline: `plan` turns a fabric and its groups into a `Plan`, which can be examined."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from closcast.errors import InputError
from closcast.fabric import Fabric, Group
from closcast.fabric.names import suggest
from closcast.rules.check.audit import Audit, audit
from closcast.rules.export import export
from closcast.rules.model.table import RuleTable
from closcast.rules.options import LEAST, Options
from closcast.rules.plan.admission import Progress
from closcast.rules.plan.least import at_least_budget
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.view import Fullest, GroupPlacement
from closcast.rules.walk import Walk, Walker


class Reserved(NamedTuple):
    """What groups with a rate have reserved on one direction of a link, in bits a second."""

    sender: str
    receiver: str
    reserved: float
    rate: float | None
    """The link's own."""


class Plan:
    """The rules of every switch, and what became of each group."""

    def __init__(self, planner: Planner, seconds: float) -> None:
        self.planner = planner
        """What made it, for the report. Its methods are not part of the public interface."""
        self.seconds = seconds
        """How long planning took."""
        self.fabric: Fabric = planner.fabric
        self.options: Options = planner.options
        self.tables: Mapping[str, RuleTable] = planner.tables
        self.refused: Mapping[str, str] = planner.refused
        """The groups that found no room, each with the reason."""
        self.groups: Mapping[str, Group] = {
            name: group for name, group in planner.groups.items() if name not in self.refused
        }
        """The others, each with its address."""
        self._walker = Walker(self.fabric, self.tables, first_table=self.options.first_table)

    @property
    def max_flows(self) -> int:
        """The flow entries of the switch that has most."""
        return max((len(table.rules) for table in self.tables.values()), default=0)

    @property
    def max_group_entries(self) -> int:
        return max((len(table.groups) for table in self.tables.values()), default=0)

    @cached_property
    def fullest(self) -> Fullest | None:
        """The fullest link between switches, and its lower bound. None if none carries traffic."""
        return self.planner.fullest()

    @cached_property
    def most_reserved(self) -> Reserved | None:
        """The link, hosts' included, with the largest share reserved; or else with most bits."""
        fabric, taken = self.fabric, self.planner.reserved

        def rank(arc: int) -> tuple[float, int, int]:
            rate = fabric.links[arc >> 1].rate
            return taken[arc] / rate if rate else 0, taken[arc], -arc

        if (arc := max(taken, key=rank, default=None)) is None:
            return None
        sender, receiver = fabric.arc_names(arc)
        return Reserved(sender, receiver, taken[arc], fabric.links[arc >> 1].rate)

    @cached_property
    def sharing(self) -> Mapping[tuple[str, str], list[str]]:
        """The pairs that failures have brought together, each with the switches or links shared."""
        pairs = self.planner.meetings.items()
        return dict(sorted({(min(pair), max(pair)): places for pair, places in pairs}.items()))

    @cached_property
    def cut_off(self) -> Mapping[str, list[str]]:
        """The groups with receivers that failures have cut off from a sender, and those hosts."""
        names = self.groups if self.fabric.down else ()
        return {name: hosts for name in names if (hosts := self.planner.unreachable(name))}

    def placement(self, group: str) -> GroupPlacement:
        """A group's encoding, cost and entries."""
        return self.planner.placement(self._group(group).name)

    def walk(self, sender: str, to: str, *, size: int = 1500, source: str | None = None) -> Walk:
        """Follow one frame from a host to a group, given by name, or to any IP address.

        It has the host's own source address, unless the group or `source` names another.
        """
        if to not in self.groups and (to.replace(".", "").isdecimal() or to.count(":") > 1):
            return self._walker.walk(sender, to, size=size, source=source)
        group = self._group(to)
        source = source or group.source_address
        return self._walker.walk(sender, str(group.address), size=size, source=source)

    def audit(
        self, *, sample: int | None = None, seed: int = 0, progress: Progress | None = None
    ) -> Audit:
        """Check the rules, and measure their traffic, by walking at most `sample` packets."""
        return audit(
            self.fabric,
            self.tables,
            self.groups.values(),
            self.options,
            refused=[group for name, group in self.planner.groups.items() if name in self.refused],
            together={name for pair in self.sharing for name in pair},
            sample=sample,
            seed=seed,
            progress=progress,
        )

    def export(self, directory: str | os.PathLike[str]) -> None:
        """Write each switch's files for `ovs-ofctl`, and `groups.json` with every address."""
        export(directory, self.tables, self.groups.values())

    def _group(self, name: str) -> Group:
        if name in self.refused:
            raise InputError(f"group {name!r} was refused: {self.refused[name]}")
        if name not in self.groups:
            raise InputError(f"the plan has no group {name!r}{suggest(name, self.groups)}")
        return self.groups[name]


def plan(
    fabric: Fabric, groups: Iterable[Group], *, progress: Progress | None = None, **options: Any
) -> Plan:
    """Fit the groups into the switches. The options are the fields of `Options`.

    With `flow_budget="least"` it finds the least at which all fit, and `Plan.options` has that.
    """
    start, is_sought = time.perf_counter(), options.get("flow_budget") == LEAST
    given = Options(**options | {"flow_budget": None} if is_sought else options)
    planner = (at_least_budget if is_sought else Planner.load)(
        fabric, list(groups), given, progress
    )
    return Plan(planner, time.perf_counter() - start)
