"""Keeps the switches' tables equal to the planner's, sending only differences.

Running, it releases the planner's updates step by step. A switch that is away holds nobody up:
its changes collect in its channel, and it gets them as one difference when it returns.

Paused, it writes nothing. That is how the daemon starts, and what it does when a switch rejects a
write. If the switches are where earlier updates left them, it resumes with the moves that were
under way or have been planned since. Whatever differs after that is cut.

Every update gets a *mark*, counting up. A request is answered when its mark is confirmed.
"""

from __future__ import annotations

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Protocol

from closcast.fabric import Switch
from closcast.rules.model.table import RuleTable
from closcast.rules.model.update import Change, Strand, Update, UpdateStep, difference

from ..events import Disconnect, Edit, Message, Read, Write
from .backlog import Backlog, PendingStrand, Progress
from .channel import Channel, Reading, Survey, edits

log = logging.getLogger("closcast")

ANSWER_TIMEOUT = 30
_MISREADS = 3


class DesiredTables(Protocol):
    tables: dict[str, RuleTable]

    def recognises(self, held: Mapping[str, RuleTable]) -> bool: ...

    def catch_up(self, held: Mapping[str, RuleTable]) -> list[UpdateStep]: ...


class Phase(Enum):
    GATHERING = "waiting for the switches to connect"
    SURVEYING = "waiting to hear what they hold"
    RUNNING = "planning and installing"


class Installer:
    def __init__(
        self, send: Callable[[Message], None], unfinished: Iterable[Strand] | None = None
    ) -> None:
        self._send = send
        self._unfinished = None if unfinished is None else list(unfinished)
        """While paused, the moves to make. None if nobody knows where the switches would start."""
        self.channels: dict[str, Channel] = {}
        self.phase = Phase.GATHERING
        self.budget: Callable[[str], int | None] = lambda switch: None
        self.mark = 0
        self.changes_sent = 0
        self._backlog = Backlog(self._spare, self._heard)
        self._followed: Backlog | None = None
        self._dropped: float = 0
        """While paused, the oldest mark that is not confirmed."""
        self._batches = itertools.count(1)
        self._jobs: dict[int, list[PendingStrand]] = {}
        """The strands that each unanswered batch is part of."""
        self._owed: dict[str, float] = {}
        """For each switch that has missed changes, the mark of the first."""
        self._surveyed: dict[str, Channel] = {}
        self.excused: frozenset[str] = frozenset()
        """Switches that count as failed. No request waits for them."""

    @property
    def paused(self) -> bool:
        return self.phase is not Phase.RUNNING

    @property
    def deadline(self) -> float:
        return self._backlog.deadline

    @property
    def backlog(self) -> int:
        """How many strands are unfinished."""
        return len(self._backlog)

    @property
    def is_writing(self) -> bool:
        return bool(self._jobs)

    def is_confirmed(self, mark: int) -> bool:
        """Whether the switches hold this update and all before it."""
        oldest = self._dropped if self.paused else self._backlog.oldest
        return mark < oldest and all(
            mark < first for name, first in self._owed.items() if name not in self.excused
        )

    def moves(self) -> Iterable[Strand]:
        return self._unfinished or () if self.paused else self._backlog.unfinished()

    def take_progress(self) -> Progress | None:
        """How `moves` has changed since the last call. None if it must be read afresh."""
        backlog, progress = self._backlog, self._backlog.progress
        is_known = self._followed is backlog and not self.paused
        backlog.progress, self._followed = Progress([], []), None if self.paused else backlog
        return progress if is_known else None

    @property
    def is_improving(self) -> bool:
        return self._backlog.has_optional

    @property
    def is_surveyed(self) -> bool:
        """Whether someone is waiting to compare the switches with the plan."""
        self._surveyed = {
            name: c
            for name, c in self._surveyed.items()
            if any(r.survey is not None for r in c.reads)
        }
        return bool(self._surveyed)

    @property
    def knows_start(self) -> bool:
        return self._unfinished is not None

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
        for name in sorted(wanted.keys() - self.channels.keys()):
            self.channels[name] = Channel(name, wanted[name])

    def submit(self, update: Update) -> None:
        self.mark += not update.is_optional
        if not self.paused:
            self._backlog.add(math.inf if update.is_optional else self.mark, update)
        elif self._unfinished is None or any(s.subjects is None for s in update.strands):
            self._unfinished = None
        else:
            first = self._unfinished[-1].round + 1 if self._unfinished else 0
            moves = (strand for strand in update.strands if not strand.is_addition)
            self._unfinished += [strand._replace(round=first + strand.round) for strand in moves]

    def pause(self, phase: Phase) -> None:
        if not self.paused:
            self._dropped = min(self._backlog.oldest, self.mark + 1)
            self._unfinished = list(self._backlog.unfinished())
            self._backlog = Backlog(self._spare, self._heard)
            self._jobs.clear()
        self.phase = phase

    def resume(self, plan: DesiredTables) -> None:
        """A switch that is away is taken to be as planned. It gets the difference on its return."""
        for name, channel in self.channels.items():
            if not channel.known:
                channel.intended = plan.tables[name].copy()
                self._owe(name, self._dropped)
        held = {name: channel.intended.copy() for name, channel in self.channels.items()}
        known = {name: held[name] for name, channel in self.channels.items() if channel.known}
        moves = self._unfinished if self._unfinished and plan.recognises(known) else []
        for step in (step for strand in moves for step in strand.steps):
            for change in filter(lambda change: change.switch in held, step.changes):
                edits(held[change.switch], [change])
        strands = [*moves, Strand.alone(plan.catch_up(held))]
        self.phase, self._unfinished = Phase.RUNNING, []
        self.mark = max(self.mark, int(self._dropped))
        self._backlog.add(int(self._dropped), Update(strands))

    def advance(self, now: float, queueing: float = 0) -> None:
        """Send the steps that are due, in one batch for each switch."""
        while due := self._backlog.due(now, queueing):
            shares: defaultdict[str, defaultdict[PendingStrand, list[Change]]]
            shares = defaultdict(lambda: defaultdict(list))
            for job in due:
                for change in job.steps[0].changes:
                    shares[change.switch][job].append(change)
            for name in sorted(shares.keys() & self.channels.keys()):
                self._release(self.channels[name], shares[name])
        for name in sorted(self._backlog.beat(now) & self.channels.keys()):
            if (channel := self.channels[name]).known and channel.beat is None:
                channel.beat = self._write(channel, []), now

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
            for job in self._jobs.pop(batch, ()):
                job.unconfirmed.discard(channel.name)
                self._owe(channel.name, job.mark)
        channel.close()

    def confirmed(self, channel: Channel, batch: int) -> None:
        channel.writes.discard(batch)
        channel.silent_since = None
        for job in self._jobs.pop(batch, ()):
            job.unconfirmed.discard(channel.name)
        if channel.beat and channel.beat[0] == batch:
            channel.heard, channel.beat = channel.beat[1], None
        if batch == channel.sync:
            self._in_step(channel)

    def rejected(self, channel: Channel, batch: int) -> None:
        """Nobody knows now what the switch holds, so stop and look."""
        self.pause(self.phase if self.paused else Phase.SURVEYING)
        self._unfinished = channel.beat = None
        self._dropped = min(self._dropped, self._owed.get(channel.name, self._dropped))
        channel.writes.discard(batch)
        channel.silent_since = None
        channel.known, channel.sync = False, None
        self.read(channel)

    def read(self, channel: Channel, survey: Survey | None = None) -> None:
        channel.reads.append(Reading(channel.intended.copy() if channel.known else None, survey))
        if survey is not None:
            self._surveyed[channel.name] = channel
        self._send(Read(channel.dpid, not channel.known and channel.misreads >= _MISREADS))

    def unreadable(self, channel: Channel) -> bool:
        """A switch that is not known yet is asked again. Returns whether it seems never to answer.

        Then the only way to know what it holds is to delete it all.
        """
        _, survey = channel.reads.popleft()
        channel.silent_since = None
        channel.misreads += 1
        if not channel.known and not channel.reads:
            self.read(channel, survey)
        return channel.misreads >= _MISREADS

    def table_read(self, channel: Channel, table: RuleTable) -> None:
        expected, survey = channel.reads.popleft()
        channel.silent_since, channel.misreads = None, 0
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
        if table != channel.intended:
            missing = edits(table, difference(channel.name, table, channel.intended))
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

    def _heard(self, name: str) -> float:
        channel = self.channels.get(name)
        return channel.heard if channel and channel.known else math.inf

    def _spare(self, name: str) -> float:
        channel = self.channels.get(name)
        budget = self.budget(name) if channel else None
        return budget - len(channel.intended.rules) if channel and budget else math.inf

    def _release(self, channel: Channel, shares: Mapping[PendingStrand, list[Change]]) -> None:
        made = {job: some for job in shares if (some := edits(channel.intended, shares[job]))}
        if made and channel.known:
            # Deletions go together, since a barrier follows wherever they give way to additions.
            ordered = sorted(made.values(), key=lambda some: some[0].new is not None)
            batch = self._write(channel, [edit for some in ordered for edit in some])
            self._jobs[batch] = list(made)
        for job in made:
            if channel.known:
                job.unconfirmed.add(channel.name)
            else:
                self._owe(channel.name, job.mark)

    def _owe(self, name: str, mark: float) -> None:
        self._owed[name] = min(mark, self._owed.get(name, mark))

    def _write(self, channel: Channel, made: list[Edit]) -> int:
        batch = next(self._batches)
        channel.writes.add(batch)
        self.changes_sent += len(made)
        write = Write(channel.dpid, batch, made)
        self._send(channel.replicator.lower(write) if channel.replicator else write)
        return batch
