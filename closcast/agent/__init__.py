"""Agents: they run the collectives' schedules on real bytes, over a reliable multicast transport.

    communicator -> context -> program -> execution -> streams -> outbox, inbox -> udp
                                                            -> shared (memory)

From `program` to `inbox`, and in `watch`, nothing touches a socket or a clock. `engine` is the
thread that joins them to both.
"""

from closcast.agent.communicator import Communicator
from closcast.agent.world import init

__all__ = ["Communicator", "init"]
