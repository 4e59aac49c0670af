"""Mininet's own prompt, run inside a lab's namespaces with the lab's environment."""

import signal
import sys
from shlex import quote

from mininet.cli import CLI
from mininet.log import setLogLevel

from closcast.errors import ClosCastError

from . import splices
from .network import LabNetwork


class _Prompt(CLI):  # type: ignore[misc]
    def do_degrade(self, line: str) -> None:
        """Make the links between two switches lose some of their frames. 0 ends it.
        Usage: degrade SWITCH SWITCH PERCENT"""
        wiring = self.mn.wiring
        names = {alias: name for name, alias in wiring.names.items()}
        try:
            a, b, percent = line.split()
            share = float(percent.removesuffix("%"))
        except ValueError:
            print("usage: degrade SWITCH SWITCH PERCENT", file=sys.stderr)
            return
        try:
            ports = wiring.senders(names.get(a, a), names.get(b, b), one_way=False)
            self.mn.batch("tc", None, splices.losing(wiring, ports, share))
        except ClosCastError as error:
            print(error, file=sys.stderr)


def prompt(network: LabNetwork, environment: dict[str, str]) -> None:
    exports = " ".join(f"{key}={quote(value)}" for key, value in environment.items())
    for switch in network.switches:
        switch.wake()
    for node in network.values():
        node.cmd(f"export {exports}")
    for name, alias in network.wiring.names.items():
        if name != alias:
            print(f"Mininet calls {name} {alias}", file=sys.stderr)
    CLI.identchars += "-"  # Or a command for the host `web-1` would go to `web`.
    setLogLevel("output")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _Prompt(network)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
