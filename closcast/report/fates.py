"""Who gets a group's packets.

Being a member is not enough: the group must have found room, and live links must lead from its
senders. That much follows from the plan, so a host's 100,000 groups need no 100,000 walks. A packet
is walked only where the plan leaves a doubt.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Literal

from closcast.fabric import Group
from closcast.rules.walk import Walk, Walker

if TYPE_CHECKING:
    from closcast.rules.plan.planner import Planner

Fate = Literal["delivered", "partly", "refused", "missed"]
"""Of a receiver. `partly` is from some of the senders that have a live link, but not from all."""
FRAME = 1500


class Fates:
    """Answers for as long as the planner does not change."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._fabric, self._layout = planner, planner.fabric, planner.base.layout
        self._walker = Walker(
            planner.fabric, planner.tables, first_table=planner.options.first_table, frozen=True
        )
        layout = self._layout
        self._is_whole = len(layout.parts) == 1 and len(layout.homes) == len(self._fabric.hosts)

    def walk(self, group: Group, sender: str) -> Walk:
        address, source = group.address or "", group.source_address
        return self._walker.walk(sender, address, size=FRAME, source=source)

    def first_sender(self, group: Group) -> str | None:
        """The first that has a live link. Where any host may send, a receiver goes first."""
        homes = self._layout.homes
        return next(
            filter(homes.__contains__, group.senders or chain(group.receivers, homes)), None
        )

    def sender_beside(self, group: Group, host: str) -> str | None:
        """Another host that sends, and from which live links lead to this one."""
        return next((s for s in self._sending(group).get(self._part(host), ()) if s != host), None)

    def sender_for(self, group: Group, host: str) -> str:
        """The sender whose packet best explains what a host gets: one that fails to, if any."""
        apart = (hosts[0] for at, hosts in self._sending(group).items() if at != self._part(host))
        others = (s for s in group.senders or self._layout.homes if s != host)
        return next(apart, None) or self.sender_beside(group, host) or next(others, host)

    def of(self, group: Group, host: str) -> Fate:
        """For one of the group's receivers."""
        if group.name in self._planner.refused:
            return "refused"
        if group.name in self._planner.partial and not self.gets(group, host):
            return "missed"
        return self.cut_off(group, [host]).get(host, "delivered")

    def cut_off(self, group: Group, hosts: Iterable[str]) -> dict[str, Fate]:
        """Those of these hosts that failures have parted from some of the senders, or from all."""
        if self._is_whole:
            return {}
        sending, found = self._sending(group), dict[str, Fate]()
        for host in hosts:
            if sending.get(self._part(host), [host]) == [host]:
                found[host] = "missed"
            elif len(sending) > 1:
                found[host] = "partly"
        found.pop(group.sole_sender or "", None)
        return found

    def gets(self, group: Group, host: str) -> bool:
        """By walking, whether any other host's packet arrives."""
        senders = (sender for sender in self._witnesses(group) if sender != host)
        return any(host in self.walk(group, sender).delivered for sender in senders)

    def strays(self, group: Group, sender: str, walk: Walk) -> set[str]:
        """The outsiders that this walk reaches, and those that only other senders would."""
        reached = walk.delivered.keys() - {sender}
        for other in set(self._witnesses(group)) - {sender} if self.may_stray(group) else ():
            reached |= self.walk(group, other).delivered.keys() - {other}
        return reached.difference(group.receivers)

    def may_stray(self, group: Group) -> bool:
        options = self._planner.options
        return (
            (options.merges or options.over_cover)
            and group.may_share
            and self._planner.encoding(group.name) in ("merge", options.over_cover and "prefix")
        )

    def _witnesses(self, group: Group) -> list[str]:
        """Senders whose packets reach all that any sender's do. Each needs a second, to reach it.

        Senders of one part share a tree, but under `prefix` each leaf writes labels of its own.
        """
        alike = list(self._sending(group).values())
        if self._planner.encoding(group.name) == "prefix":
            leaves = defaultdict(list)
            for host in chain(*alike):
                leaves[self._layout.homes[host][0]].append(host)
            alike = list(leaves.values())
        return [host for hosts in alike for host in hosts[:2]]

    def _part(self, host: str) -> int | None:
        """Live links join the hosts of one part. One that has no live link is in none."""
        home = self._layout.homes.get(host)
        return self._layout.component[home[0]] if home else None

    def _sending(self, group: Group) -> dict[int | None, list[str]]:
        return self._by_part(dict.fromkeys(group.senders)) if group.senders else self._everyone

    @cached_property
    def _everyone(self) -> dict[int | None, list[str]]:
        return self._by_part(self._layout.homes)

    def _by_part(self, hosts: Iterable[str]) -> dict[int | None, list[str]]:
        parts: dict[int | None, list[str]] = {}
        for host in filter(self._layout.homes.__contains__, hosts):
            parts.setdefault(self._part(host), []).append(host)
        return parts
