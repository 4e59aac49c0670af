"""One rank of the demo. It runs each collective when told to, and prints its result's digest."""

import hashlib
import sys
from pathlib import Path

import numpy as np

import closcast


def main(path: str) -> None:
    input()
    with closcast.init() as comm:
        data = np.frombuffer(Path(path).read_bytes(), np.uint8)
        comm.broadcast(np.zeros(1), algorithm="multicast")  # The job's group is in place after it.
        print("joined", flush=True)

        input()
        whole = data.copy() if comm.rank == 0 else np.zeros_like(data)
        comm.broadcast(whole, root=0, algorithm="multicast")
        print("broadcast", hashlib.sha256(whole.data).hexdigest(), flush=True)

        input()
        parts = np.pad(data, (0, -len(data) % comm.size)).reshape(comm.size, -1)
        whole = np.zeros(parts.size, np.uint8)
        comm.allgather(parts[comm.rank], whole, algorithm="multicast")
        print("allgather", hashlib.sha256(whole.data[: len(data)]).hexdigest(), flush=True)
        input()


if __name__ == "__main__":
    main(*sys.argv[1:])
