"""What must hold of a planner's tables between changes."""

from dataclasses import replace
from ipaddress import IPv4Address

from planner_replay import LINK_LOCAL, served
from random_fabrics import parts

from closcast.errors import RefusedError
from closcast.fabric import Group
from closcast.rules.check.audit import audit
from closcast.rules.model.labels import PLAIN
from closcast.rules.model.table import ARP, IGMP
from closcast.rules.walk import Walker


def check_at_rest(planner, rng):
    fabric, options = planner.fabric, planner.options
    hosts, groups = [host.name for host in fabric.hosts], list(served(planner).values())
    link_local = [] if options.multicast_only else [Group("local", tuple(hosts), None, LINK_LOCAL)]
    # A private group that a failure left without room still keeps its sender from other groups,
    # if there is room for the one rule that takes.
    muted = [
        replace(group, receivers=())
        for name, group in planner.groups.items()
        if name in planner.refused and group.private and group.source_specific
        if not _cannot_stop(planner, group)
    ]
    seed, walked = rng.randrange(1000), groups + muted + link_local
    result = audit(fabric, planner.tables, walked, options, sample=40, seed=seed, ratios=False)
    assert result.ok, result.faults
    walker = Walker(fabric, planner.tables, first_table=options.first_table, frozen=True)
    if live := sorted(parts(fabric)):
        for sender in rng.choices(live, k=2):
            _check_static_rules(planner, walker, sender, rng)
        if options.encoding == "prefix":
            _check_agent_labels(
                planner, walker, rng.choice(live), rng.sample(hosts, len(hosts) // 2)
            )
        for group in rng.sample(groups, min(2, len(groups))):
            _check_forgery(walker, group, rng.choice(group.senders or live), rng.choice(live))
    if options.encoding == "auto" and not options.multicast_only:
        for name in planner.refused:
            group = planner.groups.get(name)
            assert not group or group.private or group.source_specific, f"auto refused {name}"


def _cannot_stop(planner, muted):
    """It has no rule on its sender's leaf, and that leaf's table is full."""
    ledger, (host,) = planner._ledger, muted.senders
    if host not in ledger.layout.homes or ledger.routes[muted.name].rules:
        return False
    leaf, _ = ledger.layout.homes[host]
    return ledger.room.used[leaf] >= ledger.room.capacity[leaf]


def _check_static_rules(planner, walker, sender, rng):
    walk = walker.walk(sender, "239.9.0.1", ip_proto=IGMP)
    assert (len(walk.punts), walk.received) == (1, {}), "IGMP is not trapped"
    walk = walker.walk(sender, "239.200.200.200")
    assert not (walk.loops or walk.errors), "a group that does not exist loops"
    if not planner.options.multicast_only:
        part = parts(planner.fabric)
        target = rng.choice([host for host in planner.fabric.hosts if host.name != sender])
        assert walker.walk(sender, target.ip, eth_type=ARP).punts, "ARP is not trapped"
        walk = walker.walk(sender, target.ip)
        assert walk.received.keys() <= {target.name}, "unicast strays"
        assert not (walk.loops or walk.errors), "unicast loops"
        # When links change, a table that static rules fill may have no room for the new routes.
        short = 0 in planner._ledger.base.capacity and planner.fabric is not planner.fabric.intact
        if part[sender] == part.get(target.name) and not short:
            assert walk.received == {target.name: 1}, "unicast is lost"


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
