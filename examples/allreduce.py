"""Estimate pi on every rank, and average the estimates.

Run it as a job:

    closcast run --lab leafspine:spines=2,leaves=2,hosts=2 -- python examples/allreduce.py
"""

import numpy as np

import closcast

with closcast.init() as comm:
    samples = np.array([100_000 if comm.rank == 0 else 0])
    comm.broadcast(samples, root=0)

    points = np.random.default_rng(comm.rank).random((samples[0], 2))
    estimate = np.array([4 * np.mean(np.hypot(*points.T) < 1)])
    comm.allreduce(estimate, op="average")

    if comm.rank == 0:
        print(f"pi is about {estimate[0]:.3f}, by {comm.size} ranks")
