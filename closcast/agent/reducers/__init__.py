"""Reducers: hosts that add for jobs, over the ranks' own transport.

A job's reducers are further members of it, numbered after its ranks. Rank 0 gets them from the
daemon (`hiring`). For each call the ranks send an order (`orders`), and ranks and reducers then run
their parts of one schedule (`attempt` and `shift`). `service` is the program on a reducer's host.
"""
