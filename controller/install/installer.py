"""Keeps the switches' tables equal to the planner's, sending only differences.

Running, it releases the planner's updates step by step. A switch that is away holds nobody up:
its changes collect in its channel, and it gets them as one difference when it returns.

Paused, it writes nothing and drops updates. That is how the daemon starts, and what it does when
a switch rejects a write. It resumes by finishing the moves that were under way, and goes on from
what the switches then hold to what the planner wants.

Every update gets a *mark*, counting up. A request is answered when its mark is confirmed.
"""

from __future__ import annotations

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from closcast.fabric import Switch
from closcast.rules.model.table import RuleTable
from closcast.rules.model.update import Change, Step, Update, difference

from ..events import Disconnect, Edit, Message, Read, Write
from .backlog import Backlog, Job
from .channel import Channel, Reading, Survey, edits

log = logging.getLogger("closcast")

ANSWER_TIMEOUT = 30


class Installer:
    def __init__(self, send: Callable[[Message], None], unfinished: Iterable[Step] = ()) -> None:
        self._send = send
        self._unfinished = list(unfinished)
        """While paused, the steps of the moves that were under way."""
        self.channels: dict[str, Channel] = {}
        self.paused = True
        self.mark = 0
        self.changes_sent = 0
        self._backlog = Backlog()
        self._dropped: float = 0
        """While paused, the oldest mark that is not confirmed."""
        self._batches = itertools.count(1)
        self._jobs: dict[int, Job] = {}
        """The update that each unanswered batch is part of."""
        self._owed: dict[str, int] = {}
        """For each switch that has missed changes, the mark of the first."""
        self.excused: frozenset[str] = frozenset()
        """Switches that count as failed. No request waits for them."""

    @property
    def deadline(self) -> float:
        return self._backlog.deadline

    @property
    def backlog(self) -> int:
        """How many updates are unfinished."""
        return len(self._backlog)

    def is_confirmed(self, mark: int) -> bool:
        """Whether the switches hold this update and all before it."""
        oldest = self._dropped if self.paused else self._backlog.oldest
        return mark < oldest and all(
            mark < first for name, first in self._owed.items() if name not in self.excused
        )

    def moves(self) -> Iterable[Step]:
        return self._unfinished if self.paused else self._backlog.moves()

    def laggards(self) -> list[str]:
        channels = self.channels.values()
        late = (c.name for c in channels if c.writes or not c.in_service)
        return [name for name in late if name not in self.excused]

    def is_quiet(self) -> bool:
        """Whether every connected switch has been read, and has answered every write."""
        return all(c.known and not c.writes for c in self.channels.values() if c.connected)

    def set_switches(self, switches: Iterable[Switch]) -> None:
        wanted = {switch.name: switch.dpid for switch in switches}
        for name, channel in list(self.channels.items()):
            if wanted.get(name) != channel.dpid:
                self.disconnected(channel)
                self._send(Disconnect(channel.dpid))
                self._owed.pop(name, None)
                del self.channels[name]
        for name in wanted.keys() - self.channels.keys():
            self.channels[name] = Channel(name, wanted[name])

    def submit(self, update: Update) -> None:
        self.mark += 1
        if not self.paused:
            self._backlog.add(self.mark, update)

    def pause(self) -> None:
        if not self.paused:
            self._dropped = min(self._backlog.oldest, self.mark + 1)
            self._unfinished = list(self._backlog.moves())
            self.paused, self._backlog = True, Backlog()
            self._jobs.clear()

    def resume(self, catch_up: Callable[[Mapping[str, RuleTable]], list[Step]]) -> None:
        """`catch_up` gives the steps from some tables to the desired ones."""
        held = {name: channel.intended.copy() for name, channel in self.channels.items()}
        for change in (change for step in self._unfinished for change in step.changes):
            if change.switch in held:
                edits(held[change.switch], [change])
        steps = [*self._unfinished, *catch_up(held)]
        self.paused, self._unfinished = False, []
        self.mark = max(self.mark, int(self._dropped))
        self._backlog.add(int(self._dropped), Update(steps))

    def advance(self, now: float) -> None:
        for job, step in self._backlog.due(now):
            by_switch: defaultdict[str, list[Change]] = defaultdict(list)
            for change in step.changes:
                by_switch[change.switch].append(change)
            for name in by_switch.keys() & self.channels.keys():
                self._release(job, self.channels[name], by_switch[name])

    def drop_the_stuck(self, now: float) -> None:
        for channel in self.channels.values():
            if channel.silent_since is None:
                channel.silent_since = now if channel.writes or channel.reads else None
            elif now - channel.silent_since > ANSWER_TIMEOUT:
                log.warning("%s has not answered for %d s", channel.name, ANSWER_TIMEOUT)
                channel.silent_since = None
                self._send(Disconnect(channel.dpid))

    def connected(self, channel: Channel) -> None:
        channel.connected = True
        self.read(channel)

    def disconnected(self, channel: Channel) -> None:
        for batch in channel.writes:
            if job := self._jobs.pop(batch, None):
                job.unconfirmed.discard(channel.name)
                self._owe(channel.name, job.mark)
        channel.close()

    def confirmed(self, channel: Channel, batch: int) -> None:
        channel.writes.discard(batch)
        channel.silent_since = None
        if job := self._jobs.pop(batch, None):
            job.unconfirmed.discard(channel.name)
        if batch == channel.sync:
            self._in_step(channel)

    def rejected(self, channel: Channel, batch: int) -> None:
        """Nobody knows now what the switch holds, so stop and look."""
        self.pause()
        self._unfinished = []
        self._dropped = min(self._dropped, self._owed.get(channel.name, self._dropped))
        channel.writes.discard(batch)
        channel.silent_since = None
        channel.known, channel.sync = False, None
        self.read(channel)

    def read(self, channel: Channel, survey: Survey | None = None) -> None:
        channel.reads.append(Reading(channel.intended.copy() if channel.known else None, survey))
        self._send(Read(channel.dpid))

    def table_read(self, channel: Channel, table: RuleTable) -> None:
        expected, survey = channel.reads.popleft()
        channel.silent_since = None
        if survey is not None:
            survey[channel.name] = table.copy()
        if not channel.known and not channel.reads:
            self._adopt(channel, table)
        elif channel.known and expected is not None and table != expected:
            self._restore(channel, table, expected)

    def _adopt(self, channel: Channel, table: RuleTable) -> None:
        channel.known = True
        if self.paused:
            self._dropped = min(self._dropped, self._owed.get(channel.name, self._dropped))
            channel.intended = table
        if missing := edits(table, difference(channel.name, table, channel.intended)):
            log.info("%s: %d entries differ from what it should hold", channel.name, len(missing))
            channel.sync = self._write(channel, missing)
        else:
            self._in_step(channel)

    def _restore(self, channel: Channel, found: RuleTable, expected: RuleTable) -> None:
        # Paused, nothing is written; the next reading finds the damage again.
        if not self.paused and (repairs := channel.mend(found, expected)):
            log.warning("%s: restoring %d entries that someone changed", channel.name, len(repairs))
            self._write(channel, repairs)

    def _in_step(self, channel: Channel) -> None:
        channel.sync = None
        self._owed.pop(channel.name, None)

    def _release(self, job: Job, channel: Channel, changes: list[Change]) -> None:
        made = edits(channel.intended, changes)
        if made and channel.known:
            self._jobs[self._write(channel, made)] = job
            job.unconfirmed.add(channel.name)
        elif made:
            self._owe(channel.name, job.mark)

    def _owe(self, name: str, mark: int) -> None:
        self._owed[name] = min(mark, self._owed.get(name, mark))

    def _write(self, channel: Channel, made: list[Edit]) -> int:
        batch = next(self._batches)
        channel.writes.add(batch)
        self.changes_sent += len(made)
        self._send(Write(channel.dpid, batch, made))
        return batch
