"""Changes to groups that users ask for, each followed until the switches have confirmed it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from closcast.errors import InputError
from closcast.fabric import Group

from .catalog import Catalog
from .declarations import Declaration
from .installer import Installer

log = logging.getLogger("closcast")

MAX_GROUPS = 1_000_000


@dataclass(slots=True, eq=False)
class Request:
    mark: int
    refused: dict[str, str] = field(default_factory=dict)
    before: dict[str, Declaration | None] = field(default_factory=dict)
    after: list[Declaration] = field(default_factory=list)


class Requests:
    def __init__(self, catalog: Catalog, installer: Installer) -> None:
        self._catalog, self._installer = catalog, installer
        self._open: list[Request] = []
        self.unfit: dict[str, str] = {}
        """The groups of the groups file that were refused."""

    def is_done(self, request: Request) -> bool:
        return self._installer.is_confirmed(request.mark)

    def add(self, declarations: Sequence[Declaration], now: float) -> Request:
        if len(self._catalog.declared) + len(declarations) > MAX_GROUPS:
            raise InputError(f"the daemon holds at most {MAX_GROUPS:,} groups")
        names = [declaration.group.name for declaration in declarations]
        return self._follow(names, lambda: self._catalog.declare(declarations, now))

    def join(self, name: str, hosts: Sequence[str], now: float) -> Request:
        return self._follow([name], lambda: self._catalog.join(name, hosts, now))

    def leave(self, name: str, hosts: Sequence[str], now: float) -> Request:
        self._catalog.leave(name, hosts, now)
        return self._final([name])

    def remove(self, names: Sequence[str]) -> Request:
        self._catalog.withdraw(names)
        return self._final(names)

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
            log.info("leases ran out: %s", ", ".join(map(repr, expired[:8])))
            self.remove(expired)

    def check_file(self, groups: Sequence[Group]) -> None:
        declared = self._catalog.declared
        filed = frozenset(name for name, one in declared.items() if one.as_filed)
        if taken := [group.name for group in groups if group.name in declared.keys() - filed]:
            raise InputError(f"group {taken[0]!r} was added through the API: remove or rename it")
        declared.check(groups, going=filed)

    def follow_file(self, groups: Sequence[Group], now: float) -> None:
        """Change only the groups whose entries in the groups file have changed."""
        filed = {name: one for name, one in self._catalog.declared.items() if one.as_filed}
        changed = [g for g in groups if g.name not in filed or filed[g.name].as_filed != g]
        moved = {
            group.name
            for group in changed
            if group.name in filed and group.address not in (None, filed[group.name].group.address)
        }
        gone = filed.keys() - {group.name for group in groups}
        self._catalog.withdraw(gone | moved, keep_members=True)
        self._final(gone | moved)
        self.unfit = self._catalog.declare([Declaration(g, as_filed=g) for g in changed], now)

    @contextmanager
    def set_aside(self, now: float) -> Iterator[None]:
        """Undo the unconfirmed requests, and afterwards make them again.

        When a switch proves smaller than was thought, it is they that must give way, not the
        groups already there.
        """
        pending = [request for request in self._open if not self.is_done(request)]
        for request in reversed(pending):
            new = [name for name, before in request.before.items() if before is None]
            self._catalog.withdraw(new, keep_members=True)
            self._catalog.declare(list(filter(None, request.before.values())), now)
        try:
            yield
        finally:
            for request in pending:
                request.refused |= self._catalog.declare(request.after, now)

    def _follow(self, names: list[str], change: Callable[[], dict[str, str] | None]) -> Request:
        declared = self._catalog.declared
        before = {name: declared.get(name) for name in names}
        refused = change() or {}
        before = {name: one for name, one in before.items() if name not in refused}
        request = Request(self._installer.mark, refused, before, [declared[n] for n in before])
        self._open.append(request)
        return request

    def _final(self, names: Iterable[str]) -> Request:
        """For a change that needs no room, and that `set_aside` must not undo."""
        names = set(names)
        for request in self._open:
            if not names.isdisjoint(request.before):
                request.before = {n: one for n, one in request.before.items() if n not in names}
                request.after = [one for one in request.after if one.group.name not in names]
        return Request(self._installer.mark)
