"""What rates and pairs promise, checked by walking packets through the switches' tables."""

from collections import Counter
from dataclasses import replace

from closcast.fabric import Fabric

MBIT = 1e6


def with_rates(fabric, rng):
    def rate(ends):
        return rng.choice([10, 10, 20] if fabric.is_switch(max(ends)) else [25, 100]) * MBIT

    links = [replace(x, rate=rate(ends)) for x, ends in zip(fabric.links, fabric.ends, strict=True)]
    return Fabric(fabric.switches, fabric.hosts, links, fabric.shape)


def copies(walker, group):
    """For each switch and port, the most copies that one packet of any sender puts there."""
    most, fabric = Counter(), walker.fabric
    for sender in group.senders or [host.name for host in fabric.hosts]:
        hops = walker.walk(sender, group.address, source=group.source_address).hops
        most |= Counter((hop.switch, port) for hop in hops for port, _ in hop.outputs)
    return most


def check_rates(walker, groups):
    load, fabric = Counter(), walker.fabric
    for group in groups:
        for place, count in copies(walker, group).items() if group.rate else ():
            load[place] += count * group.rate
    for (switch, port), rate in load.items():
        link = fabric.ports[fabric.index[switch]].get(port)
        most = link is not None and fabric.links[link].rate
        assert not most or rate <= most, f"overload: {switch}:{port} may get {rate} of {most}"


def common_ground(walker, one, other):
    """The links between switches, and the switches above the leaves, that both groups use."""
    fabric = walker.fabric

    def ground(group):
        links = {fabric.ports[fabric.index[s]][port] for s, port in copies(walker, group)}
        ends = {x: fabric.ends[x] for x in links if fabric.is_switch(max(fabric.ends[x]))}
        above = {fabric.names[s] for both in ends.values() for s in both if fabric.tiers[s] > 1}
        return above.union(map(fabric.link_name, ends))

    return ground(one) & ground(other)
