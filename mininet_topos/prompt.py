"""Mininet's own prompt, run inside a lab's namespaces with the lab's environment."""

import signal
import sys
from shlex import quote

from mininet.cli import CLI
from mininet.log import setLogLevel

from .network import Network


def prompt(network: Network, environment: dict[str, str]) -> None:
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
    CLI(network)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
