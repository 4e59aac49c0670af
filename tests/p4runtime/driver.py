"""Stands in for the core, so that a test can talk to the P4Runtime shell step by step."""

import asyncio
import json
import random
import time
from itertools import count

from closcast.controller.events import Confirmed, Edit, Read, Rejected, TableRead, Term, Write
from closcast.controller.p4runtime import make_shell
from closcast.rules.model import header
from closcast.rules.model.table import (
    CONTROLLER,
    IN_PORT,
    DecodeBitmap,
    Output,
    PushHeader,
    SetDestination,
    SetSourceMac,
)
from closcast.rules.options import Options


class Driver:
    """Its methods block, and run the shell's event loop meanwhile."""

    def __init__(self, runner, fabric, path, switches, **more):
        self.run = runner.run
        self.events = []
        path.write_text(json.dumps({"version": 1, "switches": switches, **more}))
        self.shell = make_shell(fabric, Options(), path)
        self.run(self._start())
        self._batches = count()

    async def _start(self):
        await self.shell.start()
        self.shell.take_charge(Term(self.events.append))

    def stop(self):
        self.run(self.shell.stop())

    def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (found := condition()):
            assert time.monotonic() < deadline, f"timed out, with these events: {self.events}"
            self.run(asyncio.sleep(0.002))
        return found

    def expect(self, kind):
        """The earliest event of this kind that has not been taken yet."""
        event = self.until(lambda: next((e for e in self.events if isinstance(e, kind)), None))
        self.events.remove(event)
        return event

    def write(self, dpid, *edits):
        self.shell.send(Write(dpid, next(self._batches), list(edits)))
        return self.expect(Confirmed | Rejected)

    def install(self, dpid, *rules):
        """Make these the switch's only rules."""
        old, new = self.read(dpid), {rule.key: rule for rule in rules}
        edits = [Edit(old.get(key), new.get(key)) for key in old | new]
        answer = self.write(dpid, *edits)
        assert isinstance(answer, Confirmed), answer

    def read(self, dpid):
        self.shell.send(Read(dpid))
        return self.expect(TableRead).table.rules


def random_actions(rng: random.Random, ports, tree=None):
    """Any mix of rewrites and outputs. No copy is made twice, since each has a new label."""
    actions = []
    for _ in range(rng.randint(0, 3)):
        if actions or rng.random() < 0.5:
            actions.append(SetSourceMac(0x02 << 40 | rng.getrandbits(40)))
        if rng.random() < 0.3:
            actions.append(SetDestination(0xEF000000 | rng.getrandbits(24)))
        if rng.random() < 0.3:
            actions.append(DecodeBitmap(tuple(rng.sample(ports, 3)), 0x06 << 40 | len(actions)))
        actions += map(Output, rng.sample([*ports, IN_PORT, CONTROLLER], rng.randint(0, 3)))
    if tree:
        actions += [PushHeader(tree), *map(Output, header.forward(tree))]
    return tuple(actions)
