"""What a launcher tells a rank through its environment, and the CLOSCAST_ settings."""

from __future__ import annotations

import ipaddress
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from closcast.agent.wire import MAX_RANKS
from closcast.errors import InputError
from closcast.fabric.units import parse_rate

DEFAULT_TIMEOUT = 300.0
SMALLEST_MTU, LARGEST_MTU = 960, 9216

# Innermost first: under `srun torchrun`, each rank has Slurm's variables too.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
# Not torchrun's count of restarts, which each node keeps for itself.
_IDENTITY = ("CLOSCAST_JOB", "TORCHELASTIC_RUN_ID")
_JOB_NAMES = (
    (*_IDENTITY, "MASTER_ADDR", "MASTER_PORT"),
    ("PMIX_NAMESPACE",),
    ("SLURM_JOB_ID", "SLURM_STEP_ID"),
)
"""The first of these that is set names the job."""

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Launch:
    rank: int
    size: int
    job: str = ""
    """The same on every rank of a job, and on no other job's."""
    identity: str = ""
    """What tells it from another job that was given the same `master` and port."""
    local_rank: int = 0
    """Among the ranks of this machine, which take its NICs in turn."""
    one_node: bool = False
    """The launcher says that every rank is on this machine."""
    master: str | None = None
    master_port: int | None = None
    api: str | None = None
    interface: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    mtu: int = LARGEST_MTU
    rate: float | None = None
    group: str | None = None
    """A multicast address that the network already serves."""
    try_multicast: bool = False
    """Without a daemon or a `group`, pick an address, and use it if it reaches every rank."""
    shared_memory: bool = True
    reducers: bool = True
    """Whether to use those of the fabric."""
    patience: float | None = None
    """Seconds after which the job starts without the ranks that have not come. None needs all."""

    def __post_init__(self) -> None:
        if not 1 <= self.size <= MAX_RANKS:
            raise InputError(f"a job has 1 to {MAX_RANKS} ranks, not {self.size}")
        if not 0 <= self.rank < self.size:
            raise InputError(f"rank {self.rank} is not one of the ranks 0 to {self.size - 1}")
        if not 0 < self.timeout < math.inf:
            raise InputError(f"the time-out must be a positive number of seconds: {self.timeout}")
        if not SMALLEST_MTU <= self.mtu <= LARGEST_MTU:
            raise InputError(f"CLOSCAST_MTU must be {SMALLEST_MTU} to {LARGEST_MTU}: {self.mtu}")


def read_launch(environment: Mapping[str, str], place: tuple[int, int] | None = None) -> Launch:
    """`place` is the rank and the size, where the caller knows them."""

    def get(name: str, parse: Callable[[str], T]) -> T | None:
        text = environment.get(name, "").strip()
        try:
            return parse(text) if text else None
        except ValueError as error:
            raise InputError(f"{name}={text!r} is not valid: {error}") from None

    def joined(variables: tuple[str, ...]) -> str:
        return "/".join(filter(None, map(environment.get, variables)))

    places = ((get(rank, int), get(size, int)) for rank, size in _LAUNCHERS)
    rank, size = place or next((found for found in places if None not in found), (None, None))
    if rank is None or size is None:
        raise InputError(
            "this process is no rank of a job: start it with `closcast run`, torchrun, mpirun or "
            "srun, or set RANK and WORLD_SIZE"
        )
    timeout = get("CLOSCAST_TIMEOUT", float)
    picks = get("CLOSCAST_GROUP", str) == "auto"
    return Launch(
        rank=rank,
        size=size,
        job=next(filter(None, map(joined, _JOB_NAMES)), ""),
        identity=joined(_IDENTITY),
        local_rank=next((get(name, int) for name in _LOCAL_RANKS if name in environment), 0) or 0,
        one_node=environment.get("LOCAL_WORLD_SIZE", "") == environment.get("WORLD_SIZE"),
        master=get("MASTER_ADDR", str),
        master_port=get("MASTER_PORT", int),
        api=get("CLOSCAST_API", str),
        interface=get("CLOSCAST_INTERFACE", str),
        timeout=DEFAULT_TIMEOUT if timeout is None else timeout,
        mtu=get("CLOSCAST_MTU", int) or LARGEST_MTU,
        rate=get("CLOSCAST_RATE", parse_rate),
        group=None if picks else get("CLOSCAST_GROUP", _multicast_address),
        try_multicast=picks,
        shared_memory=get("CLOSCAST_SHARED_MEMORY", int) != 0,
        reducers=get("CLOSCAST_REDUCERS", int) != 0,
    )


def _multicast_address(text: str) -> str:
    if ipaddress.ip_address(text).version != 4:
        raise ValueError("agents use IPv4 only")
    if not ipaddress.ip_address(text).is_multicast:
        raise ValueError("it is not a multicast address")
    return text
