"""Users' own os-ken applications, run beside ours.

They get every OpenFlow event but the replies to our requests. One thread parses and hands on
their events, so an application that is slow, or stuck, never holds up the switches.
"""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from os_ken.base.app_manager import AppManager, OSKenApp
from os_ken.controller import ofp_handler

from closcast.errors import InputError

log = logging.getLogger("closcast")

_BACKLOG = 10_000


class Apps:
    def __init__(self, names: Sequence[str], source: OSKenApp) -> None:
        self._source = source
        self._manager = AppManager.get_instance()
        self._events: queue.Queue[tuple[Callable[[], Any], str | None]] = queue.Queue(_BACKLOG)
        self._dropped = 0
        for name in names:
            self._load(name)
        # os-ken adds its stock handler, which would listen on every address. `source` is ours.
        self._manager.applications_cls.pop(ofp_handler.__name__, None)

    def start(self) -> None:
        """Returns when the applications have started."""
        started: queue.Queue[Exception | None] = queue.Queue()
        # Threads that start from a daemon thread are daemons, so no application delays our exit.
        threading.Thread(target=self._run, args=[started], name="apps", daemon=True).start()
        if error := started.get():
            raise InputError(f"--app: an application failed to start: {error!r}")

    def offer(self, make_event: Callable[[], Any], state: str | None) -> None:
        try:
            self._events.put_nowait((make_event, state))
        except queue.Full:
            if self._dropped % _BACKLOG == 0:
                log.warning("an --app application is too slow, and is missing events")
            self._dropped += 1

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
            self._manager.instantiate_apps(**self._manager.create_contexts())
        except Exception as error:
            started.put(error)
            return
        started.put(None)
        while True:
            make_event, state = self._events.get()
            try:
                event = make_event()
            except Exception as error:
                log.warning("os-ken cannot parse a message for --app: %r", error)
                continue
            for observer in self._source.get_observers(event, state):
                self._source.send_event(observer, event, state)
