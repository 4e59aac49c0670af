"""What a program's thread hands to the engine's: a call to run, or a message to match."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from closcast.agent.execution import Combine, Confirm, Work
from closcast.agent.program import Conduit, Program
from closcast.agent.streams import Reader, Writer
from closcast.collectives import EVERYONE, RAIL

if TYPE_CHECKING:
    from closcast.agent.engine import Engine
    from closcast.agent.watch import Watched


def stream_number(context: int, group: int) -> int:
    """Of the context's unicast streams if `group` is 0. Those of a multicast group are odd."""
    return context + {0: 0, EVERYONE: 1, RAIL: 3}[group]


@dataclass(slots=True)
class Binding:
    """A program and the streams that it runs on, which the engine fills in at its first run."""

    program: Program
    context: int
    """A multiple of four, which `stream_number` makes the numbers of its streams from."""
    ranks: Sequence[int]
    """The job's rank for each of the program's."""
    description: str
    confirm: Confirm = None
    combine: Combine | None = None
    roots: Sequence[tuple[int, int, int]] = ()
    """Each group to which only one rank multicasts much, with the job's rank and the bytes."""
    streams: tuple[dict[Conduit, Reader], dict[Conduit, Writer]] | None = None
    fills: Literal["in", "out"] | None = None
    """The one way in which it fills the host's link. A call of each kind may run at once."""
    begin: Callable[[Engine, Submission, Watched], Work] | None = None
    """What runs in place of the program."""

    def awaited(self, work: Work) -> set[int]:
        """The members of the job that its work is waiting for."""
        senders, readers = work.awaited()
        return readers.union(self.ranks[peer] for peer in senders)


@dataclass(slots=True)
class Submission:
    binding: Binding
    buffers: tuple[memoryview, memoryview]
    timeout: float
    finish: Callable[[], None] | None = None
    future: Future[None] = field(default_factory=Future)


@dataclass(slots=True, eq=False)
class Letter:
    """One side of a message: a send or a receive."""

    sending: bool
    peer: int | None
    """None receives from any rank."""
    tag: int
    data: memoryview
    contents: str
    """Such as `10 float64`. The two sides must agree on it."""
    timeout: float
    bind: Callable[[int], Binding]
    """How to move the data to or from a peer, if it is too large for an envelope."""
    finish: Callable[[], None] | None = None
    future: Future[int] = field(default_factory=Future)
    """Gives the peer."""

    @property
    def description(self) -> str:
        return describe_message(self.sending, self.contents, self.peer, self.tag)


def describe_message(sending: bool, contents: str, peer: int | None, tag: int) -> str:
    whom = "any rank" if peer is None else peer
    call = f"send({contents}, to" if sending else f"receive({contents}, from"
    return f"{call} {whom}, tag={tag})"
