"""For the benchmarks of the daemon's core: switches that confirm at once, and a clock that skips.

Requests, planning, ordering and the records to save are the daemon's own. HTTP, OpenFlow's wire
format and the disk are left out.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable

from closcast.controller import events, settings
from closcast.controller.core import TICK, Core
from closcast.controller.groups import requests
from closcast.controller.groups.declarations import Declaration
from closcast.fabric import Fabric, Group
from closcast.rules import Options, RuleTable
from closcast.rules.check.audit import Audit, audit

# beside.py runs this on earlier revisions too, where the class has another name.
Timers = getattr(settings, "DaemonSettings", None) or settings.Settings


class Rig:
    """It starts as a daemon does whose groups file holds `groups`."""

    def __init__(self, fabric: Fabric, options: Options, groups: Iterable[Group] = ()) -> None:
        logging.getLogger("closcast").setLevel(logging.ERROR)
        self.fabric, self.now, self.edits = fabric, 0.0, 0
        self._was_busy = False
        self._tables = {switch.dpid: RuleTable() for switch in fabric.switches}
        timers = Timers(poll=0, flap_hold=0)
        self.core = core = Core(fabric, options, timers, saved={}, secret=b"rig", now=self.now)
        core.filing.expect(list(groups))
        core.filing.finish(self.now)
        for switch, ports in zip(fabric.switches, fabric.ports, strict=False):
            up = dict.fromkeys(ports, True)
            core.handle(events.Connected(switch.dpid, events.Features(), up), self.now)
        self.settle()

    def add(self, group: Group) -> bool:
        """Whether it is accepted."""
        request = self.core.requests.add([Declaration(group)], self.now)
        self.settle()
        return not request.refused

    def set_down(self, links: Iterable[int]) -> None:
        """Exactly these links are down from now on."""
        fabric, down = self.fabric, frozenset(links)
        for link in sorted(fabric.down ^ down):
            for node in filter(fabric.is_switch, fabric.ends[link]):
                port = fabric.switches[node].dpid, fabric.port(node, link)
                self.core.handle(events.PortChanged(*port, link not in down), self.now)
        self.fabric = fabric.with_down(down)

    def wait_for(self, request: requests.GroupRequest) -> None:
        """Until the daemon would answer it."""
        self.step()
        while not self.core.requests.is_done(request):
            self.step()

    def settle(self) -> None:
        """Until all is planned and confirmed."""
        while self.step() or not self.core.is_settled():
            pass

    def rest(self, seconds: float = 60) -> None:
        """Leave it alone for long enough that every retry on a timer has had its turn."""
        end = self.now + seconds
        while self.now < end:
            self.settle()

    def step(self) -> bool:
        """Let the core act and the switches answer. Time passes once neither has work."""
        records, messages = self.core.advance(self.now)
        for record in records.values():
            json.dumps(record)
        for answer in (answers := list(filter(None, map(self._answer, messages)))):
            self.core.handle(answer, self.now)
        if not (answers or self._was_busy):
            self.now = max(self.now + 1e-4, min(self.core.deadline, self.now + TICK))
        self._was_busy = bool(answers)
        return self._was_busy

    def audit(self, sample: int | None = None) -> Audit:
        """Of the groups that it serves, by walking what the switches hold."""
        planner = self.core.planner
        held = {switch.name: self._tables[switch.dpid] for switch in self.fabric.switches}
        served = [group for name, group in planner.groups.items() if name not in planner.refused]
        result = audit(self.fabric, held, served, planner.options, sample=sample)
        if not result.ok:
            raise SystemExit("\n".join(result.faults))
        return result

    def _answer(self, message: events.Message) -> events.Event | None:
        table = self._tables[message.dpid]
        match message:
            case events.Write(dpid, batch, edits):
                self.edits += len(edits)
                for old, new in edits:
                    table.put(new) if new else table.delete(old)
                return events.Confirmed(dpid, batch)
            case events.Read(dpid):
                return events.TableRead(dpid, table.copy())
            case events.ReadPorts(dpid):
                return events.PortsRead(dpid, {}, {})
        return None
