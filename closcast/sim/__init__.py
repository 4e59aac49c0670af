"""A flow-level simulator, for the sizes that no lab holds."""

from closcast.sim.costs import Costs
from closcast.sim.simulator import Simulator, Timing

__all__ = ["Costs", "Simulator", "Timing"]
