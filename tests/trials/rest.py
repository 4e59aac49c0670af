"""What must hold of the switches' tables once the daemon has no work left."""

from ipaddress import IPv4Address

from random_fabrics import parts
from trials.asked import Packet, flooded, sources, unknown
from trials.promises import check_rates, common_ground
from trials.watch import unicast_targets

from closcast.errors import RefusedError
from closcast.fabric.identifiers import BROADCAST_MAC, ip_text, mac_number, number
from closcast.rules import walk as walks
from closcast.rules.check.limits import table_faults
from closcast.rules.model.labels import PLAIN
from closcast.rules.model.table import ARP, ICMPV6, IGMP, MLD_V2_REPORT


def check_at_rest(trial, rng):
    world, planner = trial.world, trial.planner
    assert world.is_in_step(), "the switches do not hold the planner's tables"
    assert not world.saved.get("steps"), "finished steps are left in the state"
    assert not any(table_faults(planner.fabric, planner.tables, planner.options))
    assert not [problem for problem in world.status["problems"] if "internal" in problem]
    # The daemon keeps off a drained link, and one that is back but has no room for its rules.
    fabric = planner.fabric
    assert world.fabric.down <= fabric.down
    walker = walks.Walker(fabric, planner.tables, first_table=trial.first_table, frozen=True)
    unmet, live = trial.unmet(), sorted(parts(fabric))
    odd = [
        name
        for name in (*fabric.routers, *(g.host for g in fabric.learned_addresses))
        if name in live
    ]
    for address in (*trial.asked.addresses(), *unknown(fabric)) if live else ():
        declared = [
            h for group in trial.asked.at(address) for h in group.senders or () if h in live
        ]
        for sender in rng.choice(declared or live), rng.choice(rng.choice([live, odd or live])):
            packet = Packet(sender, address, rng.choice(sources(fabric, sender, address)))
            _check_group(trial, walker, packet, unmet)
        _check_any_source(walker, rng.choice(live), address, rng)
    for sender in rng.choices(live, k=2) if live else ():
        _check_static_rules(trial, walker, sender, rng)
    if live and planner.options.encoding == "prefix":
        _check_agent_labels(planner, walker, rng.choice(live), rng.sample(live, min(5, len(live))))
    for group in rng.sample([*trial.asked.declared.values()], min(2, len(trial.asked.declared))):
        if live:
            _check_forgery(walker, group, rng.choice(group.senders or live), rng.choice(live))
        if group.sole_sender and trial.asked.at(group.address) == [group]:
            _check_impostors(trial, walker, group, live, unmet)
    if trial.has_promises:
        _check_promises(trial, walker)
    _check_history(trial, unmet)


def _check_promises(trial, walker):
    planner, declared = trial.planner, trial.asked.declared
    served = {name: planner.groups[name] for name in declared.keys() & planner.groups.keys()}
    check_rates(walker, served.values())
    for group in served.values():
        if group.apart_from in served and common_ground(walker, group, served[group.apart_from]):
            assert group.name in planner.together, f"{group.name} meets its rival, unsaid"


def _check_history(trial, unmet):
    """A fresh plan that fits in nine tenths of the room leaves the daemon no excuse."""
    planner = trial.planner
    if not all(switch.set_field for switch in planner.fabric.switches):
        return  # Such switches can move no group without loss, so there history does matter.
    fresh = trial.fresh_plan()
    if fresh is None:
        return
    trial.witnessed += 1
    assert not unmet, f"a fresh plan serves {trial.world.status['refused']}"
    assert not planner.together, f"a fresh plan parts them: {planner.together}"
    assert not planner.held, "a fresh plan has room for a link that stays unused"
    if not planner.options.merges:
        ours, theirs = (
            sum(g.weight * each.placement(name).cost for name, g in fresh.groups.items())
            for each in (planner, fresh)
        )
        assert ours <= 1.05 * theirs, f"the traffic is {ours / theirs:.3f} of a fresh plan's"


def _check_group(trial, walker, packet, unmet):
    sender, address, source = packet
    walk = walker.walk(sender, address, source=source)
    must, may, _ = trial.asked.audience(packet)
    what, got, part = f"{sender} as {source} to {address}", walk.received, parts(walker.fabric)
    assert not (walk.loops or walk.errors), f"{what} loops"
    strays = got.keys() - may - trial.former(address, unmet)
    assert not strays, f"{what} strays to {strays}"
    assert max(got.values(), default=1) == 1, f"{what} is doubled"
    if address not in unmet:
        missed = {host for host in must - got.keys() if part.get(host) == part[sender]}
        assert not missed, f"{what} misses {missed}"


def _check_any_source(walker, sender, address, rng):
    """No frame returns to its port, even under a stranger's address or a neighbour's."""
    ipv6 = ":" in address
    other = ip_text(rng.choice(walker.fabric.hosts).address(ipv6))
    for source in other, "fd99::9" if ipv6 else "100.99.0.9":
        walk = walker.walk(sender, address, source=source)
        assert not walk.loops
        assert sender not in walk.received, f"{sender} as {source} to {address} returns"


def _check_static_rules(trial, walker, sender, rng):
    planner, fabric = trial.planner, walker.fabric
    walk = walker.walk(sender, "239.9.0.1", ip_proto=IGMP)
    assert (len(walk.punts), walk.received) == (1, {}), "IGMP is not trapped"
    if fabric.has_ipv6:
        report = walker.walk(sender, "ff02::16", ip_proto=ICMPV6).hops[0].packet
        walk = walker.follow(sender, report._replace(icmp_type=MLD_V2_REPORT))
        assert (len(walk.punts), walk.received) == (1, {}), "MLD is not trapped"
    if planner.options.multicast_only:
        return
    part, host = parts(fabric), fabric.host_named(sender)
    arp = walks.Packet(mac_number(host.mac), number(host.ip), 0, ARP, 0, eth_dst=BROADCAST_MAC)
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
            assert trial.is_too_small(last), f"unicast to {address} is lost at {last}"


def _check_agent_labels(planner, walker, sender, receivers):
    wired = parts(planner.fabric.intact)
    receivers = [host for host in receivers if wired[host] == wired[sender]]
    try:
        labels = planner.labels(sender, receivers)
    except RefusedError:
        return
    copies = [walker.walk(sender, address) for address in labels.addresses]
    assert not any(walk.loops or walk.errors for walk in copies), "an agent's label loops"
    part, wanted = parts(planner.fabric), [int(IPv4Address(labels.deliver_to))]
    for host in {*receivers, sender}:
        got = [packet.ip_dst for walk in copies for packet in walk.delivered.get(host, ())]
        owed = host != sender and part.get(host) == part[sender]
        assert got == wanted * owed, f"an agent's label from {sender} gives {host} {got}"


def _check_forgery(walker, group, sender, forger):
    """A host gains nothing by sending under a label that it has seen."""
    hops = walker.walk(sender, group.address).hops
    labels = {packet.eth_src for hop in hops for _, packet in hop.outputs} | {PLAIN}
    honest = walker.walk(forger, group.address).received
    for label in sorted(labels)[-4:]:
        walk = walker.walk(forger, group.address, eth_src=label)
        assert not walk.loops, f"{forger} makes {group.name} loop by forging {label:x}"
        assert walk.received <= honest, f"{forger} gains by forging {label:x} to {group.name}"


def _check_impostors(trial, walker, group, live, unmet):
    """Of the other hosts, only a router may get anywhere under the only sender's address."""
    if group.address in unmet or (group.source_specific and trial.asked.joined.get(group.address)):
        return
    own = walker.fabric.host_named(group.sole_sender).address(":" in group.address)
    for host in sorted({*live} - {group.sole_sender, *walker.fabric.routers}):
        walk = walker.walk(host, group.address, source=own)
        assert not walk.received, f"{host} sends to {group.name} as {group.sole_sender}"
