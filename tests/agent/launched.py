"""Ranks as processes in a lab."""

PAUSE = """
def pause():
    comm.barrier()
    if comm.rank == 0:
        print("paused", flush=True)
        input()
    comm.barrier()
"""
"""For a rank's program: all wait until the test writes a line to rank 0."""


def succeed(ranks):
    assert [rank.wait(90) for rank in ranks] == [0] * len(ranks), [rank.stderr for rank in ranks]
