"""When the root of a call gets a tree of its own. Agents and the simulator both go by this.

A job's group has one tree for all of its senders, so two jobs that share a leaf may share the link
down to it. A tree for one sender can climb to several spines, and so keep off other jobs' links.
"""

LARGE = 256 << 10
"""The bytes that a call's only sender must multicast, for links to matter more than latency."""


def tree_pays(size: int, rate: float, delay: float) -> bool:
    """Whether so many bytes, at `rate` bits a second, outlast the `delay` in getting a tree."""
    return size >= LARGE and 8 * size >= rate * delay


def tree_weight(rate: float) -> float:
    """A root fills its link, and the planner must know that before anything has been measured."""
    return rate / 1000
