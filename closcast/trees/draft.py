"""A first tree for a Clos so damaged that no single lane reaches the whole group.

Layer peeling chooses each tier blind to the next. A draft chooses whole lanes: those that serve
the most pods, for as long as a lane saves what it costs. It patches the other pods spine by spine.
The result is a set of *relays*, the switches of a tree other than its terminals.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import reduce
from operator import and_
from random import Random

from closcast.trees.clos import Clos
from closcast.trees.direct import pick_lane
from closcast.trees.graph import bits, mask_of
from closcast.trees.model import Load


class Drafter:
    def __init__(self, clos: Clos, root: int, leaves: Collection[int]) -> None:
        self.clos, self.root = clos, root
        self.random = Random(root + sum(leaves))
        self.members: dict[int, list[int]] = defaultdict(list)
        for leaf in sorted({root, *leaves}):
            self.members[clos.pod[leaf]].append(leaf)
        self.wanted = {pod: mask_of(own) for pod, own in self.members.items()}
        self.terminals = sum(self.wanted.values())
        self.whole = {
            pod: reduce(and_, map(clos.lanes.__getitem__, own)) for pod, own in self.members.items()
        }
        """For each pod, the lanes that reach all of its terminals."""

    def fewest_relays(self) -> int:
        """A lower bound, given that no direct tree exists."""
        near, pods = self.clos.graph.near, self.members.values()
        split_pods = sum(not reduce(and_, map(near.__getitem__, own)) for own in pods)
        return len(pods) + (len(pods) > 1) + max(split_pods, 1)

    def draft(self, start: int, load: Load | None) -> int:
        """Relays that join the terminals to `start`, one of them. Ties go by `load`, or by lot."""
        return self._patched(start, self._lanes(start, load), load)

    def _lanes(self, start: int, load: Load | None) -> int:
        clos, whole, home = self.clos, self.whole, self.clos.pod[start]
        live = clos.lanes[start]
        relays = entered = 0
        waiting = [pod for pod in whole if pod != home]
        while waiting and live:
            # A lane saves a patch in each pod that it serves. It costs its core, and also a spine
            # above the start unless the tree has entered its plane already.
            sets = [whole[pod] for pod in (waiting if relays else whole)]
            served, lanes = _most_shared(sets, live)
            saved = served - 2
            if entered:
                served, cheaper = _most_shared(sets, live & entered)
                saved, lanes = max((saved, lanes), (served - 1, cheaper), key=lambda way: way[0])
                if saved < 0:
                    break
            turn = self.random.getrandbits(30)
            certain = [home, *(pod for pod in waiting if whole[pod] & lanes == lanes)]
            number, core = pick_lane(clos, start, [start], certain, lanes, load, turn)
            plane = clos.planes[number]
            lane = plane.first_lane + plane.cores.index(core)
            pods = [pod for pod in waiting if whole[pod] >> lane & 1]
            relays |= mask_of([core, *(plane.spines[pod] for pod in [home, *pods])])
            waiting = [pod for pod in waiting if pod not in pods]
            entered |= plane.lanes
        return relays

    def _patched(self, start: int, relays: int, load: Load | None) -> int:
        graph = self.clos.graph
        reached = graph.around(relays) & self.terminals | 1 << start
        for pod in sorted(self.wanted, key=lambda pod: pod != self.clos.pod[start]):
            while missing := self.wanted[pod] & ~reached:
                path = step = 0
                for layer in graph.layers(relays | reached, missing)[-2:0:-1]:
                    choices = layer & graph.around(step) if step else layer
                    step = 1 << self._best_patch(choices, missing, relays, load)
                    path |= step
                relays |= path & ~self.terminals
                reached |= graph.around(path) & self.terminals
        return relays

    def _best_patch(self, choices: int, missing: int, relays: int, load: Load | None) -> int:
        """The switch that reaches the most; at best one that hangs on no leaf but the root."""
        near, feeders = self.clos.graph.near, relays | 1 << self.root
        return max(
            bits(choices),
            key=lambda switch: (
                (near[switch] & missing).bit_count(),
                bool(near[switch] & feeders),
                -load.tables[switch] if load else 0,
                self.random.random(),
            ),
        )


def _most_shared(sets: list[int], among: int) -> tuple[int, int]:
    """The most sets that any of `among` is in, and those that are in so many.

    It keeps a binary counter for every member at once: `digits[i]` holds bit i of all counters.
    """
    digits = [0] * len(sets).bit_length()
    for carry in sets:
        place = 0
        while carry:
            digits[place], carry = digits[place] ^ carry, digits[place] & carry
            place += 1
    count = 0
    for place in reversed(range(len(digits))):
        if among & digits[place]:
            among &= digits[place]
            count += 1 << place
    return count, among
