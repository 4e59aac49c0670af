"""How ranks that have no daemon first meet: rank 0 collects a card from each, over TCP."""

from __future__ import annotations

import json
import select
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any

from closcast.agent.launch import Launch
from closcast.errors import ClosCastError
from closcast.fabric.names import some

LONGEST_CARD = 4096
CARD_PATIENCE = 2.0
"""Seconds that rank 0 gives a connection to show that it is a rank."""


def meet(address: tuple[str, int], launch: Launch, card: Any) -> list[Any]:
    """Every rank's card, by rank. Under `launch.patience`, an absent rank's is None."""
    rank, deadline = launch.rank, time.monotonic() + (launch.patience or launch.timeout)
    try:
        if rank == 0:
            answer = _host(address, launch, card, deadline)
        else:
            hello = {"job": launch.identity, "rank": rank, "size": launch.size, "card": card}
            answer = _visit(address, hello, deadline, launch.patience or 0)
    except (OSError, OverflowError, ValueError) as error:
        raise ClosCastError(
            f"rank {rank} cannot meet the others at {address[0]}:{address[1]} "
            f"(MASTER_ADDR, and MASTER_PORT + 1): {error}"
        ) from None
    if isinstance(answer, str):
        raise ClosCastError(answer)
    return answer


def _host(address: tuple[str, int], launch: Launch, card: Any, deadline: float) -> list[Any] | str:
    size, cards, visitors = launch.size, {0: card}, []
    callers: dict[int, socket.socket] = {}
    problem = None
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(address, backlog=4096))
        while len(cards) < size and not problem:
            listener.settimeout(max(1e-3, deadline - time.monotonic()))
            try:
                visitor = stack.enter_context(listener.accept()[0])
            except TimeoutError:
                missing = [str(rank) for rank in range(size) if rank not in cards]
                if not launch.patience:
                    problem = f"these ranks did not start in time: {some(missing, 16)}"
                break
            if not (hello := _hello(visitor)):
                continue
            job, rank, their_size, their_card = hello
            if job != launch.identity:
                _tell([visitor], f"rank {rank} reached another job: give each its own MASTER_PORT")
                continue
            visitors.append(visitor)
            if rank in callers and _has_left(callers[rank]):  # It has been started again.
                del cards[rank]
            if their_size != size:
                problem = f"rank {rank} counts {their_size} ranks, but rank 0 counts {size}"
            elif rank in cards or not 0 <= rank < size:
                problem = f"more than one process says that it is rank {rank}"
            cards[rank], callers[rank] = their_card, visitor
        # Closed before anyone is answered, so that a second job on this port cannot reach it.
        listener.close()
        if launch.patience:
            cards |= {rank: None for rank, visitor in callers.items() if _has_left(visitor)}
        answer = problem or [cards.get(rank) for rank in range(size)]
        _tell(visitors, answer)
    return answer


def _has_left(visitor: socket.socket) -> bool:
    """A rank says nothing after its hello, so anything to read is the connection's end."""
    poll = select.poll()
    poll.register(visitor, select.POLLIN)
    return bool(poll.poll(0))


def _tell(visitors: list[socket.socket], answer: list[Any] | str) -> None:
    line = json.dumps(answer).encode() + b"\n"
    for visitor in visitors:
        with suppress(OSError):
            visitor.sendall(line)


def _hello(visitor: socket.socket) -> tuple[str, int, int, Any] | None:
    visitor.settimeout(CARD_PATIENCE)
    try:
        with visitor.makefile("rb") as lines:
            hello = json.loads(lines.readline(LONGEST_CARD))
        return hello.get("job"), int(hello["rank"]), int(hello["size"]), hello["card"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _visit(address: tuple[str, int], hello: Any, deadline: float, grace: float) -> list[Any] | str:
    while True:
        try:
            host = socket.create_connection(address, max(1e-3, deadline - time.monotonic()))
            break
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    with host, host.makefile("rb") as lines:
        # Rank 0 may have started later, and its answer names the ranks that are missing.
        host.settimeout(2 * max(0.0, deadline - time.monotonic()) + grace + 1)
        host.sendall(json.dumps(hello).encode() + b"\n")
        answer: list[Any] | str = json.loads(lines.readline() or '"rank 0 left while ranks met"')
        return answer
