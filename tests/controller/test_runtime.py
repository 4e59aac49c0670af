"""The core's thread, with a store that fails on request: outcomes, errors, the fence, the clock."""

import asyncio
import logging
import threading
from types import SimpleNamespace

import httpx
import pytest

from closcast.controller.clock import PULSE_SECONDS, ListeningClock
from closcast.controller.core import Core
from closcast.controller.fence import Fence
from closcast.controller.http.app import make_app
from closcast.controller.runtime import Runtime
from closcast.controller.settings import DaemonSettings
from closcast.controller.state.records import LeaseStatus, MaybeSavedError
from closcast.errors import InputError
from closcast.fabric import load_fabric
from closcast.rules import Options

GROUP = {"name": "g", "receivers": ["h2"]}


class Store:
    problem, is_fresh, fails, lease, confirmations = None, True, False, LeaseStatus.OURS, 0

    def write(self, records, durable):
        if self.fails and durable:
            self.problem = "the disk is full"
        if self.problem:
            raise MaybeSavedError(self.problem)

    def confirm(self):
        self.confirmations += 1
        self.is_fresh = self.lease is LeaseStatus.OURS
        return self.lease


def with_daemon(test):
    """No switch ever connects, so a change waits for its confirmation."""

    async def run():
        async def in_charge():
            return runtime

        clock, store, fabric = (
            ListeningClock(),
            Store(),
            load_fabric("leafspine:spines=1,leaves=2,hosts=1"),
        )
        settings = DaemonSettings(switch_timeout=1000)
        core = Core(fabric, Options(), settings, saved={}, secret=b"", now=clock())
        shell = SimpleNamespace(send=lambda message: None, rewire=lambda fabric: None)
        runtime = Runtime(core, shell, store, clock)
        runtime.start()
        duty = SimpleNamespace(in_charge=in_charge, runtime=runtime)
        transport = httpx.ASGITransport(make_app(duty, None))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:

            def add(**more):
                return asyncio.create_task(http.post("/v1/groups", json=GROUP | more))

            try:
                await test(SimpleNamespace(**locals()))
            finally:
                await runtime.stop(10)

    asyncio.run(asyncio.wait_for(run(), 60))


def test_a_change_that_is_not_saved_gets_504_and_the_next_503_with_no_effect():
    async def test(daemon):
        daemon.store.fails = True
        first, second = await daemon.add(), await daemon.add(name="later")
        assert (first.status_code, second.status_code) == (504, 503)
        assert "may or may not last" in first.text
        assert await daemon.runtime.read(lambda core: set(core.catalog.declared)) == {"g"}

    with_daemon(test)


def test_when_a_term_ends_only_the_changes_that_were_not_begun_get_503():
    async def test(daemon):
        runtime, busy, release = daemon.runtime, threading.Event(), threading.Event()
        unconfirmed = daemon.add()
        await runtime.until(lambda core, now: "g" in core.catalog.declared or None)
        await runtime.read(lambda core: None)
        hog = asyncio.create_task(runtime.read(lambda core: busy.set() or release.wait()))
        await asyncio.to_thread(busy.wait)
        queued = daemon.add(name="queued")
        await asyncio.sleep(0.05)
        await runtime.stop(0)
        release.set()
        assert [(await call).status_code for call in (unconfirmed, queued)] == [504, 503]
        await asyncio.gather(hog, runtime.stop(10), return_exceptions=True)
        assert set(daemon.core.catalog.declared) == {"g"}

    with_daemon(test)


@pytest.mark.parametrize("error", [InputError("odd"), KeyError("odd")])
def test_any_error_in_the_core_is_logged_once_and_listed_and_the_rest_goes_on(error, caplog):
    async def test(daemon):
        def fail(now):
            turns.append(now)
            raise error

        turns, installing = [], []
        daemon.core.edge.advance = fail
        daemon.core.rounds.send_greetings = lambda now: installing.append(len(turns))
        await daemon.runtime.until(lambda core, now: 3 in installing or None)
        [problem] = await daemon.runtime.read(lambda core: core.trouble.problems(()))
        assert problem == f"internal error, see the log: {error!r}"

    with caplog.at_level(logging.ERROR):
        with_daemon(test)
    assert [record.exc_info[1] for record in caplog.records] == [error]


@pytest.mark.parametrize(
    ("lease", "passed"), [(LeaseStatus.OURS, 3), (LeaseStatus.UNKNOWN, 3), (LeaseStatus.LOST, 1)]
)
def test_after_a_stall_messages_wait_for_the_lease(lease, passed):
    async def test():
        store, sent = Store(), []
        fence = Fence(store, sent.append)
        fence.pass_on([0])
        store.is_fresh, store.lease = False, lease
        fence.pass_on([1])
        fence.pass_on([2])
        assert (sent, store.confirmations) == ([0], 0)
        while len(sent) < 3 and not fence.is_shut:
            await asyncio.sleep(0.01)
        assert sent == list(range(passed))

    asyncio.run(asyncio.wait_for(test(), 60))


def test_the_clock_keeps_time_while_pulses_return_and_all_but_stops_when_they_do_not():
    real = [100.0]
    clock = ListeningClock(lambda: real[0])
    for _ in range(50):
        real[0] += PULSE_SECONDS
        clock.pulse()
    assert clock() == pytest.approx(105)
    for _ in range(600):
        real[0] += 0.1
        clock()
    clock.pulse()
    real[0] += 3600
    assert 105 < clock() < 106
