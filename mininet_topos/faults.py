"""What can go wrong in a lab, on request. Nothing here waits for the daemon to notice."""

from abc import ABC, abstractmethod

from closcast.errors import InputError
from closcast.fabric import Fabric, parse_down

from .host import Host
from .namespaces import Namespaces
from .target import Target
from .wiring import Wiring

_NO_LOSS = "table netdev loss\ndelete table netdev loss\n"
_LOSS = """table netdev loss {{
    chain arrivals {{
        type filter hook ingress device "{interface}" priority 0
        ip protocol != igmp numgen random mod 1000000 <= {last_lost} drop
    }}
}}
"""


class Faults(ABC):
    """The part of `Lab` that breaks things."""

    fabric: Fabric
    wiring: Wiring
    _namespaces: Namespaces
    _hosts: dict[str, Host]
    _target: Target

    def __init__(self) -> None:
        self._cut: set[int] = set()
        self._off: set[str] = set()
        self._disturbed = False

    @abstractmethod
    def __getitem__(self, name: str) -> Host: ...

    def fail_link(self, a: str, b: str) -> None:
        """Take down every link between two nodes, or with `"leaf1:5"` the one on that port."""
        self._cut |= parse_down(self.fabric, f"{a}-{b}")
        self._apply()

    def restore_link(self, a: str, b: str) -> None:
        self._cut -= parse_down(self.fabric, f"{a}-{b}")
        self._apply()

    def fail_switch(self, switch: str) -> None:
        """Cut a switch's power: its links go down, and it loses its controller and its rules."""
        if self._switch(switch) not in self._off:
            self._off.add(switch)
            self._apply()
            self._target.power_off(switch)

    def restore_switch(self, switch: str) -> None:
        """Bring a failed switch back, empty."""
        if self._switch(switch) in self._off:
            self._off.remove(switch)
            self._target.power_on(switch)
            self._apply()

    def reboot_switch(self, switch: str) -> None:
        """Make a switch lose its rules and connect anew, while its links stay up."""
        if self._switch(switch) in self._off:
            raise InputError(f"{switch} has failed: restore it first")
        self._disturbed = True
        self._target.power_off(switch)
        self._target.power_on(switch)

    def loss(self, percent: float, *hosts: str) -> None:
        """Make these hosts, or all, lose this share of the IPv4 packets that reach them.

        IGMP is spared, and a capture still shows what is lost. Zero ends it.
        """
        if not 0 <= percent <= 100:
            raise InputError(f"loss is a percentage from 0 to 100, not {percent}")
        lost = round(percent * 10_000)
        for host in [self[name] for name in hosts or [h.name for h in self.fabric.hosts]]:
            rules = _LOSS.format(interface=host.interface, last_lost=lost - 1) if lost else ""
            host.run(["nft", "-f", "-"], input=_NO_LOSS + rules)

    def _apply(self) -> None:
        self._disturbed = True
        if self._hosts:
            self._namespaces.ask("set_down", self._down())
        self._target.set_down(self._down())

    def _down(self) -> set[int]:
        return self._cut | {port.link for name in self._off for port in self.wiring.ports[name]}

    def _switch(self, name: str) -> str:
        if not self.wiring.is_switch(name):
            raise InputError(f"{name} is a host, not a switch")
        return name
