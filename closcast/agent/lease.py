"""A job's group at the daemon. It must be renewed, so a dead job's group expires."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from closcast.client import Client
from closcast.errors import ClosCastError


class Lease:
    """A group that lasts for as long as this process renews it."""

    def __init__(
        self,
        daemon: Client,
        name: str,
        hosts: list[str],
        seconds: float,
        others: Iterable[str] = (),
    ) -> None:
        """The `others` only send."""
        self._senders = [*hosts, *others]
        self.daemon, self.name, self.hosts, self._seconds = daemon, name, hosts, seconds
        self.period = seconds / 3
        """Between renewals."""
        self.address: str | None = None
        self.address = self.add(name, senders=self._senders)
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="closcast-lease", daemon=True)
        self._thread.start()

    def add(self, name: str, **settings: Any) -> str:
        """Lease a group with the job's receivers, at the job's address. Returns that."""
        settings |= {"address": self.address, "exact": True, "job": True, "lease": self._seconds}
        return self.daemon.add_group(name, self.hosts, **settings)["address"]

    def release(self, others: Iterable[str]) -> None:
        """Remove the group, and these `others` at its address."""
        self._released.set()
        self._thread.join()
        with suppress(ClosCastError):
            self.daemon.remove_groups([*others, self.name])

    def _renew(self) -> None:
        while not self._released.wait(self.period):
            # The switches forward without the daemon, and one that lost the group gets it back.
            with suppress(ClosCastError):
                if self.daemon.renew([self.name]):
                    self.add(self.name, senders=self._senders)
