"""What must hold of a planner's tables between changes."""

from ipaddress import IPv4Address

from planner_oracle import LINK_LOCAL, OUTSIDE, Oracle, flooded, own_arp, sources, unknown
from random_fabrics import parts

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.fabric.identifiers import ip_text
from closcast.rules.check.audit import audit
from closcast.rules.model.labels import PLAIN
from closcast.rules.model.table import ICMPV6, IGMP, MLD_V2_REPORT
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
        odd = [name for name in (*fabric.routers, *(g.host for g in fabric.guests)) if name in live]
        for address in *rng.sample(addresses, min(8, len(addresses))), *partial, *unknown(fabric):
            for sender in rng.choice(live), *rng.sample(odd, min(2, len(odd))):
                source = rng.choice(sources(fabric, sender, address))
                _check_any_sender(oracle, walker, sender, address, source)
        for sender in rng.choices(live, k=2):
            _check_static_rules(planner, walker, sender, rng)
        if options.encoding == "prefix":
            _check_agent_labels(
                planner, walker, rng.choice(live), rng.sample(hosts, len(hosts) // 2)
            )
        for group in rng.sample(groups, min(2, len(groups))):
            _check_forgery(walker, group, rng.choice(group.senders or live), rng.choice(live))


def _check_any_sender(oracle, walker, sender, address, source):
    """Even a host that is no sender reaches no outsider, and reaches all receivers or none."""
    walk = walker.walk(sender, address, source=source)
    audience = oracle.audience(sender, address, source)
    what, got = f"{sender} as {source} to {address}", walk.received
    assert not (walk.loops or walk.errors), f"{what} loops"
    assert got.keys() <= audience.may - {sender}, f"{what} strays to {got.keys() - audience.may}"
    assert max(got.values(), default=1) == 1, f"{what} is doubled"
    if (got or audience.must) and audience.group and audience.group not in oracle.partial:
        part = parts(walker.fabric)
        receivers = set(oracle.groups[audience.group].receivers) - {sender}
        owed = {host for host in receivers if part.get(host) == part[sender]}
        assert owed <= got.keys(), f"{what} reaches only some receivers"


def _check_static_rules(planner, walker, sender, rng):
    walk = walker.walk(sender, "239.9.0.1", ip_proto=IGMP)
    assert (len(walk.punts), walk.received) == (1, {}), "IGMP is not trapped"
    fabric = planner.fabric
    if fabric.has_ipv6:
        report = walker.walk(sender, "ff02::16", ip_proto=ICMPV6).hops[0].packet
        walk = walker.follow(sender, report._replace(icmp_type=MLD_V2_REPORT))
        assert (len(walk.punts), walk.received) == (1, {}), "MLD is not trapped"
    if planner.options.multicast_only:
        return
    part, arp = parts(fabric), own_arp(fabric, sender)
    others = {host: 1 for host in part if part[host] == part[sender] and host != sender}
    for address in flooded(fabric):
        assert walker.walk(sender, address).received == others, f"{address} is not flooded"
    walk = walker.follow(sender, arp)
    assert (len(walk.punts), walk.received) == ((0, others) if planner.resolves else (1, {}))
    walk = walker.follow(sender, arp._replace(ip_src=arp.ip_src ^ 1))
    assert (len(walk.punts), walk.received) == (1, {}), "a claim to another address is not trapped"
    for address, target in rng.sample(some := unicast_targets(fabric), min(4, len(some))):
        walk = walker.walk(sender, address)
        assert walk.received.keys() <= {target} - {sender}, "unicast strays"
        assert not (walk.loops or walk.errors), "unicast loops"
        if target in others and walk.received != {target: 1}:
            last = walk.hops[-1].switch
            assert _is_too_small(planner, last), f"unicast to {address} is lost at {last}"


def unicast_targets(fabric):
    """Addresses, each with the host whose port they are behind."""
    found = [(ip_text(address), host) for address, host in fabric.owners.items()]
    found += [(ip_text(guest.ip), guest.host) for guest in fabric.guests if guest.ip] * 4
    gateway = [name for name in fabric.routers if fabric.adjacent[fabric.index[name]]][:1]
    return found + [(a, name) for name in gateway for a in OUTSIDE[: 2 + 2 * fabric.has_ipv6]]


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
        copies = [packet.ip_dst for walk in walks for packet in walk.delivered.get(host, ())]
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
