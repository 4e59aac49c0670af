"""The steps from whatever the switches hold to what they should, when no update leads there.

Nothing is assumed of the held rules. An address whose rules differ is *cut*: they come out,
broadest first, and the new ones go in, narrowest first, so that no packet falls from a partial
route onto a broader one. If labels have changed their meaning, all of multicast is cut.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from closcast.fabric.identifiers import is_multicast
from closcast.rules.model import labels, priority
from closcast.rules.model.addresses import around_any, size
from closcast.rules.model.table import (
    CONTROLLER,
    EXACT_MAC,
    LLDP,
    MULTICAST,
    UNICAST_MAC,
    Action,
    Masked,
    Match,
    Output,
    Rule,
    RuleKey,
    RuleTable,
    ToGroup,
)
from closcast.rules.model.update import UpdateStep, difference
from closcast.rules.order.moves import FINISH, TURN, Edit, Move, Placed, dropping
from closcast.rules.order.sequencer import steps
from closcast.rules.order.transition import make_before_break
from closcast.rules.static.base import UNLIMITED
from closcast.rules.static.bridge import is_flooding
from closcast.rules.static.layout import Layout
from closcast.rules.static.unicast.tables import BLOCK_PRIORITY, HOST_PRIORITY

_Tables = dict[int, tuple[RuleTable, RuleTable]]
"""Switch -> what it holds, and what it should."""


def cut(
    layout: Layout, held: Mapping[str, RuleTable], wanted: Mapping[str, RuleTable]
) -> list[UpdateStep]:
    names = layout.fabric.names[: len(layout.fabric.switches)]
    tables = {s: (held.get(name) or RuleTable(), wanted[name]) for s, name in enumerate(names)}
    changed = [s for s, (before, after) in tables.items() if before != after]
    renewing = Move()
    for s in changed:
        tables[s] = before, after = tables[s][0].copy(), tables[s][1]
        renewing.edits[0] += _renewals(layout, s, before, after)
    cold = any(labels_differ(layout, *tables[s]) for s in changed)
    out, statics, into = Move(), Move(settle={-1, TURN, FINISH}), Move()
    lanes = Move()
    for was, now in _differing(layout, tables, cold) if changed else ():
        # A rule that will be there again drops meanwhile, so that nothing falls through it.
        # Where everything drops, a group's own rules go, and leave their room to unicast.
        for place, rule in was.items():
            goes = place not in now or (cold and is_of_groups(rule))
            out.edits[_rank(layout, rule)].append((place[0], dropping(rule), goes))
        for (switch, _), rule in now.items():
            into.edits[-_rank(layout, rule)].append((switch, rule, False))
    going = Counter(switch for edits in out.edits.values() for switch, _, gone in edits if gone)
    for s in changed:
        before, after = (_static_part(layout, table, cold) for table in tables[s])
        kept = len(tables[s][0].rules) - len(before.rules) - going[s]
        for phase, (rule, delete) in enumerate(_turning_lanes(layout, before, after)):
            lanes.edits[phase].append((s, rule, delete))
            (before.delete if delete else before.put)(rule)
        if _holds_both(layout, s, before, after, kept):
            make_before_break(statics, s, before, after, layout.priority)
        else:
            statics.edits[TURN] += [(s, *change[1:]) for change in difference("", before, after)]
    if not any(before.rules for before, _ in tables.values()):
        statics.settle.clear()
    into.settle.add(min(into.edits, default=0))
    later = [*steps([statics], names, pause_first=bool(out.edits))]
    later += steps([into], names, pause_first=bool(out.edits and not later))
    return [*steps([renewing], names), *steps([out], names), *steps([lanes], names), *later]


def _renewals(layout: Layout, switch: int, before: RuleTable, after: RuleTable) -> Iterator[Edit]:
    """Replace in `before`, one by one, the rules that others take the same frames from, and send
    the same way. Then no table need hold both sets, and no traffic is cut for it.
    """
    gone = (rule for key, rule in before.rules.items() if after.rules.get(key) != rule)
    going = [rule for rule in gone if rule.actions and not _is_multicast(rule)]
    coming = [rule for key, rule in after.rules.items() if going and before.rules.get(key) != rule]
    heirs = {_purpose(layout, rule): rule for rule in coming if not _is_multicast(rule)}
    budget = layout.flow_budgets[switch] or UNLIMITED
    for old in sorted(going, key=lambda rule: (rule.match.eth_type != LLDP, -rule.priority)):
        new = heirs.pop(_purpose(layout, old), None)
        if new and (new.key == old.key or not (old.key in after.rules or new.key in before.rules)):
            edits = [(new, False), (old, True)][: 1 + (new.key != old.key)]
        elif old.match.eth_type == LLDP and old.key not in after.rules:
            edits = [(old, True)]
        else:
            continue
        for rule, delete in edits[:: 1 if len(before.rules) < budget else -1]:
            (before.delete if delete else before.put)(rule)
            yield switch, rule, delete


def _purpose(layout: Layout, rule: Rule) -> object:
    """Equal for a lane at two priorities, for a host's rules by IP address and by MAC, and for the
    rules that pass a host's ARP with or without a look at its MAC.
    """
    rank, match, macs = rule.priority - layout.priority, rule.match, layout.fabric.intact.own_macs()
    if rank == HOST_PRIORITY and match.ip_dst and match.ip_dst.value in macs:
        rank, match = priority.STATION, Match(eth_dst=Masked(macs[match.ip_dst.value], EXACT_MAC))
    if rank == priority.RESOLUTION:
        outputs = tuple(action for action in rule.actions if action != Output(CONTROLLER))
        return rule.table, rank, match._replace(eth_src=None), outputs
    return rule.table, rank >= BLOCK_PRIORITY and rank, match, rule.actions


def labels_differ(layout: Layout, before: RuleTable, after: RuleTable) -> bool:
    """Whether a switch's static rules cannot be mixed with these others for a while."""
    was, now = (_lasting(layout, table) for table in (before, after))
    if any(entry != after.groups.get(key, entry) for key, entry in before.groups.items()):
        return True
    places = {key[:2] for key in now}
    added = (rule for key, rule in now.items() if key not in was)
    growing = {rule.table for rule in added if rule.actions and not rule.match.ip_src}
    for key, rule in was.items():
        if key in now:
            differs = _effect(rule, before) != _effect(now[key], after)
        elif rule.table > layout.table:  # A host may leave a decoder, but its bits may not regroup.
            differs = rule.table in growing and not rule.match.ip_src
        else:
            rivals = (new[2] for new in now.keys() - was.keys() if new[:2] == key[:2])
            differs = any(map(rule.match.overlaps, rivals)) or key[:2] not in places
        if differs:
            return True
    turns_marked = any(key[1] == layout.priority + priority.NO_ENTRY for key in now.keys() - was)
    return turns_marked and any(is_of_groups(rule) for rule in before.rules.values())


def _effect(rule: Rule, table: RuleTable) -> list[Action]:
    """A rule's actions, but that a group entry which only wipes a label is just its output."""
    actions = list(rule.actions)
    for place, action in enumerate(actions):
        entry = table.groups.get(action.id) if isinstance(action, ToGroup) else None
        match entry and entry.buckets:
            case [[wipe, output]] if wipe == labels.write(labels.PLAIN):
                actions[place] = output
    return actions


def is_of_groups(rule: Rule) -> bool:
    """Static rules match all of multicast, or a range far wider than a block."""
    address = rule.match.ip_dst
    return address is not None and _is_multicast(rule) and size(address) <= 1 << priority.WIDEST


def _lasting(layout: Layout, table: RuleTable) -> dict[RuleKey, Rule]:
    """The static rules that read labels, but for those that come and go with failures."""
    return {
        key: rule
        for key, rule in _static_part(layout, table, cold=False).rules.items()
        if _is_multicast(rule) and rule.priority - layout.priority not in priority.TURNS
        if not (_is_tunnel(layout, rule) or rule.match.eth_dst)
    }


def _differing(layout: Layout, tables: _Tables, cold: bool) -> Iterator[tuple[Placed, Placed]]:
    """The held and the wanted rules of each piece of traffic for which they differ.

    That is an address with those that overlap it, or a kind of frame on the broadcast tree.
    """
    settled = set() if cold else _settled(tables)
    found = [
        (side, switch, rule)
        for switch, pair in tables.items()
        for side, table in enumerate(pair)
        for rule in table.rules.values()
        if rule.match.ip_dst not in settled and _moves_apart(layout, rule, cold)
    ]
    blocks = {rule.match.ip_dst or MULTICAST for _, _, rule in found if not _is_flood(layout, rule)}
    masks = sorted({block.mask for block in blocks})
    widest = {b: next(filter(blocks.__contains__, around_any(b.value, masks))) for b in blocks}
    pairs: dict[object, tuple[Placed, Placed]] = defaultdict(lambda: ({}, {}))
    for side, switch, rule in found:
        if is_flooding(layout, rule):
            subject: object = priority.FLOOD
        elif _is_flood(layout, rule):
            subject = rule.match.eth_type, rule.match.icmp_type, None
        else:
            subject = None if cold else widest[rule.match.ip_dst or MULTICAST]
        pairs[subject][side][switch, rule.key] = rule
    for subject, (was, now) in pairs.items():
        if subject is None or (subject == priority.FLOOD and _route_others(layout, tables)):
            yield was, now
        elif was == now:
            continue
        elif was.items() < now.items() and _is_one_route(layout, now):
            # A switch has lost some rules, and its packets have nothing to fall onto meanwhile.
            yield {}, {place: rule for place, rule in now.items() if place not in was}
        else:
            # Source-specific groups that are whole need nothing of the group beneath them.
            above = [{p: r for p, r in s.items() if _is_specific(layout, r)} for s in (was, now)]
            for place in above[0] if above[0] == above[1] else ():
                del was[place], now[place]
            yield was, now


def _settled(tables: _Tables) -> set[Masked]:
    """The addresses whose rules differ nowhere, and that lie in no block: usually nearly all."""
    addresses, differing = set(), set()
    for before, after in tables.values():
        addresses.update([key[2].ip_dst for key in after.rules])
        if before.rules != after.rules:
            differing.update(
                [key[2].ip_dst for key, _ in before.rules.items() ^ after.rules.items()]
            )
    found = [a for a in addresses | differing if a and is_multicast(a.value)]
    blocks = {block for block in found if 1 < size(block) <= 1 << priority.WIDEST}
    masks = {block.mask for block in blocks}
    alone = (a for a in found if blocks.isdisjoint(around_any(a.value, masks)))
    return {address for address in alone if size(address) == 1} - differing


def _is_one_route(layout: Layout, placed: Placed) -> bool:
    rules = placed.values()
    is_layered = any(_is_specific(layout, rule) for rule in rules)
    return not is_layered and len({rule.match.ip_dst for rule in rules}) == 1


def _route_others(layout: Layout, tables: _Tables) -> bool:
    """Whether the curbs or the stations differ, which say what is routed and not flooded."""
    ranks = layout.priority + priority.CURB, layout.priority + priority.STATION
    return any(
        key[1] in ranks for a, b in tables.values() for key in a.rules.keys() ^ b.rules.keys()
    )


def _is_specific(layout: Layout, rule: Rule) -> bool:
    """A gate or open entry of a source-specific group, or a branch of an odd colour."""
    rank, mark = rule.priority - layout.priority, rule.match.eth_src
    if rank == priority.BRANCH and mark:
        return bool(mark.value & 1)
    return priority.SPECIFIC <= rank < priority.NO_ENTRY


def _turning_lanes(layout: Layout, before: RuleTable, after: RuleTable) -> list[tuple[Rule, bool]]:
    """For a leaf that begins to check sources, the edits that move its way up to the next table.

    A full leaf cannot hold both ways up. So it admits every source for now: first beneath its
    lanes, which turn one by one, and then in the place of the rule for strangers.
    """
    base, rules = layout.priority, after.rules.values()
    traps = [r for r in rules if r.priority == base + priority.STRANGER and not r.match.in_port]
    ranks = range(base + priority.WAY_UP - 1, base + priority.ADMISSION)
    going = (rule for key, rule in before.rules.items() if key not in after.rules)
    old = [rule for rule in going if rule.priority in ranks and _is_multicast(rule)]
    if not (traps and old):
        return []
    new = [rule for rule in rules if rule.priority - base >= priority.ADMITTED]
    mark = (labels.write(labels.ADMITTED),)
    above = [trap._replace(actions=mark, goto=trap.table + 1) for trap in traps]
    beneath = [rule._replace(priority=ranks[0]) for rule in above]
    turns = [(rule, False) for rule in new] + [(rule, True) for rule in old if rule not in beneath]
    # A share of a lane lies above the whole, so it turns later. Each new rule precedes its old one.
    turns.sort(key=lambda turn: (turn[0].match.ip_dst or MULTICAST)[::-1])
    edits = [*((rule, False) for rule in beneath), *turns]
    for high, low in zip(above, beneath, strict=True):
        edits += (high, False), (low, True)
    return edits


def _rank(layout: Layout, rule: Rule) -> int:
    """A packet reaches the gate behind a bounce only if it has met no other."""
    last_resort = rule.priority == layout.priority + priority.BOUNCED
    return (rule.table << 16) + (layout.priority + priority.GATE if last_resort else rule.priority)


def _static_part(layout: Layout, table: RuleTable, cold: bool) -> RuleTable:
    rules = {key: rule for key, rule in table.rules.items() if not _moves_apart(layout, rule, cold)}
    return RuleTable(rules, table.groups)


def _moves_apart(layout: Layout, rule: Rule, cold: bool) -> bool:
    return _is_flood(layout, rule) or (_is_multicast(rule) if cold else is_of_groups(rule))


def _holds_both(layout: Layout, switch: int, one: RuleTable, other: RuleTable, kept: int) -> bool:
    """Beside so many other rules. A table that is over its budget already need only not grow."""
    sizes = kept + len(one.rules | other.rules), len(one.groups | other.groups)
    flows = layout.flow_budgets[switch]
    budgets = flows and max(flows, kept + len(one.rules)), layout.group_budgets[switch]
    return all(most is None or n <= most for n, most in zip(sizes, budgets, strict=True))


def _is_multicast(rule: Rule) -> bool:
    address = rule.match.ip_dst
    return address is not None and is_multicast(address.value)


def _is_flood(layout: Layout, rule: Rule) -> bool:
    is_to_all = rule.priority - layout.priority in priority.FLOODS
    return (is_to_all and rule.match.eth_dst != UNICAST_MAC) or is_flooding(layout, rule)


def _is_tunnel(layout: Layout, rule: Rule) -> bool:
    mac = rule.match.eth_src
    return mac is not None and mac.value & labels.SORT_MASK == layout.space | labels.TUNNEL
