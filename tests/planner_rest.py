"""What must hold of a planner's tables between changes."""

from ipaddress import IPv4Address

from planner_oracle import LINK_LOCAL, UNKNOWN, Oracle
from random_fabrics import parts

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.rules.check.audit import audit
from closcast.rules.model.labels import PLAIN
from closcast.rules.model.table import ARP, IGMP
from closcast.rules.walk import Walker


def check_at_rest(planner, rng):
    fabric, options, oracle = planner.fabric, planner.options, Oracle(planner)
    hosts = sorted(oracle.hosts)
    link_local = [] if options.multicast_only else [Group("local", tuple(hosts), None, LINK_LOCAL)]
    # A partial group's members are still cut off, as far as its rules go.
    partial = {oracle.groups[name].address for name in oracle.partial}
    groups = [group for group in oracle.served.values() if group.address not in partial]
    refused = [g for g in oracle.groups.values() if g.name in oracle.refused]
    result = audit(
        fabric,
        planner.tables,
        groups + link_local,
        options,
        refused=[group for group in refused if group.address not in partial],
        sample=40,
        seed=rng.randrange(1000),
        ratios=False,
    )
    assert result.ok, result.faults
    walker = Walker(fabric, planner.tables, first_table=options.first_table, frozen=True)
    if live := sorted(parts(fabric)):
        addresses = sorted({group.address for group in oracle.groups.values()})
        for address in *rng.sample(addresses, min(8, len(addresses))), *partial, *UNKNOWN:
            _check_any_sender(oracle, walker, rng.choice(live), address)
        for sender in rng.choices(live, k=2):
            _check_static_rules(planner, walker, sender, rng)
        if options.encoding == "prefix":
            _check_agent_labels(
                planner, walker, rng.choice(live), rng.sample(hosts, len(hosts) // 2)
            )
        for group in rng.sample(groups, min(2, len(groups))):
            _check_forgery(walker, group, rng.choice(group.senders or live), rng.choice(live))


def _check_any_sender(oracle, walker, sender, address):
    """Even a host that is no sender reaches no outsider, and reaches all receivers or none."""
    walk, audience = walker.walk(sender, address), oracle.audience(sender, address)
    what, got = f"{sender} to {address}", walk.received
    assert not (walk.loops or walk.errors), f"{what} loops"
    assert got.keys() <= audience.may - {sender}, f"{what} strays to {got.keys() - audience.may}"
    assert max(got.values(), default=1) == 1, f"{what} is doubled"
    if got and audience.group and audience.group not in oracle.partial:
        part = parts(walker.fabric)
        receivers = set(oracle.groups[audience.group].receivers) - {sender}
        owed = {host for host in receivers if part.get(host) == part[sender]}
        assert owed <= got.keys(), f"{what} reaches only some receivers"


def _check_static_rules(planner, walker, sender, rng):
    walk = walker.walk(sender, "239.9.0.1", ip_proto=IGMP)
    assert (len(walk.punts), walk.received) == (1, {}), "IGMP is not trapped"
    if not planner.options.multicast_only:
        part = parts(planner.fabric)
        target = rng.choice([host for host in planner.fabric.hosts if host.name != sender])
        assert walker.walk(sender, target.ip, eth_type=ARP).punts, "ARP is not trapped"
        walk = walker.walk(sender, target.ip)
        assert walk.received.keys() <= {target.name}, "unicast strays"
        assert not (walk.loops or walk.errors), "unicast loops"
        if part[sender] == part.get(target.name) and walk.received != {target.name: 1}:
            last = walk.hops[-1].switch
            assert _is_too_small(planner, last), f"unicast is lost at {last}"


def _is_too_small(planner, switch):
    """With no group on it, its budget is still less than the routes around the failures."""
    full = len(planner.tables[switch].rules) == planner.flow_budget(switch)
    used = any(switch in planner.placement(name).switches for name in planner.groups)
    return full and not used and planner.fabric.down and switch in planner.cramped


def _check_agent_labels(planner, walker, sender, receivers):
    wired = parts(planner.fabric.intact)
    receivers = [host for host in receivers if wired[host] == wired[sender]]
    try:
        labels = planner.labels(sender, receivers)
    except RefusedError:
        return
    walks = [walker.walk(sender, address) for address in labels.addresses]
    assert not any(walk.loops or walk.errors for walk in walks), "an agent's label loops"
    part, wanted = parts(planner.fabric), [int(IPv4Address(labels.deliver_to))]
    for host in {*receivers, sender}:
        copies = [packet.ipv4_dst for walk in walks for packet in walk.delivered.get(host, ())]
        owed = host != sender and part.get(host) == part[sender]
        assert copies == wanted * owed, f"an agent's label from {sender} gives {host} {copies}"


def _check_forgery(walker, group, sender, forger):
    """A host gains nothing by sending under a label that it has seen."""
    hops = walker.walk(sender, group.address).hops
    labels = {packet.eth_src for hop in hops for _, packet in hop.outputs} | {PLAIN}
    honest = walker.walk(forger, group.address).received
    for label in sorted(labels)[-4:]:
        walk = walker.walk(forger, group.address, eth_src=label)
        assert not walk.loops, f"{forger} makes {group.name} loop by forging {label:x}"
        assert walk.received <= honest, f"{forger} gains by forging {label:x} to {group.name}"
