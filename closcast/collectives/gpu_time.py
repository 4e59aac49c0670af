"""How long a schedule takes among a server's GPUs.

Their links differ from pair to pair, which no closed form covers. But they are few, so a rank can
afford to add up each step's bytes on each link.
"""

import numpy as np

from closcast.collectives.layout import ASSUMED_RATE, HOST
from closcast.collectives.model import Schedule

MOST_GPUS = 16


def gpu_time(schedule: Schedule, limit: float) -> float:
    """Seconds, or some figure above `limit` as soon as that is passed."""
    layout, seconds = schedule.call.layout, 0.0
    gpu, nvlinks = layout.array[schedule.order, HOST], np.array(layout.nvlinks)
    rates = np.where(nvlinks > 0, nvlinks, layout.rate or ASSUMED_RATE)
    # A GPU has one way to PCIe and one to an NVSwitch, whoever is at the other end.
    shared = (nvlinks == 0) | layout.nvswitch
    for step in schedule.steps():
        src, dst, _, chunks = step.table()[:4]
        busy, apart = np.zeros_like(rates), gpu[src] != gpu[dst]
        np.add.at(busy, (gpu[src], gpu[dst]), chunks * apart)
        busy *= 8 * schedule.call.size / schedule.chunks / rates
        slowest = max(busy.max(), (busy * shared).sum(0).max(), (busy * shared).sum(1).max())
        messages = ((busy > 0).sum(0) + (busy > 0).sum(1)).max()
        seconds += layout.latency * apart.any() + max(slowest, messages * layout.core_cost)
        if seconds > limit:
            break
    return seconds
