"""Which links are down: those that a user names, a seeded share of the fabric, or each in turn."""

import random
import re
from contextlib import suppress

from closcast.errors import InputError
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest


def parse_down(fabric: Fabric, text: str, seed: int = 0) -> frozenset[int]:
    """The links in `leaf1-spine1,leaf2:5-spine1,agg2`, or a random `5%` of those between switches.

    `A-B` is every link between A and B; a port picks one of several. A switch stands for all of its
    links. Random failures never split the fabric.
    """
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not any(item.endswith("%") and item not in fabric.index for item in items):
        return frozenset(link for item in items for link in _named_links(fabric, item))
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", text)
    if not match or float(match[1]) > 100:
        forms = "one percentage, such as 2.5%, or links and switches"
        raise InputError(f"links down: give {forms}, not {text!r}")
    return _random_links(fabric, float(match[1]), seed)


def single_failures(fabric: Fabric, kind: str) -> dict[str, frozenset[int]]:
    """Each live `link` between switches, or each `switch` above the leaves, with the links lost.

    `parse_down` accepts the names.
    """
    if kind == "switch":
        upper = (s for s in range(len(fabric.switches)) if fabric.tiers[s] > 1)
        found = {fabric.names[s]: frozenset(fabric.ports[s].values()) for s in upper}
    else:
        inner = (link for link, ends in enumerate(fabric.ends) if fabric.is_switch(max(ends)))
        found = {_shortest_name(fabric, link): frozenset([link]) for link in inner}
    if live := {name: links for name, links in found.items() if not links <= fabric.down}:
        return live
    what = "switch above its leaves" if kind == "switch" else "link between switches"
    raise InputError(f"there is nothing to fail: the fabric has no live {what}")


def _shortest_name(fabric: Fabric, link: int) -> str:
    name = f"{fabric.links[link].a}-{fabric.links[link].b}"
    with suppress(InputError):
        if name not in fabric.index and _named_links(fabric, name) == {link}:
            return name
    return fabric.link_name(link)


def _named_links(fabric: Fabric, text: str) -> set[int]:
    if (node := fabric.index.get(text)) is not None and fabric.is_switch(node):
        return set(fabric.ports[node].values())
    # A name may hold a hyphen of its own, so every hyphen is tried as the joint.
    splits = [(text[:at].strip(), text[at + 1 :].strip()) for at, c in enumerate(text) if c == "-"]
    known = [ends for ends in splits if all(_name(end) in fabric.index for end in ends)]
    if not known and node is not None:
        own = fabric.link_name(min(fabric.ports[node].values(), default=-1))
        raise InputError(f"{text!r} is a host: name a switch, or a link such as {own}")
    if not any(_name(end) in fabric.index for ends in splits for end in ends):
        hint = suggest(text, (switch.name for switch in fabric.switches))
        hint = hint or f": write A-B, such as {fabric.link_name(-1)}"
        raise InputError(f"{text!r} is neither a switch nor a link{hint}")
    readings = [_links_at(fabric, a) & _links_at(fabric, b) for a, b in known or splits[:1]]
    found = [links for links in readings if links]
    if len(found) > 1:
        raise InputError(f"{text!r} names different links: add a port, as in A:1-B")
    if not found or any(_name(a) == _name(b) for a, b in known):
        raise InputError(f"the fabric has no link {text!r}")
    return found[0]


def _name(end: str) -> str:
    return end.partition(":")[0]


def _links_at(fabric: Fabric, end: str) -> set[int]:
    name, _, wanted = end.partition(":")
    ports = fabric.ports[fabric.node(name)]
    return {link for port, link in ports.items() if wanted in ("", str(port))}


def _random_links(fabric: Fabric, percent: float, seed: int) -> frozenset[int]:
    """Fail links in a shuffled order, sparing each whose loss would then split the fabric."""
    order = [link for link, ends in enumerate(fabric.ends) if fabric.is_switch(max(ends))]
    random.Random(seed).shuffle(order)
    count = round(len(order) * percent / 100) or int(percent > 0 and bool(order))
    # Those spared are exactly the spanning forest that grows from the far end of the order.
    spared = _spanning_forest(fabric, order[::-1])
    free = [link for link in order if link not in spared]
    if count > len(free):
        raise InputError(
            f"{percent:g}% of the links down would split the fabric: "
            f"at most {len(free)} of its {len(order)} links between switches can fail"
        )
    return frozenset(free[:count])


def _spanning_forest(fabric: Fabric, links: list[int]) -> set[int]:
    leader = list(range(len(fabric.switches)))

    def find(node: int) -> int:
        while leader[node] != node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    forest = set()
    for link in links:
        a, b = map(find, fabric.ends[link])
        if a != b:
            leader[a] = b
            forest.add(link)
    return forest
