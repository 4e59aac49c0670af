"""Changes to groups that users ask for, each followed until the switches have confirmed it."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from closcast.errors import InputError
from closcast.fabric import Group
from closcast.fabric.names import some
from closcast.rules.plan.record import Cause

from ..install.installer import Installer
from .catalog import Catalog
from .declarations import Declaration

log = logging.getLogger("closcast")

MAX_GROUPS = 1_000_000
PART = 32
"""Many groups are taken this many at a time, so that repairs and reads get in between."""


def turn(group: Group) -> tuple[bool, float]:
    """Sorts many groups: those that name an address, lest it be given away, then the heaviest."""
    return group.address is None, -group.weight


@dataclass(slots=True, eq=False)
class GroupRequest:
    mark: int
    refused: dict[str, str] = field(default_factory=dict)
    before: dict[str, Declaration | None] = field(default_factory=dict)
    after: list[Declaration] = field(default_factory=list)


class Requests:
    def __init__(self, catalog: Catalog, installer: Installer) -> None:
        self._catalog, self._installer = catalog, installer
        self._open: list[GroupRequest] = []

    def part_size(self, coming: int) -> int:
        """Where tables may fill, groups fit better if the planner sees many of them at once."""
        budgets = filter(None, map(self._installer.budget, self._installer.channels))
        is_crowded = min(budgets, default=math.inf) < 2 * (len(self._catalog.declared) + coming)
        return 8 * PART if is_crowded else PART

    def is_done(self, request: GroupRequest) -> bool:
        return self._installer.is_confirmed(request.mark)

    def add(
        self, declarations: Sequence[Declaration], now: float, beside: Collection[str] = ()
    ) -> GroupRequest:
        """`beside` names the groups of the same request's other parts."""
        declared, names = self._catalog.declared, [each.group.name for each in declarations]
        if len(declared) + sum(name not in declared for name in names) > MAX_GROUPS:
            raise InputError(f"the daemon holds at most {MAX_GROUPS:,} groups")
        declared.check_partners([each.group for each in declarations], beside)
        request = self._follow(names, lambda: self._catalog.declare(declarations, now))
        for outcome, groups in ("added", request.before), ("refused", request.refused):
            if groups:
                log.info("%s: %s", outcome, _some(groups))
        return request

    def join(self, name: str, hosts: Sequence[str], now: float) -> GroupRequest:
        return self._follow([name], lambda: self._catalog.join(name, hosts, now))

    def leave(self, name: str, hosts: Sequence[str], now: float) -> GroupRequest:
        self._catalog.leave(name, hosts, now)
        return self._final([name])

    def remove(self, names: Sequence[str], now: float) -> GroupRequest:
        refused = self._catalog.withdraw(names, now, wait=False)
        if removed := [name for name in names if name not in refused]:
            log.info("removed: %s", _some(removed))
        return replace(self._final(removed), refused=refused)

    def withdraw(self, names: Sequence[str], now: float, cause: Cause = Cause.WISH) -> None:
        """A removal that nobody can be told no to. Unless it is forced, it may wait for room."""
        self._catalog.withdraw(names, now, wait=True, cause=cause)
        log.info("removed: %s", _some(names))
        self._final(names)

    def renew(self, names: Iterable[str], now: float) -> list[str]:
        gone = []
        for name in names:
            if name in self._catalog.declared:
                self._catalog.declared.renew(name, now)
            else:
                gone.append(name)
        return gone

    def tick(self, now: float) -> None:
        self._open = [request for request in self._open if not self.is_done(request)]
        if expired := self._catalog.declared.expired(now):
            log.info("leases ran out: %s", _some(expired))
            self.withdraw(expired, now, Cause.SQUEEZE)

    @contextmanager
    def set_aside(self, now: float) -> Iterator[None]:
        """Undo the unconfirmed requests, and afterwards make them again.

        When a switch proves smaller than was thought, it is they that must give way, not the
        groups already there.
        """
        pending = [request for request in self._open if not self.is_done(request)]
        for request in reversed(pending):
            new = [name for name, before in request.before.items() if before is None]
            self._catalog.withdraw(new, now, wait=True)
            self._catalog.declare(list(filter(None, request.before.values())), now, wait=True)
        try:
            yield
        finally:
            for request in pending:
                request.refused |= self._catalog.declare(request.after, now)

    def _follow(
        self, names: list[str], change: Callable[[], dict[str, str] | None]
    ) -> GroupRequest:
        declared = self._catalog.declared
        before = {name: declared.get(name) for name in names}
        refused = change() or {}
        before = {name: one for name, one in before.items() if name not in refused}
        request = GroupRequest(self._installer.mark, refused, before, [declared[n] for n in before])
        self._open.append(request)
        return request

    def _final(self, names: Iterable[str]) -> GroupRequest:
        """For a change that needs no room, and that `set_aside` must not undo."""
        names = set(names)
        for request in self._open:
            if not names.isdisjoint(request.before):
                request.before = {n: one for n, one in request.before.items() if n not in names}
                request.after = [one for one in request.after if one.group.name not in names]
        return GroupRequest(self._installer.mark)


def _some(names: Iterable[str]) -> str:
    return some(list(map(repr, names)), 4)
