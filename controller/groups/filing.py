"""Follows the groups file. Only entries that have changed are touched, a few at a time.

A large file takes seconds to plan and install, and repairs must get in between.
"""

from __future__ import annotations

from collections.abc import Sequence

from closcast.errors import InputError
from closcast.fabric import Group

from .catalog import Catalog
from .declarations import Declaration
from .requests import MAX_GROUPS, Requests, turn


class Filing:
    def __init__(self, catalog: Catalog, requests: Requests) -> None:
        self._catalog, self._requests = catalog, requests
        self._to_remove: list[str] = []
        self._to_add: list[Group] = []
        self.refused: dict[str, str] = {}
        """The file's groups that could not even wait. The next reload tries them again."""

    @property
    def is_behind(self) -> bool:
        return bool(self._to_remove or self._to_add)

    def check(self, groups: Sequence[Group]) -> None:
        declared, filed = self._catalog.declared, self._filed()
        if (count := len(declared) - len(filed) + len(groups)) > MAX_GROUPS:
            raise InputError(f"the daemon holds at most {MAX_GROUPS:,} groups, not {count:,}")
        for group in groups:
            if group.name in declared and group.name not in filed:
                raise InputError(f"group {group.name!r} was added through the API: rename one")
        declared.check(groups, going=frozenset(filed))

    def expect(self, groups: Sequence[Group]) -> None:
        """These, already checked, are now the file's groups."""
        filed = self._filed()
        changed = [g for g in groups if g.name not in filed or filed[g.name].as_filed != g]
        moved = [g.name for g in changed if g.name in filed and _moves(filed[g.name].group, g)]
        self._to_remove = [*sorted(filed.keys() - {group.name for group in groups}), *moved]
        self._to_add = sorted(changed, key=turn)
        self._catalog.declared.filed = {group.name for group in groups}
        self.refused = {}

    def finish(self, now: float) -> None:
        """All at once, which lets the planner weigh the groups against each other."""
        while self.is_behind:
            self.advance(now, len(self._to_remove) + len(self._to_add))

    def advance(self, now: float, most: int | None = None) -> None:
        most = most or self._requests.part_size(len(self._to_add))
        if self._to_remove:
            part, self._to_remove = self._to_remove[:most], self._to_remove[most:]
            self._requests.withdraw(part, now)
            return
        groups, self._to_add = self._to_add[:most], self._to_add[most:]
        try:
            declarations = [Declaration(group, as_filed=group) for group in groups]
            self.refused |= self._catalog.declare(declarations, now, wait=True)
        except InputError as error:
            # Since the file was checked, a request has taken one of its addresses.
            self.refused |= {group.name: str(error) for group in groups}

    def _filed(self) -> dict[str, Declaration]:
        return {name: one for name, one in self._catalog.declared.items() if one.as_filed}


def _moves(served: Group, filed: Group) -> bool:
    """Whether it must be removed first, since a group's address and kind never change."""
    same_kind = filed.source_specific == served.source_specific
    return not same_kind or filed.address not in (None, served.address)
