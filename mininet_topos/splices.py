"""Links that lose frames on the way, as a bad cable does: counted when sent, and not when received.

A veth pair cannot. Its two ends share their counters, so what is dropped before it is counted at
neither end, and what is dropped after it at both. A *spliced* link is two pairs, and a `tc` filter
passes frames from one to the other, or does not.
"""

from collections.abc import Iterable, Iterator

from closcast.errors import InputError

from . import chance
from .wiring import Port, Wiring


def join(wiring: Wiring) -> Iterator[str]:
    """The lines for `tc` that make each splice pass everything."""
    yield from (f"qdisc add dev {wiring.splice(port)} clsact" for port in wiring.trunk_ports)
    yield from losing(wiring, wiring.trunk_ports, 0)


def losing(wiring: Wiring, ports: Iterable[Port], percent: float) -> list[str]:
    """The lines that make them lose this share of what these ports send."""
    if not wiring.spliced:
        raise InputError(
            "these links cannot lose frames: start the lab with --lossy-links, or lossy_links=True"
        )
    program = chance.match_all_but(percent)
    return [
        f"filter replace dev {wiring.splice(port)} ingress {program} "
        f"action mirred egress redirect dev {wiring.splice(wiring.other_end(port))}"
        for port in ports
    ]
