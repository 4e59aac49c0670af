"""Users' own os-ken applications, run beside ours.

They get every OpenFlow event but the replies to our requests, and os-ken's topology API. One
thread makes and hands on their events, so an application that is slow, or stuck, never holds up
the switches.
"""

from __future__ import annotations

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from os_ken.base.app_manager import AppManager, OSKenApp, register_app
from os_ken.controller import ofp_handler
from os_ken.topology import switches

from closcast.errors import InputError
from closcast.fabric import Fabric

from .connection import Connection
from .topology import End, Topology, TopologyView, ends

log = logging.getLogger("closcast")

_BACKLOG = 10_000


class Apps:
    def __init__(self, names: Sequence[str], source: OSKenApp) -> None:
        self._source = source
        self._manager = AppManager.get_instance()
        self._events: queue.Queue[Callable[[], None]] = queue.Queue(_BACKLOG)
        self._dropped = 0
        self._topology = Topology()
        self._switches: Collection[Connection] | None = None
        self._fabric: Fabric | None = None
        self._failed: frozenset[End] | None = None
        self._is_due = False
        for name in names:
            self._load(name)
        # os-ken adds its stock handler, which would listen on every address. `source` is ours.
        self._manager.applications_cls.pop(ofp_handler.__name__, None)
        self._manager.applications_cls.pop(switches.__name__, None)
        register_app(self._topology)
        for key, kind in list(self._manager.contexts_cls.items()):
            if kind is switches.Switches:
                del self._manager.contexts_cls[key]
                self._manager.contexts[key] = self._topology

    def start(self) -> None:
        """Returns when the applications have started."""
        started: queue.Queue[Exception | None] = queue.Queue()
        # Threads that start from a daemon thread are daemons, so no application delays our exit.
        threading.Thread(target=self._run, args=[started], name="apps", daemon=True).start()
        if error := started.get():
            raise InputError(f"--app: an application failed to start: {error!r}")

    def offer(self, make_event: Callable[[], Any], state: str | None) -> None:
        self._queue(partial(self._hand_on, make_event, state))

    def show(self, switches: Collection[Connection] | None) -> None:
        """These switches, or their ports, have changed. None: the view stays as it is for now."""
        self._switches = switches
        if switches is None:
            self._failed = None
        self._refresh()

    def rewire(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._refresh()

    def follow_links(self, failed: frozenset[int]) -> None:
        if fabric := self._fabric:
            self._failed = frozenset(end for link in failed for end in ends(fabric, link))
            self._refresh()

    def _refresh(self, delay: float = 0) -> None:
        """Changes that come together, as when a switch replaces its connection, make one view."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(delay, self._publish)

    def _publish(self) -> None:
        self._is_due = False
        if self._switches is None:
            return
        described = {switch: tuple(switch.ports.values()) for switch in self._switches}
        if self._failed is None:  # The daemon has not judged the links yet.
            view = replace(self._topology.view, described=described)
        else:
            view = TopologyView(described, self._fabric, self._failed)
        self._topology.view = view
        if not self._queue(partial(self._topology.tell, view)):
            self._refresh(1)

    def _queue(self, chore: Callable[[], None]) -> bool:
        try:
            self._events.put_nowait(chore)
        except queue.Full:
            if self._dropped % _BACKLOG == 0:
                log.warning("an --app application is too slow, and is missing events")
            self._dropped += 1
            return False
        return True

    def _load(self, name: str) -> None:
        try:
            self._manager.load_apps([name])
        except Exception as error:
            if isinstance(error, ImportError) and (error.name or "").split(".")[0] == "ryu":
                raise InputError(
                    f"--app {name} imports ryu, which lives on as os-ken: "
                    "write os_ken for ryu in its imports, and OSKenApp for RyuApp"
                ) from None
            raise InputError(f"--app {name} cannot be loaded: {error!r}") from None
        if name not in self._manager.applications_cls:
            raise InputError(f"--app {name} defines no subclass of OSKenApp")

    def _run(self, started: queue.Queue[Exception | None]) -> None:
        try:
            self._topology.start()
            self._manager.instantiate_apps(**self._manager.create_contexts())
        except Exception as error:
            started.put(error)
            return
        started.put(None)
        while True:
            self._events.get()()

    def _hand_on(self, make_event: Callable[[], Any], state: str | None) -> None:
        try:
            event = make_event()
        except Exception as error:
            log.warning("os-ken cannot parse a message for --app: %r", error)
            return
        for observer in self._source.get_observers(event, state):
            self._source.send_event(observer, event, state)
