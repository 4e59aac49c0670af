"""The move from one broadcast tree to another, for the frames whose source MAC must survive.

They can carry no mark, so the link that a frame comes in by must tell which tree it is on. A frame
takes its tree at the first switch where the two differ. Each later one has a *pin* for every link
that only one tree has, which sends it on as that tree would. `second_tree` finds a tree for which
that is enough.
"""

from __future__ import annotations

from collections import Counter

from closcast.rules.model.table import Match, Rule
from closcast.rules.order.moves import CHANGE, FINISH, PREPARE, Move
from closcast.rules.static.base import Base


def change_trees(old: Base, new: Base) -> tuple[Move, Counter[int]]:
    """The move, and how many more entries than at its end each switch holds on the way."""
    move, extra = Move(settle={CHANGE, FINISH}), Counter[int]()
    for s in range(len(new.layout.fabric.switches)):
        was, now = ({rule.key: rule for rule in base.tree_rules(s)} for base in (old, new))
        (hosts, before), (_, after) = old.tree.outputs(s), new.tree.outputs(s)
        changed = [key for key, rule in now.items() if was.get(key, rule) != rule]
        if not (hosts or (before and after)):  # Only one tree passes here.
            move.edits[PREPARE if after else FINISH] += [(s, now[key], False) for key in changed]
            continue
        pins = [
            _pin(rules[key], trunk.port)
            for rules, own, others in ((was, before, after), (now, after, before))
            for trunk in own
            for key in changed
            if trunk not in others and key[2].in_port is None
        ]
        passing = {pin.key: pin for pin in pins if pin.key not in was and pin.key not in now}
        coming = (rule for key, rule in (now | passing).items() if key not in was)
        going = [rule for key, rule in (was | passing).items() if key not in now]
        move.edits[PREPARE] += [(s, rule, False) for rule in coming]
        move.edits[CHANGE] += [(s, now[key], False) for key in changed]
        move.edits[FINISH] += [(s, rule, True) for rule in going]
        extra[s] = len(going)
    return move, extra


def _pin(rule: Rule, port: int) -> Rule:
    return rule._replace(priority=rule.priority + 1, match=Match(port, *rule.match[1:]))
