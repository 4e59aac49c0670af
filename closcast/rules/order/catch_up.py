"""The steps from whatever the switches hold to what they should, when no update leads there.

Nothing is known of the held rules but what they say. Where those of an address read as a route
that one hop leads away from, that hop is made. Any other address is *cut*: its rules come out,
broadest first, and the new ones go in, narrowest first, so that no packet falls from a partial
route onto a broader one. If labels have changed their meaning, all of multicast is cut.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from closcast.fabric.identifiers import is_multicast
from closcast.rules.model import labels, priority
from closcast.rules.model.addresses import around_any, size
from closcast.rules.model.route import Route, Rules
from closcast.rules.model.table import (
    IN_PORT,
    MULTICAST,
    Masked,
    Output,
    PushHeader,
    Rule,
    RuleKey,
    RuleTable,
    SetSourceMac,
)
from closcast.rules.model.update import Step, difference
from closcast.rules.order import moves
from closcast.rules.order.moves import FINISH, TURN, Move
from closcast.rules.order.sequencer import Sequencer
from closcast.rules.order.transition import make_before_break
from closcast.rules.static.layout import Layout


def catch_up(
    layout: Layout, held: Mapping[str, RuleTable], wanted: Mapping[str, RuleTable]
) -> list[Step]:
    names = layout.fabric.names
    tables = [(held.get(s.name) or RuleTable(), wanted[s.name]) for s in layout.fabric.switches]
    changed = [s for s, (before, after) in enumerate(tables) if before != after]
    if not changed:
        return []
    cold = any(labels_differ(layout, *tables[s]) for s in changed)
    tight = {s for s in changed if not _holds_both(layout, s, *tables[s])}
    out, statics, into = Move(lossy=True), Move(settle={TURN, FINISH}), Move()
    hops = []
    for was, now in *_by_address(layout, tables, cold), *_floods(layout, tables):
        roomy = not cold and all(was.get(s) == now.get(s) for s in tight)
        if roomy and (hop := _hop(layout, was, now)):
            hops.append(hop)
        else:
            _cut(layout, out, into, was, now)
    for s in changed:
        before, after = (_static_part(layout, table, cold) for table in tables[s])
        if s in tight:
            statics.edits[TURN] += [(s, *change[1:]) for change in difference("", before, after)]
        else:
            make_before_break(statics, s, before, after, layout.priority)
    if not any(before.rules for before, _ in tables):
        statics.settle.clear()
    elif out.edits:
        statics.settle.add(-1)
    sequencer = Sequencer()
    for round_ in [out], [statics, *hops], [into]:
        sequencer.cut()
        for move in round_:
            sequencer.add(move, names)
    return sequencer.steps()


def labels_differ(layout: Layout, before: RuleTable, after: RuleTable) -> bool:
    """Whether a switch's static rules cannot be mixed with these others for a while."""
    was, now = (_lasting(layout, table) for table in (before, after))
    if any(entry != after.groups.get(key, entry) for key, entry in before.groups.items()):
        return True
    way_up, no_entry = (layout.priority + rank for rank in (priority.WAY_UP, priority.NO_ENTRY))
    places = {key[:2] for key in now}
    growing = {rule.table for key, rule in now.items() if key not in was and not key[2].ip_src}
    for key, rule in was.items():
        if key in now:
            differs = rule.priority != way_up and rule.actions != now[key].actions
        elif rule.table > layout.table:  # A host may leave a decoder, but its bits may not regroup.
            differs = rule.table in growing and not rule.match.ip_src
        else:
            rivals = (new[2] for new in now.keys() - was.keys() if new[:2] == key[:2])
            ties = any(map(rule.match.overlaps, rivals))
            differs = ties or rule.priority == way_up or key[:2] not in places
        if differs:
            return True
    turns_marked = any(key[1] == no_entry and key not in was for key in now)
    return turns_marked and any(is_of_groups(rule) for rule in before.rules.values())


def _lasting(layout: Layout, table: RuleTable) -> dict[RuleKey, Rule]:
    """The static multicast rules, but for those that come and go with failures."""
    mending = range(layout.priority + priority.WAY_UP + 1, layout.priority + priority.GATE)
    return {
        key: rule
        for key, rule in _static_part(layout, table, cold=False).rules.items()
        if _is_multicast(rule) and rule.priority not in mending and not _is_tunnel(layout, rule)
    }


def _by_address(
    layout: Layout, tables: list[tuple[RuleTable, RuleTable]], cold: bool
) -> Iterable[tuple[Rules, Rules]]:
    """The held and the wanted rules of each address, with those that overlap it."""
    found = [
        (side, switch, rule)
        for switch, pair in enumerate(tables)
        for side, table in enumerate(pair)
        for rule in table.rules.values()
        if (_is_multicast(rule) if cold else is_of_groups(rule)) and not _is_flood(layout, rule)
    ]
    blocks = {rule.match.ip_dst or MULTICAST for _, _, rule in found}
    masks = sorted({block.mask for block in blocks})
    widest = {b: next(filter(blocks.__contains__, around_any(b.value, masks))) for b in blocks}
    pairs: dict[Masked, tuple[Rules, Rules]] = defaultdict(lambda: ({}, {}))
    for side, switch, rule in sorted(found, key=lambda item: item[2].priority):
        rules = pairs[MULTICAST if cold else widest[rule.match.ip_dst or MULTICAST]][side]
        rules[switch] = (*rules.get(switch, ()), rule)
    return [pair for pair in pairs.values() if cold or _as_sets(pair[0]) != _as_sets(pair[1])]


def _floods(
    layout: Layout, tables: list[tuple[RuleTable, RuleTable]]
) -> Iterable[tuple[Rules, Rules]]:
    """The held and the wanted rules of each kind of frame on the broadcast tree, if they differ."""
    pairs: dict[object, tuple[Rules, Rules]] = defaultdict(lambda: ({}, {}))
    for switch, pair in enumerate(tables):
        for side, table in enumerate(pair):
            for rule in filter(lambda rule: _is_flood(layout, rule), table.rules.values()):
                rules = pairs[rule.match.eth_type, rule.match.icmp_type][side]
                rules[switch] = (*rules.get(switch, ()), rule)
    return [(was, now) for was, now in pairs.values() if _as_sets(was) != _as_sets(now)]


def _as_sets(rules: Rules) -> dict[int, set[Rule]]:
    return {switch: set(some) for switch, some in rules.items()}


def _hop(layout: Layout, was: Rules, now: Rules) -> Move | None:
    """One hop between two sets of rules, if they are sure to bear it."""
    (old, old_colours), (new, new_colours) = _read(layout, was), _read(layout, now)
    every = [rule for rules in (*was.values(), *now.values()) for rule in rules]
    if None in old_colours:
        return None
    if len({(rule.match.ip_dst, rule.match.ip_src) for rule in every}) > 1:
        if any(_is_specific(layout, rule) for rule in every) and _gates(was) != _gates(now):
            return _covering(layout, was, now)
    elif was and now and len(old_colours | new_colours) <= 1 and moves.can_mix(layout, old, new):
        return moves.in_place(layout, old, new, hurry=False)
    if not (was and now) or not (old.entrances or new.entrances or old_colours & new_colours):
        return next(moves.ways(layout, old, new, covers=False, hurry=False))
    return None


def _covering(layout: Layout, was: Rules, now: Rules) -> Move | None:
    """The hop by which source-specific groups come or go above a group that stays as it is.

    In any other case one group could, for a moment, take the packets of another.
    """
    beneath = _as_sets(min(was, now, key=lambda rules: sum(map(len, rules.values()))))
    rests = [
        {s: rest for s in rules if (rest := tuple(set(rules[s]) - beneath.get(s, set())))}
        for rules in (was, now)
    ]
    old, new = (_read(layout, rest)[0] for rest in rests)
    stays = all(some <= {*was.get(s, ())} & {*now.get(s, ())} for s, some in beneath.items())
    general = not any(_is_specific(layout, rule) for some in beneath.values() for rule in some)
    gates = (r for rest in rests for some in rest.values() for r in some if not r.match.eth_src)
    covers = all(_is_specific(layout, gate) for gate in gates)
    if stays and general and covers and not (old.entrances or new.entrances):
        return next(moves.ways(layout, old, new, covers=True, hurry=False))
    return None


def _is_specific(layout: Layout, rule: Rule) -> bool:
    return priority.SPECIFIC <= rule.priority - layout.priority < priority.NO_ENTRY


def _gates(rules: Rules) -> set[tuple[int, RuleKey]]:
    return {(s, rule.key) for s, some in rules.items() for rule in some if not rule.match.eth_src}


def _read(layout: Layout, rules: Rules) -> tuple[Route, set[int | None]]:
    """The route that some rules amount to, and their colours. None is one that a move borrowed."""
    fabric, links = layout.fabric, set()
    is_open, whole_way = not layout.style.way_up, False
    colours: set[int | None] = set()
    for switch, rule in ((switch, rule) for switch, some in rules.items() for rule in some):
        label, is_open = 0, is_open or _is_flood(layout, rule)
        if (mac := rule.match.eth_src) and mac.value != layout.space | labels.BOUNCED:
            ours = mac.value & labels.SORT_MASK == layout.space | labels.COLOUR
            colours.add(mac.value & 0xFFFFFFFF if ours else None)
        for action in rule.actions:
            label = action.mac if isinstance(action, SetSourceMac) else label
            whole_way |= isinstance(action, PushHeader)
            whole_way |= label & labels.KIND_MASK == layout.space | labels.PREFIX
            if isinstance(action, Output):
                port = rule.match.in_port if action.port == IN_PORT else action.port
                link = fabric.ports[switch].get(port or 0)
                if link is not None and fabric.is_switch(peer := fabric.peer(switch, link)):
                    child = label & labels.CHILD_MASK
                    links |= {link, *(x for x, c in layout.relays[peer].items() if c == child)}
    route = Route("", rules, tuple(links), 0)
    if not is_open:
        route.colour = min((colour for colour in colours if colour is not None), default=None)
        high = (s for s, some in rules.items() if not layout.host_links[s] and _opens(layout, some))
        route.high_gate = next(high, None)
    elif not whole_way:
        route.entrances = tuple(rules)
    return route, colours


def _opens(layout: Layout, rules: Iterable[Rule]) -> bool:
    return any(rule.priority - layout.priority != priority.BRANCH for rule in rules)


def _cut(layout: Layout, out: Move, into: Move, was: Rules, now: Rules) -> None:
    """A rule that will be there again drops meanwhile, so that nothing falls through it."""
    for switch, rules in was.items():
        staying = {rule.key for rule in now.get(switch, ())}
        for rule in rules:
            stays = rule.key in staying
            out.edits[_rank(layout, rule)].append((switch, moves.dropping(rule), not stays))
    for switch, rules in now.items():
        for rule in rules:
            into.edits[-_rank(layout, rule)].append((switch, rule, False))


def _rank(layout: Layout, rule: Rule) -> int:
    """A packet reaches the gate behind a bounce only if it has met no other."""
    last_resort = rule.priority == layout.priority + priority.BOUNCED
    return (rule.table << 16) + (layout.priority + priority.GATE if last_resort else rule.priority)


def _static_part(layout: Layout, table: RuleTable, cold: bool) -> RuleTable:
    moves_apart = _is_multicast if cold else is_of_groups
    rules = {k: r for k, r in table.rules.items() if not (moves_apart(r) or _is_flood(layout, r))}
    return RuleTable(rules, table.groups)


def _holds_both(layout: Layout, switch: int, one: RuleTable, other: RuleTable) -> bool:
    sizes = len(one.rules | other.rules), len(one.groups | other.groups)
    budgets = layout.flow_budgets[switch], layout.group_budgets[switch]
    return all(most is None or n <= most for n, most in zip(sizes, budgets, strict=True))


def _is_multicast(rule: Rule) -> bool:
    address = rule.match.ip_dst
    return address is not None and is_multicast(address.value)


def _is_flood(layout: Layout, rule: Rule) -> bool:
    return rule.priority - layout.priority in priority.FLOODS


def is_of_groups(rule: Rule) -> bool:
    """Static rules match all of multicast, or a range far wider than a block."""
    address = rule.match.ip_dst
    return address is not None and _is_multicast(rule) and size(address) <= 1 << priority.WIDEST


def _is_tunnel(layout: Layout, rule: Rule) -> bool:
    mac = rule.match.eth_src
    return mac is not None and mac.value & labels.SORT_MASK == layout.space | labels.TUNNEL
