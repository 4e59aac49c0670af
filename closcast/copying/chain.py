"""Without multicast, each rank passes the data on to the next as it arrives. So rank 0 sends once.

The links are TCP connections of their own, since an agent's call fails for good when a peer does.
After each message the ranks tell rank 0 whether they have it. If one has not, the chain is linked
anew without the ranks that rank 0 has dropped, and the message goes again. Where that cannot help,
as behind a firewall, rank 0 sends each rank a copy.
"""

from __future__ import annotations

import hmac
import logging
import secrets
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from closcast.agent import Communicator
from closcast.agent.arrays import Array
from closcast.copying.star import Star

SMALLEST = 1024
"""Bytes below which a copy for each rank costs no more than asking whether all have it."""
CHUNK = 256 << 10
STALL = 5.0
"""Seconds without a byte after which a link counts as broken."""
TRIES = 2
"""Failures in a row, with no rank to blame, that end the chain."""

log = logging.getLogger("closcast")


class Chain(Star):
    def __init__(self, comm: Communicator, address: str, alive: Callable[[], list[int]]) -> None:
        """`address` is this rank's. On rank 0, `alive` lists the ranks that it has not dropped."""
        super().__init__(comm, lambda: len(alive()) - 1, multicast=False)
        self._alive = alive
        self._listener = socket.create_server((address, 0))
        self._thread = ThreadPoolExecutor(1, "closcast-chain")
        self._links: dict[str, socket.socket] = {}
        self._order: list[int] = []
        """The ranks of the chain. There are none while messages go straight to each."""
        self._places: list[tuple[str, int]] = []
        self._secret = ""
        """Opens each link of the present chain."""

    def link(self) -> None:
        address, port = self._listener.getsockname()
        rows = self.collect(np.array([*socket.inet_aton(address), port], np.uint16)).tolist()
        places = [(".".join(map(str, row[:4])), row[4]) for row in rows]
        self._places, order, self._secret = self.tell_json([places, self._alive(), _new_secret()])
        self._order = order

    def start(self, data: Array) -> Callable[[], object]:
        if data.nbytes < SMALLEST or len(self._order) < 3:
            return super().start(data)
        relay = self._thread.submit(self._relay, data.data)

        def finish() -> None:
            has, failures = relay.result(), 0
            while True:
                before = self._order
                if self._settle(has, give_up=failures + 1 == TRIES):
                    return
                if len(self._order) < 3:
                    self.start(data)()
                    return
                failures = failures + 1 if self._order == before else 0
                has = self._relay(data.data)

        return finish

    def close(self) -> None:
        for each in (self._listener, *self._links.values()):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._thread.shutdown()
        self._unlink()
        self._listener.close()

    def _settle(self, has: bool, *, give_up: bool) -> bool:
        """Whether all have the message. Rank 0 orders a new chain if this one is broken."""
        answers, verdict = self.collect(np.array([has])), None
        if self.rank == 0:
            alive = self._alive()
            missed = [rank for rank in alive[1:] if not answers[rank, 0]]
            if missed and give_up and alive == self._order:
                log.warning(
                    "closcast: TCP does not reach %s, so rank 0 sends each host a copy",
                    self._places[missed[0]][0],
                )
                alive = []
            if missed or alive != self._order:
                verdict = [not missed, alive, _new_secret()]
        order, self._order = self._order, []
        verdict, self._order = self.tell_json(verdict), order
        if verdict is None:
            return True
        self._unlink()
        whole, self._order, self._secret = verdict
        return bool(whole)

    def _relay(self, data: memoryview) -> bool:
        """Whether this rank has all of it."""
        position, at = self._order.index(self.rank), 0
        if position + 1 < len(self._order) and "out" not in self._links:
            self._connect(self._places[self._order[position + 1]])
        try:
            if position and "in" not in self._links:
                self._accept()
            while at < len(data):
                piece = data[at : at + CHUNK]
                if position and not (piece := piece[: self._links["in"].recv_into(piece)]):
                    raise ConnectionResetError
                self._pass_on(piece)
                at += len(piece)
        except OSError:
            self._unlink()  # The ranks further on then need not wait.
        return at == len(data)

    def _pass_on(self, piece: memoryview) -> None:
        while piece and "out" in self._links:
            try:
                sent = self._links["out"].send(piece, socket.MSG_NOSIGNAL)
            except OSError:
                self._links.pop("out").close()
                return
            piece, self.sent = piece[sent:], self.sent + sent

    def _connect(self, place: tuple[str, int]) -> None:
        with suppress(OSError):
            own = self._listener.getsockname()[0], 0
            self._links["out"] = socket.create_connection((place[0], place[1]), STALL, own)
            self._links["out"].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._pass_on(memoryview(self._secret.encode()))

    def _accept(self) -> None:
        deadline, secret = time.monotonic() + STALL, self._secret.encode()
        while True:
            self._listener.settimeout(max(1e-3, deadline - time.monotonic()))
            link = self._listener.accept()[0]
            link.settimeout(STALL)
            with suppress(OSError):
                if hmac.compare_digest(link.recv(len(secret)), secret):
                    self._links["in"] = link
                    return
            link.close()

    def _unlink(self) -> None:
        while self._links:
            self._links.popitem()[1].close()


def _new_secret() -> str:
    return secrets.token_hex(16)
