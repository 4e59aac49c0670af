"""What a message costs, beyond the time that its data takes on the links."""

import math
from dataclasses import dataclass

from closcast.errors import InputError


@dataclass(frozen=True, slots=True, kw_only=True)
class Costs:
    latency: float = 1e-6
    """Seconds added to every message. It delays the message, but occupies nothing."""
    core: float = 0
    """Seconds of a rank's core for each message that it sends or receives."""
    nic: float = 0
    """Seconds of a host's NIC, which its ranks share, for each message in or out."""
    copy_rate: float | None = None
    """Bits a second that a core copies, within a rank or through shared memory. None is free."""
    onload: bool = False
    """The cores also copy what crosses the network."""
    overhead: float = 0
    """Bytes of packet headers on a link, for each byte of data."""

    def __post_init__(self) -> None:
        for name in ("latency", "core", "nic", "overhead"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"the {name} cost must be zero or more, not {getattr(self, name)}")
        if self.copy_rate is not None and not self.copy_rate > 0:
            raise InputError(f"the copy rate must be above zero, not {self.copy_rate}")


NICS = {
    "ideal": Costs(),
    "onload": Costs(core=0.2e-6, copy_rate=16e9, onload=True),
    "offload": Costs(core=0.1e-6, nic=1e-6, copy_rate=16e9),
}
"""Round figures for the two kinds of NIC, not measurements of any product."""
