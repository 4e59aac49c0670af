"""A rule's actions, as the copies that they make.

An OpenFlow action list rewrites and outputs by turns. A P4 switch makes all copies at once, and
then treats each alone. So the list is played through here, and every output is noted with the
rewrites that were in force when it came.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from closcast.errors import ClosCastError
from closcast.p4program import CPU_PORT
from closcast.rules.model import header
from closcast.rules.model.table import (
    CONTROLLER,
    IN_PORT,
    DecodeBitmap,
    Output,
    PushHeader,
    Rule,
    SetDestination,
    SetSourceMac,
)

BITMAP_BITS = 24


class UnsupportedError(ClosCastError):
    """The P4 program cannot run a rule."""


class Rewrite(NamedTuple):
    """None leaves a field as it is."""

    source: int | None = None
    destination: int | None = None


class Treatment(NamedTuple):
    """What egress does with one copy: an action of the table `treatments`, and its arguments."""

    action: Literal["send", "reflect", "decode", "push"] = "send"
    rewrite: Rewrite = Rewrite()
    mask: int = 0
    """For `decode`, the bits of the source MAC that must be set."""
    header: bytes = b""
    """For `push`."""


PLAIN = Treatment()


class Copy(NamedTuple):
    port: int
    treatment: Treatment = PLAIN


class Effect(NamedTuple):
    """All that a rule does to a packet."""

    copies: frozenset[Copy]
    rewrite: Rewrite
    """What the next table sees."""


def effect_of(rule: Rule, ports: Collection[int]) -> Effect:
    """Play the actions of a rule through, on a switch with these ports."""
    if (rule.table, rule.goto) not in {(0, None), (0, 1), (1, None)}:
        raise UnsupportedError("the P4 program has only tables 0 and 1")
    copies: list[Copy] = []
    rewrite = Rewrite()
    branches: dict[int, bytes] = {}
    for action in rule.actions:
        match action:
            case SetSourceMac(mac):
                rewrite = rewrite._replace(source=mac)
            case SetDestination(address):
                rewrite = rewrite._replace(destination=address)
            case PushHeader(tree) if rule.goto is None:
                branches = header.forward(tree)
            case Output(port) if port == IN_PORT:
                copies += [Copy(each, Treatment("reflect", rewrite)) for each in ports]
            case Output(port) if branches.get(port):
                copies.append(Copy(port, Treatment("push", rewrite, header=branches[port])))
            case Output(port):
                port = CPU_PORT if port == CONTROLLER else port
                copies.append(Copy(port, Treatment("send", rewrite)))
            case DecodeBitmap() if len(action.ports) <= BITMAP_BITS:
                copies += _decoded(action, rewrite)
            case _:
                raise UnsupportedError(f"the P4 program cannot run {action} in this rule")
    if len(set(copies)) < len(copies):
        raise UnsupportedError("the P4 program cannot send the same copy twice on one port")
    return Effect(frozenset(copies), rewrite)


def _decoded(action: DecodeBitmap, rewrite: Rewrite) -> Iterator[Copy]:
    wiped = rewrite._replace(source=action.mac)
    for bit, port in enumerate(action.ports):
        if not port:
            continue
        if rewrite.source is None:
            yield Copy(port, Treatment("decode", wiped, mask=1 << bit))
        elif rewrite.source >> bit & 1:
            # The same rule wrote the bitmap, and egress would see only the packet's earlier one.
            yield Copy(port, Treatment("decode", wiped))
