"""Trees for the ranks that multicast much while the others only listen, as in a broadcast.

Such a tree is a source-specific group of that rank's host, at the job's own address. So no rank
joins anything, and none waits: the switches move the packets over without loss, and back when the
tree goes. The rank that leases the job's group sees every call, and leases these for all.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress

from closcast.agent.lease import Lease
from closcast.collectives.roots import tree_pays, tree_weight
from closcast.errors import ClosCastError

DELAY = 0.1
"""Seconds that a daemon may take to put a tree in place."""
EARNS, KEEPS = 3, 4
"""A root earns a tree with one in so many of the recent bytes, and keeps it with one in so many.
So a job has at most `KEEPS` trees, and one that takes its ranks in turn soon has none."""

log = logging.getLogger("closcast")


class Tally:
    """Which hosts deserve a tree, by the calls of this period and the last. No I/O."""

    def __init__(self, rate: float) -> None:
        self.deserving: frozenset[str] = frozenset()
        self._rate, self._total = rate, 0
        self._running, self._ended, self._recent = Counter[str](), Counter[str](), Counter[str]()

    def begin(self, host: str, size: int) -> None:
        self._running[host] += size
        self._recent[host] += size
        self._total += size
        self._judge(host)

    def end(self, host: str, size: int) -> None:
        self._running[host] -= size
        self._ended[host] += size

    def next_period(self) -> None:
        self._running = +self._running
        self._recent, self._ended = self._running + self._ended, Counter()
        self._total = self._recent.total()
        self._judge(*self._running)

    def _judge(self, *candidates: str) -> None:
        sent, total = self._recent, self._total
        self.deserving = frozenset(
            [host for host in self.deserving if KEEPS * sent[host] >= total > 0]
            + [
                host
                for host in candidates
                if EARNS * sent[host] >= total and tree_pays(sent[host], self._rate, DELAY)
            ]
        )


class RootTrees:
    """It has a thread of its own, so that a slow answer delays no call, nor the job's renewal."""

    def __init__(self, rate: float) -> None:
        self._tally, self._weight = Tally(rate), tree_weight(rate)
        self._changed = threading.Condition()
        self._lease: Lease | None = None
        self._thread: threading.Thread | None = None
        self._asked: dict[str, str] = {}
        """The host of each tree that the daemon may have, by name."""
        self._failed: set[str] = set()
        """The hosts for which not to ask again in this period."""

    def note(self, host: str, size: int, call: Future[None]) -> None:
        """A call has begun, in which only this host multicasts."""

        def end(_: object) -> None:
            with self._changed:
                self._tally.end(host, size)

        with self._changed:
            before = self._tally.deserving
            self._tally.begin(host, size)
            if self._tally.deserving != before or not self._thread:
                self._wake()
        call.add_done_callback(end)

    def open(self, lease: Lease) -> None:
        """The job's packets now go to this group."""
        with self._changed:
            self._lease = lease
            if self._tally.deserving:
                self._wake()

    def close(self) -> list[str]:
        """Returns the names of the trees, which are to be removed with the job's group."""
        with self._changed:
            self._lease = None
            self._changed.notify()
        if self._thread:
            self._thread.join()
        return list(self._asked)

    def _wake(self) -> None:
        if self._lease and not self._thread:
            self._thread = threading.Thread(
                target=self._serve, args=[self._lease], name="closcast-roots", daemon=True
            )
            self._thread.start()
        self._changed.notify()

    def _serve(self, lease: Lease) -> None:
        due, hosts = time.monotonic() + lease.period, frozenset[str]()

        def has_news() -> bool:
            return not self._lease or self._tally.deserving != hosts

        while True:
            with self._changed:
                self._changed.wait_for(has_news, due - time.monotonic())
                if not self._lease:
                    return
                if time.monotonic() >= due:
                    due = time.monotonic() + lease.period
                    self._tally.next_period()
                    self._failed.clear()
                hosts = self._tally.deserving
            if self._asked or hosts - self._failed:
                with suppress(ClosCastError):  # The job's group serves, whatever goes wrong here.
                    self._follow(lease, hosts)

    def _follow(self, lease: Lease, hosts: frozenset[str]) -> None:
        daemon, asked = lease.daemon, self._asked
        gone = daemon.renew([lease.name, *asked])
        for name in gone:
            asked.pop(name, None)
        # A tree that a failure has left without room would keep its root's packets from the group.
        self._failed.update(host for name, host in asked.items() if daemon.group(name)["refused"])
        # If the daemon has lost the job's group, its address may be another's by now.
        wanted = set() if lease.name in gone else hosts - self._failed
        if unwanted := [name for name, host in asked.items() if host not in wanted]:
            daemon.remove_groups(unwanted)
            for name in unwanted:
                del asked[name]
        for host in sorted(wanted - {*asked.values()}):
            asked[name := f"{lease.name}-root{lease.hosts.index(host) + 1}"] = host
            try:
                lease.add(name, senders=[host], source_specific=True, weight=self._weight)
            except ClosCastError as error:
                self._failed.add(host)
                log.info("closcast: %s gets no tree of its own: %s", host, error)
