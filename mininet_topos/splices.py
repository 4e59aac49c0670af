"""Links that lose frames on the way, as a bad cable does: counted when sent, and not when received.

A veth pair cannot. Its two ends share their counters, so what is dropped before it is counted at
neither end, and what is dropped after it at both. A *spliced* link is two pairs, and nftables
passes frames from one to the other, or drops them.
"""

from collections.abc import Iterable

from closcast.errors import InputError

from .wiring import Port, Wiring

_CHAIN = "chain netdev splices {0} {{ type filter hook ingress device {0} priority 0; }}"


def join(wiring: Wiring) -> str:
    """The script for `nft` that makes each splice pass everything."""
    chains = (f"add {_CHAIN.format(wiring.splice(port))}\n" for port in wiring.trunk_ports)
    return "add table netdev splices\n" + "".join(chains) + losing(wiring, wiring.trunk_ports, 0)


def losing(wiring: Wiring, ports: Iterable[Port], percent: float) -> str:
    """The script that makes them lose this share of what these ports send."""
    if not wiring.spliced:
        raise InputError(
            "these links cannot lose frames: start the lab with --lossy-links, or lossy_links=True"
        )
    lost, lines = per_million(percent), []
    for port in ports:
        chain = f"netdev splices {wiring.splice(port)}"
        lines.append(f"flush chain {chain}\n")
        if lost:
            lines.append(f"add rule {chain} numgen random mod 1000000 <= {lost - 1} drop\n")
        lines.append(f"add rule {chain} fwd to {wiring.splice(wiring.other_end(port))}\n")
    return "".join(lines)


def per_million(percent: float) -> int:
    if not 0 <= percent <= 100:
        raise InputError(f"loss is a percentage from 0 to 100, not {percent}")
    return round(percent * 10_000)
