"""Handing a lab on to the next test, if it can be shown to be as good as new.

What tests ordinarily leave is removed: programs, sockets, captures and groups. Anything else is
not undone but noticed, and costs a new lab: a fault, a database, a restarted daemon, a changed rule
or switch setting, a learned address, a problem in the daemon's status, or a change to any host's
interfaces, routes, queues, filters, sysctls or named namespaces.
"""

import select
import socket
from operator import itemgetter

from closcast.errors import ClosCastError

from .lab import Lab
from .waiting import wait_until

_NETLINK_NETFILTER = 12
_WATCHED = {
    # Links, tc, rules, and each family's addresses and routes.
    socket.NETLINK_ROUTE: 0x1 | 0x8 | 0x80 | 0x10 | 0x40 | 0x100 | 0x400,
    _NETLINK_NETFILTER: 0x40,  # nftables.
}


class Baseline:
    """What a lab was like when it started."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._own = [*lab._processes, *lab.reducers.values()]
        self._served = bool(lab.daemon._runs)
        self._groups = lab.client.groups() if self._served else []
        self._state = self._read()
        self._watchers = []
        for host in (None, *lab._hosts):
            for protocol, topics in _WATCHED.items():
                watcher = lab._namespaces.socket(host, socket.AF_NETLINK, socket.SOCK_RAW, protocol)
                self._watchers.append(watcher)
                watcher.bind((0, topics))
        lab._namespaces.ask("settle")

    def tidy(self) -> None:
        """End what a test has started."""
        self._lab._release_all(keep=self._own)

    def restore(self) -> bool:
        """Clean up, and say whether the lab is now as it was."""
        lab = self._lab
        if (
            lab._disturbed
            or lab.database
            or self._changed()
            or any(p.poll() is not None for p in self._own)
        ):
            return False
        try:
            wait_until(lambda: not lab._namespaces.ask("sweep"), "programs to end", 5)
            if self._served:
                wait_until(self._remove_groups, "groups to go", 5)
                lab.client.wait_ready(5)
            return self._read() == self._state and not self._changed()
        except ClosCastError:
            return False

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.close()

    def _changed(self) -> bool:
        poller = select.poll()
        for watcher in self._watchers:
            poller.register(watcher, select.POLLIN)
        return bool(poller.poll(0))

    def _remove_groups(self) -> bool:
        groups = self._lab.client.groups()
        own = {group["name"] for group in self._groups}
        self._lab.client.remove_groups([g["name"] for g in groups if g["name"] not in own])
        return len(groups) == len(own)

    def _read(self) -> object:
        lab = self._lab
        return (
            lab._target.snapshot(),
            self._served and itemgetter("learned", "problems")(lab.client.status()),
            lab.daemon.fabric_file.read_text(),
            list(lab.daemon.command),
            len(lab.daemon._runs),
            lab._hosts and lab._namespaces.ask("sysctls"),
            lab._hosts and lab._namespaces.ask("named_namespaces"),
        )
