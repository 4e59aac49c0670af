"""The daemon's pure core: events and the time go in, messages and records to save come out.

    handle(event, now)      note what a switch said
    requests, steering      what users ask for
    advance(now)            plan for all of it, and release the steps that are due

Planning waits for `advance`, so that a burst of events, such as every port of a dead switch,
costs one plan. There is no socket, clock or thread here; `runtime` supplies those.

The core starts by *gathering*: it writes nothing until every switch has connected and been read,
or none has arrived for `switch_timeout`. Otherwise a restart would look like the failure of every
switch that is not back yet. It gathers again whenever the last switch disconnects.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from closcast.errors import ClosCastError, RefusedError
from closcast.fabric import Fabric, Group
from closcast.rules.options import Options

from . import events
from .agenda import Agenda
from .groups.catalog import Catalog
from .groups.filing import Filing
from .groups.requests import GroupRequest, Requests
from .hosts.edge import Edge
from .hosts.igmp import Querier
from .install.channel import Channel
from .install.installer import Installer, Phase
from .install.journal import Journal
from .install.replication import Replicator
from .settings import DaemonSettings
from .shadow import Shadow
from .state.records import Saved, Unsaved
from .succession import Succession
from .topology.discovery import Discovery
from .topology.moves import Moves
from .topology.network import LiveLinks
from .topology.probes import Probes
from .topology.rounds import Rounds
from .topology.steering import Steering
from .topology.trouble import Trouble

log = logging.getLogger("closcast")

TICK = 0.05


class Effects(NamedTuple):
    """Save the records first, then send the messages."""

    records: Unsaved
    messages: list[events.Message]


class Core:
    """With no `fabric`, it discovers one. `secret` signs our LLDP frames."""

    def __init__(
        self,
        fabric: Fabric | None,
        options: Options,
        settings: DaemonSettings,
        *,
        saved: Saved | Shadow,
        secret: bytes,
        now: float,
    ) -> None:
        self.settings = settings
        self._outbox: list[events.Message] = []
        shadow = (
            saved if isinstance(saved, Shadow) else Shadow(fabric, options, settings).take(saved)
        )
        self._records, is_restart = (records := shadow.records), shadow.has_plan
        self.wiring, self.limits, limited = shadow.survey(fabric)
        self._discovery = self.wiring if isinstance(self.wiring, Discovery) else None
        self.planner, news = shadow.planner(limited)
        self.network = LiveLinks(self.wiring.fabric(), settings)
        self.succession = Succession(records, is_restart=is_restart)
        self._journal = Journal(records)
        self.installer = Installer(self._send, self._journal.unfinished if is_restart else None)
        self.installer.budget = self.planner.flow_budget
        self.querier = Querier(settings)
        self.catalog = Catalog(
            self.planner, self.installer, self.querier, records, shadow.declared, now
        )
        self.catalog.commit(news)
        parts = self.planner, self.catalog, self.installer, self.querier
        self.edge = Edge(self.network, self.wiring, *parts, settings, secret, self._send)
        self.requests = Requests(self.catalog, self.installer)
        self.filing = Filing(self.catalog, self.requests)
        self.agenda = Agenda(self.planner, self.catalog, self.filing, self.querier, self.installer)
        self.steering = Steering(self.planner, self.catalog, self.network, self.limits, records)
        self.probes = Probes(
            self.network, self.edge.probe, lambda d: self._send(events.ReadPorts(d))
        )
        self.edge.on_probe = self.probes.heard
        self.rounds = Rounds(
            self.planner,
            self.installer,
            self.network,
            self.edge,
            self.probes,
            settings.poll,
        )
        self.trouble = Trouble()
        self._gather_until = now + settings.switch_timeout
        self._limits_changed = False
        self._next_tick = now
        self._rewired(now)
        self.catalog.rewired()

    @property
    def gathering(self) -> bool:
        return self.installer.phase is Phase.GATHERING

    @property
    def deadline(self) -> float:
        """When `advance` must next be called, if nothing happens before."""
        return min(self._next_tick, self.installer.deadline, self.agenda.deadline)

    @property
    def connected(self) -> int:
        return sum(channel.connected for channel in self.installer.channels.values())

    def admits(self, dpid: int) -> bool:
        return self._discovery is not None or dpid in self.network.nodes

    def is_settled(self) -> bool:
        """Whether it is up to date, and has no route left to improve."""
        return self.planner.pending is None and self.is_up_to_date()

    def is_up_to_date(self) -> bool:
        """Whether all that has happened so far is planned for, and confirmed."""
        if self.network.changed or self.agenda.is_behind or self.rounds.greetings:
            return False
        installer = self.installer
        return (
            installer.is_confirmed(installer.mark)
            and installer.is_quiet()
            and not installer.backlog
        )

    def is_deserted(self, now: float) -> bool:
        """Whether no switch is connected, and they have had their time."""
        return self.gathering and now >= self._gather_until and not self.connected

    def reload(self, fabric: Fabric | None, groups: Sequence[Group], now: float) -> None:
        """Take up the files as they now are. If that raises an error, nothing has changed."""
        self.filing.check(groups)
        if fabric:
            links, moves = self.network.fabric.links, Moves(fabric, self.wiring.record())
            self._rewire(moves, now)
            self.wiring = self.edge.wiring = moves
            if self.network.fabric.links != links:
                for dpid, ports in self.network.ports.items():
                    self.rounds.greet(dpid, ports)
        self.filing.expect(groups)
        # Switches that once refused a write get another chance.
        self.limits.unlearn()
        self._limits_changed = True

    def drain(self, target: str) -> GroupRequest:
        self._require_switches()
        self.steering.drain(target)
        return GroupRequest(self.installer.mark)

    def undrain(self, target: str) -> GroupRequest:
        self._require_switches()
        self.steering.undrain(target)
        return GroupRequest(self.installer.mark)

    def handle(self, event: events.Event, now: float) -> None:
        if isinstance(event, events.Connected):
            self._connected(event, now)
            return
        if isinstance(event, events.Rival):
            self.trouble.note("rival", event.problem)
            return
        channel = self._channels.get(event.dpid)
        if channel is None or not channel.connected:
            return
        if channel.replicator and isinstance(event, events.Confirmed | events.Rejected):
            event = channel.replicator.answered(event)
        match event:
            case events.PacketIn(dpid, port, frame):
                if self.network.link_at((dpid, port)) is not None and not self.network.is_up(
                    (dpid, port)
                ):
                    self.probes.read_ports(dpid, now)
                self.edge.receive((dpid, port), frame, now)
            case events.Confirmed(_, batch):
                self.installer.confirmed(channel, batch)
                self._check_in(channel)
            case events.TableRead():
                self._table_read(channel, event, now)
            case events.Unreadable(dpid, reason):
                log.debug("%s will not be read: %s", channel.name, reason)
                if self.installer.unreadable(channel):
                    self._limits_changed |= self.limits.learn(
                        dpid, "flow_statistics", channel.intended
                    )
            case events.PortsRead(dpid, ports):
                self.rounds.ports_read(channel.name, event, now)
                for port in {*self.network.ports[dpid], *ports} if ports else ():
                    self._port_changed((dpid, port), ports.get(port, False), now)
            case events.Rejected():
                self._rejected(channel, event, now)
            case events.PortChanged(dpid, port, up):
                self._port_changed((dpid, port), up, now)
            case events.RuleRemoved(_, key) if key in channel.intended.rules:
                self.rounds.suspects.add(channel.name)
            case events.Disconnected():
                log.warning("%s has disconnected", channel.name)
                self._disconnected(channel, now, since=now)

    def advance(
        self, now: float, contained: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> Effects:
        """`contained` may catch the error of one stage, so that the others go on."""
        for stage in self._look_around, self._plan, self.edge.advance, self._install:
            with contained():
                stage(now)
        self.catalog.save()
        if progress := self.installer.take_progress():
            self._journal.follow(*progress)
        else:
            self._journal.keep(self.installer.moves())
        messages, self._outbox = self._outbox, []
        return Effects(self._records.take_unsaved(), messages)

    def _look_around(self, now: float) -> None:
        if self.wiring.changed:
            self._follow_wiring(now)
        if now >= self._next_tick:
            self._next_tick = now + TICK
            self._tick(now)
        if self.gathering:
            self._gather(now)

    def _install(self, now: float) -> None:
        self.installer.advance(now, self.probes.queueing)
        self.rounds.send_greetings(now)

    def _require_switches(self) -> None:
        if self.gathering:
            raise RefusedError("the switches are not all connected yet: try again when they are")

    def _send(self, message: events.Message) -> None:
        if self.settings.dry_run and isinstance(message, events.Read):
            self._outbox.append(events.Read(message.dpid, may_write=False))
        elif not (self.settings.dry_run and isinstance(message, events.Write | events.PacketOut)):
            self._outbox.append(message)

    def _connected(self, event: events.Connected, now: float) -> None:
        if self._discovery and event.dpid not in self._channels:
            self._discovery.saw_switch(event.dpid)
            self._follow_wiring(now)
        channel = self._channels.get(event.dpid)
        if channel is None:
            self.trouble.stranger(event.dpid)
        if channel is None or self.trouble.is_barred(channel.name, now):
            self._send(events.Disconnect(event.dpid))
            return
        log.log(logging.DEBUG if self.gathering else logging.INFO, "%s has connected", channel.name)
        self._limits_changed |= self.limits.report(event.dpid, event.features)
        self._gather_until = now + self.settings.switch_timeout
        self.network.connected(event.dpid, event.ports)
        self.installer.connected(channel)

    def _disconnected(self, channel: Channel, now: float, since: float) -> None:
        self.installer.disconnected(channel)
        self.rounds.forget(channel)
        self.network.lost(channel.dpid, since)
        if not self.connected:
            self.installer.pause(Phase.GATHERING)
            self._gather_until = now + self.settings.switch_timeout

    def _table_read(self, channel: Channel, event: events.TableRead, now: float) -> None:
        if lack := self.trouble.lacks.pop(channel.name, None):
            news = self.limits.learn(channel.dpid, lack, event.table)
            self._limits_changed |= news
            if news and channel.name not in self.steering.faults:
                self.trouble.forgive(channel.name)
        if not channel.known:
            setting = self.limits.replication(self.network.switch(channel.dpid))
            channel.replicator = setting and Replicator(setting[0], every_copy=setting[1])
        if channel.replicator:
            known = channel.intended, self.planner.tables[channel.name]
            event = channel.replicator.lift(event, known, is_last=not channel.writes)
        if channel.known and self.rounds.meter.table_read(channel.name, event):
            self.probes.read_ports(channel.dpid, now)
        table, planned = event.table, self.planner.tables[channel.name]
        # The plan's own rules take no more memory, and compare with it at no cost.
        is_as_planned = not channel.known and table == planned
        self.installer.table_read(channel, planned.copy() if is_as_planned else table)
        self._check_in(channel)

    def _rejected(self, channel: Channel, event: events.Rejected, now: float) -> None:
        was_known = channel.known
        self.installer.rejected(channel, event.batch)
        if was_known and self.trouble.rejected(channel.name, event, now):
            self._send(events.Disconnect(channel.dpid))
            self._disconnected(channel, now, since=-math.inf)
            self.network.tick(now)

    def _check_in(self, channel: Channel) -> None:
        if channel.in_service and self.network.found(channel.dpid):
            self.rounds.greet(channel.dpid, self.network.ports[channel.dpid])

    def _port_changed(self, port: tuple[int, int], up: bool, now: float) -> None:
        if not self.network.port_changed(port, up, now):
            return
        self.edge.search.port_changed(port, now)
        if up:
            self.rounds.greet(port[0], [port[1]])
        elif self._discovery:
            self._discovery.saw_port_down(port)

    def _tick(self, now: float) -> None:
        self.requests.tick(now)
        self.installer.drop_the_stuck(now)
        if not self.gathering:
            self.network.tick(now)
            self.querier.tick(now)
            self.agenda.prune(now)
        if not self.installer.paused:
            self.rounds.tick(now)

    def _gather(self, now: float) -> None:
        everyone = all(c.connected or self.network.is_dark(d) for d, c in self._channels.items())
        # One that is yet to be discovered may be the one that carries a predecessor's groups.
        everyone &= not (self._discovery and self.succession.predecessors)
        if self.connected and (everyone or now >= self._gather_until) and self.installer.is_quiet():
            self.installer.pause(Phase.SURVEYING)
            log.info("%d of %d switches are connected", self.connected, len(self._channels))
            for channel in self._channels.values():
                if not channel.connected:
                    log.warning("%s has not connected, and is planned around", channel.name)
                    self.network.lost(channel.dpid, -math.inf)
            self.network.tick(now)

    def _plan(self, now: float) -> None:
        installer = self.installer
        if self.gathering or (installer.paused and not installer.is_quiet()):
            return
        if self._limits_changed:
            self._limits_changed = False
            with self.requests.set_aside(now) if installer.paused else nullcontext():
                self.steering.fit_limits()
        if self.network.changed:
            self.steering.follow_links()
        installer.excused = frozenset(self._channels[dpid].name for dpid in self.network.absent)
        if not installer.paused:
            self.agenda.advance(now)
            return
        # Everything must be in the plan before the switches are compared with it.
        self.agenda.finish(now)
        if not self.settings.dry_run and self.succession.allows(installer.channels.values()):
            installer.resume(self.planner)

    def _follow_wiring(self, now: float) -> None:
        self.wiring.changed, problem = False, None
        try:
            self._rewire(self.wiring, now)
        except ClosCastError as error:
            problem = f"the fabric cannot be planned as it is found: {error}"
        self.trouble.note("wiring", problem)

    def _rewire(self, wiring: Discovery | Moves, now: float) -> None:
        self.steering.rewire(wiring.fabric())
        self._records.put_single(wiring.KEY, wiring.record())
        self._rewired(now)

    def _rewired(self, now: float) -> None:
        self.installer.set_switches(self.network.fabric.switches)
        self._channels = {channel.dpid: channel for channel in self.installer.channels.values()}
        for dpid, channel in self._channels.items():
            if not channel.connected:
                self.network.lost(dpid, now)
        self.edge.rewired(now)
