"""How a push ended. Every rank gets the same report."""

from __future__ import annotations

from dataclasses import dataclass

from closcast.errors import ClosCastError
from closcast.fabric.names import some


@dataclass(frozen=True)
class HostCopy:
    host: str
    rank: int
    """The rank that wrote it."""
    written: int = 0
    """Files that were new or had changed."""
    lacked: int = 0
    """Bytes that the host did not have."""
    problem: str | None = None


@dataclass(frozen=True)
class PushReport:
    files: int
    bytes: int
    sent: int
    """Bytes that rank 0 multicast: the blocks that some other host lacked, and all the digests."""
    seconds: float
    copies: list[HostCopy]
    unread: list[str]
    """What rank 0 could not read, and why."""
    notes: list[str]

    @property
    def problems(self) -> list[str]:
        failed = [f"{copy.host}: {copy.problem}" for copy in self.copies if copy.problem]
        return [*self.unread, *failed]


class PushError(ClosCastError):
    """Some copy is not whole. The other hosts have finished theirs, and `report` says which."""

    def __init__(self, report: PushReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"the push is incomplete: {some(self.report.problems, 8)}"
