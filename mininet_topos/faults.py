"""What can go wrong in a lab, on request. Nothing here waits for the daemon to notice."""

from closcast.errors import InputError
from closcast.fabric import Fabric, parse_down

from . import chance, splices
from .site import Site
from .target import Target
from .wiring import Wiring

_SILENCE = """qdisc replace dev {interface} clsact
filter add dev {interface} egress prio 1 u32 match u32 0 0 action mirred egress redirect dev void
"""


class Faults(Site):
    """The part of `Lab` that breaks things."""

    _target: Target

    def __init__(self, fabric: Fabric, wiring: Wiring) -> None:
        super().__init__(fabric, wiring)
        self._cut: set[int] = set()
        self._off: set[str] = set()
        self._silenced: set[str] = set()
        self._disturbed = False

    def fail_link(self, a: str, b: str) -> None:
        """Take down every link between two nodes, or with `"leaf1:5"` the one on that port."""
        self._cut |= parse_down(self.fabric, f"{a}-{b}")
        self._apply()

    def silence_link(self, a: str, b: str, *, one_way: bool = False) -> None:
        """Make the links between two switches drop everything, or all from `a`, and stay up."""
        if not self._hosts:
            raise InputError("a lab of the dummy target has no frames to drop")
        self._silence(self._silenced | {p.interface for p in self.wiring.senders(a, b, one_way)})

    def degrade_link(self, a: str, b: str, percent: float, *, one_way: bool = False) -> None:
        """Make the links between two switches lose a share of their frames, or of those from `a`.

        The lab must have been started with `lossy_links`.
        """
        lines = splices.losing(self.wiring, self.wiring.senders(a, b, one_way), percent)
        self._disturbed = True
        self.run(["tc", "-batch", "-"], input="\n".join(lines))

    def use_link(self, host: str, switch: str) -> None:
        """Move a host's bond to its link to a switch, as setting `active_slave` there does."""
        if len(self.wiring.ports[self[host].name]) < 2:
            raise InputError(f"{host} has only one link")
        port = next(p for p in self.wiring.ports_between(host, switch) if p.owner == host)
        self._disturbed = True
        self._namespaces.ask("use_link", port)

    def restore_link(self, a: str, b: str) -> None:
        """Undo `fail_link`, `silence_link` and `degrade_link`."""
        ports = self.wiring.ports_between(a, b)
        self._silence(self._silenced - {port.interface for port in ports})
        if self.wiring.spliced and ports[0] in self.wiring.trunk_ports:
            self.degrade_link(a, b, 0)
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
        program = chance.drop_ipv4(percent)
        for host in [self[name] for name in hosts or [h.name for h in self.fabric.hosts]]:
            device = f"dev {host.interface}"
            script = f"qdisc replace {device} clsact\nfilter replace {device} ingress {program}"
            host.run(["tc", "-batch", "-"], input=script)

    def _silence(self, interfaces: set[str]) -> None:
        """Their frames go down a cable that leads nowhere: not every kernel has tc's `drop`."""
        if interfaces == self._silenced:
            return
        self.run("ip link show void || ip link add name void up type veth")
        script = [_SILENCE.format(interface=one) for one in interfaces - self._silenced]
        script += [f"filter del dev {one} egress prio 1\n" for one in self._silenced - interfaces]
        self._silenced, self._disturbed = interfaces, True
        self.run(["tc", "-batch", "-"], input="".join(script))

    def _apply(self) -> None:
        self._disturbed = True
        if self._hosts:
            self._namespaces.ask("set_down", self._down())
        self._target.set_down(self._down())

    def _unused(self) -> set[int]:
        """The links that are down, and those that bonds keep in reserve."""
        active = self._namespaces.ask("active_ports")
        spare = {p.link for host in active for p in self.wiring.ports[host] if p != active[host]}
        return self._down() | spare

    def _down(self) -> set[int]:
        return self._cut | {port.link for name in self._off for port in self.wiring.ports[name]}
