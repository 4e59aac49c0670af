"""Ranks as threads of the test's process, on real loopback sockets and real shared memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

from closcast.agent.launch import Launch
from closcast.agent.world import World

GROUP = "239.255.77.1"


def run_ranks(size, program, *, per_host=1, **settings):
    """Each rank's result, or the exception that it raised. `per_host` ranks share memory."""
    cards, met = [None] * size, threading.Barrier(size)
    settings = {"interface": "lo", "timeout": 30, "mtu": 1500, "group": GROUP, **settings}

    def rank_main(rank):
        def exchange(card):
            cards[rank] = {**card, "memory": str(rank // per_host), "hostname": f"h{rank}"}
            met.wait()
            return cards

        with World(Launch(rank=rank, size=size, **settings), exchange) as comm:
            return program(comm)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(rank_main, rank) for rank in range(size)]
    return [future.exception() or future.result() for future in futures]


def succeed(size, program, **settings):
    results = run_ranks(size, program, **settings)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
