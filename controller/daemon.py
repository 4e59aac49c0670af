"""Runs the daemon: opens its files and sockets, joins the parts, and answers signals."""

from __future__ import annotations

import asyncio
import gc
import json
import logging
import secrets
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import uvicorn

from closcast import api
from closcast.errors import ClosCastError, InputError

from . import listeners
from .config import Config
from .core import Core
from .events import Shell
from .http import views
from .http.app import make_app
from .http.guard import Guard
from .runtime import Runtime
from .state import store
from .state.records import Saved

log = logging.getLogger("closcast")

_STOP_SECONDS = 2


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
    token = config.token()
    state = store.Store(config.state) if config.state else None
    core = _core(config, state.saved if state else {})
    sockets = [listeners.listen(address) for address in config.api]
    if token is None and not all(map(listeners.is_local, sockets)):
        raise InputError("--api beyond loopback needs a token: give --token-file or CLOSCAST_TOKEN")
    async with (
        _running(config, core, state) as (runtime, where),
        _api(config, runtime, sockets, token),
    ):
        addresses = list(map(listeners.describe, sockets))
        log.info("switches: %s; API: %s", where, ", ".join(addresses))
        print(json.dumps({"switches": where, "api": addresses}), flush=True)
        reloader = asyncio.create_task(_reload_on(reloading, config, runtime))
        await stopping.wait()
        log.info("stopping; the switches keep their rules")
        reloader.cancel()
        await _finish_updates(runtime)


async def dry_run(config: Config) -> list[api.Difference]:
    """What `serve` would change in the switches that connect."""

    def compare(core: Core, now: float) -> list[api.Difference] | None:
        if core.is_deserted(now):
            raise ClosCastError(f"no switch has connected to {where}")
        if core.gathering or not core.installer.is_quiet():
            return None
        channels = core.installer.channels.values()
        return views.differences(core, {c.name: c.intended for c in channels if c.connected})

    core = _core(config, store.peek(config.state) if config.state else {})
    async with _running(config, core, None) as (runtime, where):
        log.info("waiting for the switches at %s", where)
        return await runtime.until(compare)


def _core(config: Config, saved: Saved) -> Core:
    fabric, groups = config.read_files()
    now = time.monotonic()
    was_saved = bool(saved)
    try:
        secret = secrets.token_bytes(32)
        core = Core(fabric, config.options, config.settings, saved=saved, secret=secret, now=now)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        if config.state and was_saved and not isinstance(error, InputError):
            raise store.damaged(config.state, error) from None
        raise
    core.filing.check(groups)
    core.filing.expect(groups)
    core.filing.finish(now)
    return core


@asynccontextmanager
async def _running(
    config: Config, core: Core, state: store.Store | None
) -> AsyncIterator[tuple[Runtime, str]]:
    shell = _shell(config, core)
    runtime = Runtime(core, shell, state)
    where = await shell.start(runtime.post)
    _tune_interpreter()
    runtime.start()
    try:
        yield runtime, where
    finally:
        await runtime.stop(_STOP_SECONDS)
        await shell.stop()


def _shell(config: Config, core: Core) -> Shell:
    if config.p4runtime:
        from .p4runtime import make_shell

        return make_shell(core.network.fabric, config.options, config.p4runtime)
    from .openflow.shell import OpenFlowShell

    tls = listeners.switch_tls(config.tls_key, config.tls_cert, config.tls_ca)
    listener = listeners.listen(config.listen)
    if tls is None and not listeners.is_local(listener):
        log.warning("without --tls-ca, anyone who can reach %s can pose as a switch", config.listen)
    first = config.options.first_group_id
    ours = range(first, first + config.settings.group_id_count)
    return OpenFlowShell(listener, tls, config.options, ours, core.admits, config.apps)


@asynccontextmanager
async def _api(
    config: Config, runtime: Runtime, sockets: list[socket.socket], token: str | None
) -> AsyncIterator[None]:
    settings = uvicorn.Config(
        Guard(make_app(runtime), token),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    # An inherited socket's file is not ours to remove: the next daemon is reached through it.
    ours = (s for s, at in zip(sockets, config.api, strict=True) if not listeners.is_inherited(at))
    paths = [Path(s.getsockname()) for s in ours if s.family == socket.AF_UNIX]
    server = _Server(settings)
    serving = asyncio.create_task(server.serve(sockets))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
        for path in paths:
            path.unlink(missing_ok=True)


async def _reload_on(signalled: asyncio.Event, config: Config, runtime: Runtime) -> None:
    while await signalled.wait():
        signalled.clear()
        await _reload(config, runtime)


async def _reload(config: Config, runtime: Runtime) -> None:
    problem = None
    try:
        fabric, groups = await asyncio.to_thread(config.read_files)
        await runtime.change(lambda core, now: core.reload(fabric, groups, now))
        log.info("the files are reloaded")
    except ClosCastError as error:
        problem = f"the files were not reloaded: {error}"
    await runtime.read(lambda core: core.trouble.note("reload", problem))


async def _finish_updates(runtime: Runtime) -> None:
    """Let a move that is half done finish, so that the next daemon finds nothing to change."""
    with suppress(TimeoutError):
        idle = runtime.until(lambda core, now: None if core.installer.backlog else True)
        await asyncio.wait_for(idle, _STOP_SECONDS)


def _tune_interpreter() -> None:
    # While the core plans, the loop waits this long for the interpreter at every system call.
    sys.setswitchinterval(0.0005)
    # A full collection takes as long as the heap is large, and nearly all of ours lives for ever.
    gc.freeze()
    gc.set_threshold(20_000, 10, 100)
