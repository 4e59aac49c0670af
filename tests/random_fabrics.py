"""Small seeded fabrics of every kind, with the oddities of real ones, for property tests."""

import itertools
import re
from dataclasses import replace
from ipaddress import IPv4Address

from closcast.errors import RefusedError
from closcast.fabric import load_fabric
from closcast.fabric.model import Fabric, Host, Link, Switch
from closcast.rules.plan.planner import Planner
from closcast.trees import components


def leafspine(rng):
    spines, leaves, hosts = rng.randint(1, 4), rng.randint(2, 5), rng.randint(1, 4)
    return load_fabric(f"leafspine:spines={spines},leaves={leaves},hosts={hosts}")


def fattree(rng):
    return load_fabric(f"fattree:k={rng.choice([4, 4, 4, 6])}")


def wide(rng):
    """More host ports on a leaf than one bitmap holds."""
    return load_fabric(f"leafspine:spines=2,leaves=2,hosts={rng.choice([25, 33, 50])}")


def mesh(rng):
    return load_fabric(f"mesh:rows={rng.randint(1, 4)},cols={rng.randint(2, 4)},hosts=2")


def dragonfly(rng):
    return load_fabric(f"dragonfly:p={rng.randint(1, 2)},a={rng.randint(2, 3)},h=1")


def irregular_clos(rng):
    """A leaf-spine with missing and parallel links, and hosts on two leaves."""
    leaves, spines = rng.randint(2, 5), rng.randint(2, 3)
    cables = [
        (leaf, leaves + spine)
        for leaf, spine in itertools.product(range(leaves), range(spines))
        for _ in range(rng.choice([1, 1, 2] if spine == 0 else [0, 1, 1, 2]))
    ]
    homes = [[leaf] for leaf in range(leaves) for _ in range(rng.randint(1, 4))]
    for home in rng.sample(homes, len(homes) // 3):
        home.append(rng.randrange(leaves))
    return wired(rng, leaves + spines, cables, homes)


def graph(rng):
    """Any connected graph, with link costs."""
    count = rng.randint(1, 9)
    cables = [(rng.randrange(switch), switch) for switch in range(1, count)]
    cables += [rng.sample(range(count), 2) for _ in range(rng.randint(0, 2 * (count - 1)))]
    homes = [rng.choices(range(count), k=rng.choice([1, 1, 1, 2])) for _ in range(count + 4)]
    return wired(rng, count, cables, homes, costs=[1, 1, 1, 2, 3.5])


KINDS = [leafspine, fattree, irregular_clos, graph, mesh, dragonfly, wide]


def wired(rng, switches, cables, homes, costs=(1,)):
    """A fabric with ports in no order. `homes` gives each host's switches."""
    free = [rng.sample(range(1, 61), 60) for _ in range(switches)]
    hosts = [
        Host(f"h{number}", str(IPv4Address(address)), f"02:00:00:00:00:{number:02x}")
        for number, address in enumerate(_addresses(rng, len(homes)), 1)
    ]
    links = [
        Link(host.name, port, f"s{switch}", free[switch].pop())
        for host, home in zip(hosts, homes, strict=True)
        for port, switch in enumerate(home)
    ]
    links += [
        Link(f"s{a}", free[a].pop(), f"s{b}", free[b].pop(), cost=rng.choice(costs))
        for a, b in cables
    ]
    return Fabric([Switch(f"s{n}", n + 1) for n in range(switches)], hosts, links)


def _addresses(rng, count):
    """In a row as Mininet gives them, scattered over a subnet, or over several."""
    low = rng.choice([range(1, count + 1), rng.sample(range(1, 1 << 16), count)])
    networks = rng.choice([[10], [10], [10, 172, 192]])
    return [rng.choice(networks) << 24 | number for number in low]


def with_neighbours(fabric, rng):
    """Now and then with routers among its hosts, or with IPv6."""
    routers = rng.sample(fabric.hosts, rng.choice([0, 0, 1, 2]))
    share = rng.choice([0, 0, 0, 0.5, 1])
    hosts = [
        replace(host, router=host in routers, ipv6=f"fd00::{n}" if rng.random() < share else None)
        for n, host in enumerate(fabric.hosts, 1)
    ]
    return Fabric(fabric.switches, hosts, fabric.links, fabric.shape)


def with_features(fabric, rng, programmable=False):
    """The same fabric, now and then with switches that lack something."""
    kinds = [{}, {"tables": 1}, {"tables": 3}, {"group_budget": 0}, {"set_field": False}]
    kinds += [{"programmable": True}] * (programmable > fabric.has_ipv6)
    some = rng.choice([[{}], [{}], [{}], [rng.choice(kinds)], kinds])
    switches = [replace(switch, **rng.choice(some)) for switch in fabric.switches]
    return Fabric(switches, fabric.hosts, fabric.links, fabric.shape).with_down(fabric.down)


def least_budget(fabric, options):
    """The flow budget that the planner asks for, for a fabric with no groups."""
    try:
        Planner(fabric, replace(options, flow_budget=1))
    except RefusedError as error:
        return int(re.findall(r"\d+", str(error))[-1])
    return 1


def trunks(fabric):
    """The links between switches."""
    return [link for link, ends in enumerate(fabric.ends) if fabric.is_switch(max(ends))]


def parts(fabric):
    """For each host with a live link, the part of the fabric that it is in."""
    of_switch = components(fabric)
    return {
        host.name: of_switch[links[0][0]]
        for host in fabric.hosts
        if (links := fabric.adjacent[fabric.index[host.name]])
    }
