"""Jobs in a lab: ranks placed on hosts, with the environment that torchrun would give them."""

import secrets
from collections.abc import Mapping, Sequence

from closcast.errors import InputError

from .host import Host
from .process import Command, Process
from .waiting import wait_until

MAX_RANKS = 1024
MASTER_PORTS = (*range(29_500, 32_768, 2), *range(10_000, 20_000, 2))
"""A lab's jobs take these in turn. A job may use the next port too, and none is ephemeral."""


def launch(
    servers: Sequence[Sequence[Host]],
    command: Command,
    count: int,
    env: Mapping[str, str],
    capture_output: bool,
    master_port: int,
) -> list[Process]:
    """One rank on each of the first NICs; with more ranks than NICs, neighbours share a server."""
    if not servers:
        raise InputError("a job needs hosts, and this lab runs none: choose the target ovs or bmv2")
    if not 1 <= count <= MAX_RANKS:
        raise InputError(f"a job has 1 to {MAX_RANKS} ranks, not {count}")
    seats = [server for server in servers for _ in server]
    homes = [seats[rank * min(count, len(seats)) // count] for rank in range(count)]
    job = {
        "WORLD_SIZE": str(count),
        "MASTER_ADDR": homes[0][0].ip,
        "MASTER_PORT": str(master_port),
        "CLOSCAST_JOB": secrets.token_hex(8),
    }
    ranks = []
    for rank, nics in enumerate(homes):
        local = rank - homes.index(nics)
        host = nics[local % len(nics)]
        own = {
            "RANK": str(rank),
            "GROUP_RANK": str(servers.index(nics)),
            "LOCAL_RANK": str(local),
            "LOCAL_WORLD_SIZE": str(homes.count(nics)),
        }
        ranks.append(host.start(command, env={**job, **own, **env}, capture_output=capture_output))
    return ranks


def first_failure(ranks: Sequence[Process], timeout: float) -> int | None:
    """Wait until a rank fails, and give its number, or until all have succeeded."""

    def decided() -> bool:
        statuses = [rank.poll() for rank in ranks]
        return any(statuses) or None not in statuses

    wait_until(decided, f"the job of {ranks[0]}", timeout)
    return next((number for number, rank in enumerate(ranks) if rank.poll()), None)
