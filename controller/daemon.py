"""Runs the daemon: opens its files and sockets, joins the parts, and answers signals."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from closcast import api
from closcast.errors import ClosCastError, InputError

from . import listeners
from .clock import ListeningClock
from .config import Config, Files
from .core import Core
from .duty import STOP_SECONDS, Duty
from .events import Shell, Term
from .http import views
from .http.app import make_app
from .http.bulletin import Bulletin
from .http.guard import Guard
from .loader import Loader
from .runtime import Runtime, UnavailableError
from .state.store import open_store, peek

log = logging.getLogger("closcast")


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the daemon's to answer."""
        yield


async def serve(config: Config) -> None:
    stopping = asyncio.Event()
    reloading = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    loop.add_signal_handler(signal.SIGINT, stopping.set)
    loop.add_signal_handler(signal.SIGHUP, reloading.set)
    token, files = config.token(), config.read_files()
    who = f"process {os.getpid()} on {socket.gethostname()}"
    async with AsyncExitStack() as stack:
        store = (
            stack.enter_context(closing(open_store(config.state, who))) if config.state else None
        )
        sockets = [listeners.listen(address) for address in config.api]
        stack.callback(_unlink, config, sockets)
        if token is None and not all(map(listeners.is_local, sockets)):
            raise InputError(
                "--api beyond loopback needs a token: give --token-file or CLOSCAST_TOKEN"
            )
        shell = _shell(config, files, who)
        _tune_interpreter()
        where = await shell.start()
        stack.push_async_callback(shell.stop)
        duty = Duty(config, files, shell, store)
        stack.push_async_callback(duty.stop)
        await duty.follow_lease()
        if store and store.problem:
            raise ClosCastError(store.problem)
        bulletin = Bulletin(duty)
        app = make_app(duty, bulletin)
        await stack.enter_async_context(_api(app, sockets, token))
        await _until_one_ends(
            stopping.wait(),
            duty.keep_following(),
            bulletin.keep_recent(),
            app.state.agency.keep_watch(duty),
            _announce(
                duty, where, list(map(listeners.describe, sockets)), store.name if store else None
            ),
            _reload_on(reloading, duty),
            _stop_for_predecessor(config, duty),
        )
        log.info("stopping; the switches keep their rules")
        await _finish_updates(duty)


async def _announce(duty: Duty, where: str, addresses: list[str], state: str | None) -> None:
    """Once the state has proved sound, or is another daemon's."""
    await duty.settled()
    duty.check()
    log.info("switches: %s; API: %s", where, ", ".join(addresses))
    print(json.dumps({"switches": where, "api": addresses, "state": state}), flush=True)
    await duty.keep_warm()


async def _stop_for_predecessor(config: Config, duty: Duty) -> None:
    """Raises if the switches carry another default state's groups, and else never ends."""

    def verdict(core: Core, now: float) -> bool | None:
        if earlier := core.succession.objector:
            raise InputError(
                "the switches carry the groups of a daemon with another FABRIC or address, and are "
                f"left as they are. To keep those groups, give --state {earlier} from now on. To "
                f"remove them, give --state {config.state} once"
            )
        return None if core.succession.predecessors else True

    await duty.settled()
    if config.state_is_default and duty.runtime:
        await duty.runtime.until(verdict)
    await asyncio.Event().wait()


async def dry_run(config: Config) -> list[api.Difference]:
    """What `serve` would change in the switches that connect."""

    def compare(core: Core, now: float) -> list[api.Difference] | None:
        if core.is_deserted(now):
            raise ClosCastError(f"no switch has connected to {where}")
        if core.gathering or not core.installer.is_quiet():
            return None
        channels = core.installer.channels.values()
        return views.differences(core, {c.name: c.intended for c in channels if c.connected})

    files, loader = config.read_files(), Loader(config, None)
    loader.take(peek(config.state) if config.state else {}, files)
    clock = ListeningClock()
    core = loader.make_core(files, clock())
    shell = _shell(config, files, "")
    runtime = Runtime(core, shell, None, clock)
    shell.take_charge(Term(runtime.post, core.admits))
    where = await shell.start()
    runtime.start()
    try:
        log.info("waiting for the switches at %s", where)
        return await runtime.until(compare)
    finally:
        await runtime.stop(STOP_SECONDS)
        await shell.stop()


def _shell(config: Config, files: Files, who: str) -> Shell:
    if config.p4runtime and files[0]:
        from .p4runtime import make_shell

        return make_shell(files[0], config.options, config.p4runtime)
    from .openflow.shell import OpenFlowShell

    tls = listeners.switch_tls(config.tls_key, config.tls_cert, config.tls_ca)
    listener = listeners.listen(config.listen)
    if tls is None and not listeners.is_local(listener):
        log.warning("without --tls-ca, anyone who can reach %s can pose as a switch", config.listen)
    first = config.options.first_group_id
    ours = range(first, first + config.settings.group_id_count)
    return OpenFlowShell(listener, tls, config.options, ours, who, config.apps)


@asynccontextmanager
async def _api(
    app: FastAPI, sockets: list[socket.socket], token: str | None
) -> AsyncIterator[None]:
    settings = uvicorn.Config(
        Guard(app, token),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    server = _Server(settings)
    serving = asyncio.create_task(server.serve([each.dup() for each in sockets]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving


def _unlink(config: Config, sockets: list[socket.socket]) -> None:
    for listener, address in zip(sockets, config.api, strict=True):
        # An inherited socket's file is not ours to remove: the next daemon is reached through it.
        if listener.family == socket.AF_UNIX and not listeners.is_inherited(address):
            Path(listener.getsockname()).unlink(missing_ok=True)
        listener.close()


async def _until_one_ends(*chores: Coroutine[None, None, object]) -> None:
    tasks = [asyncio.create_task(chore) for chore in chores]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    for task in done:
        task.result()


async def _reload_on(signalled: asyncio.Event, duty: Duty) -> None:
    while await signalled.wait():
        signalled.clear()
        await duty.reload()


async def _finish_updates(duty: Duty) -> None:
    """Let a move that is half done finish, so that the next daemon finds nothing to change."""
    with suppress(TimeoutError, UnavailableError):
        if duty.runtime:
            idle = duty.runtime.until(lambda core, now: None if core.installer.backlog else True)
            await asyncio.wait_for(idle, STOP_SECONDS)


def _tune_interpreter() -> None:
    # While the core plans, the loop waits this long for the interpreter at every system call.
    sys.setswitchinterval(0.0005)
