"""Where ranks meet under srun and mpirun, which set no MASTER_ADDR.

Each launcher knows rank 0's host, and tells it in its own way. The job's name gives the port.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace

from closcast.agent.launch import Launch

PORTS = range(10_000, 20_000)
"""Below the groups' ports, and those that the kernel hands out."""


def with_master(launch: Launch, environment: Mapping[str, str]) -> Launch:
    """The same launch with a place to meet, if the launcher knows one."""
    host = launch.master or _first_host(environment)
    if not host or not launch.job:
        return launch
    port = PORTS[zlib.crc32(launch.job.encode()) % len(PORTS)]
    return replace(launch, master=host, master_port=launch.master_port or port, identity=launch.job)


def _first_host(environment: Mapping[str, str]) -> str | None:
    if size := environment.get("OMPI_COMM_WORLD_SIZE"):
        alone = environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == size
        return "127.0.0.1" if alone else _ask_pmix()
    nodes = environment.get("SLURM_STEP_NODELIST") or environment.get("SLURM_JOB_NODELIST")
    if not nodes or "SLURM_PROCID" not in environment:
        return None
    # Such as rack[1-2]-n[03,07-09],login: take the first number in each bracket.
    first = re.sub(r"\[(\w+)[^\]]*\]", r"\1", nodes).split(",")[0]
    return first if re.search(r",|\[.*-.*\]", nodes) else "127.0.0.1"


class _Process(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", ctypes.c_uint32))


class _Text(ctypes.Structure):
    """The start of a pmix_value_t that holds a string."""

    _fields_ = (("type", ctypes.c_uint16), ("text", ctypes.c_char_p))


def _ask_pmix() -> str | None:
    """Open MPI's daemons answer through PMIx, which leaves MPI itself for the program to start."""
    try:
        pmix = ctypes.CDLL("libpmix.so.2")
    except OSError:
        return None
    process, value, nothing = _Process(), ctypes.POINTER(_Text)(), (None, ctypes.c_size_t(0))
    if pmix.PMIx_Init(ctypes.byref(process), *nothing):
        return None
    # Not before the exit: once a rank has said goodbye to PMIx, MPI can no longer start in it.
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and pmix.PMIx_Finalize(*nothing))
    process.rank = 0
    failed = pmix.PMIx_Get(ctypes.byref(process), b"pmix.hname", *nothing, ctypes.byref(value))
    return None if failed else str(value.contents.text.decode())
