"""How a push ended. Every rank gets the same report."""

from __future__ import annotations

from dataclasses import dataclass, field

from closcast.errors import ClosCastError
from closcast.fabric.names import some


@dataclass(frozen=True)
class HostCopy:
    host: str
    """Empty for a rank that never said where it is."""
    rank: int | None
    """The rank that wrote it. None for a host on which none could be started."""
    written: int = 0
    """Files that were new or had changed."""
    lacked: int = 0
    """Bytes that the host did not have."""
    problem: str | None = None
    removed: int = 0
    """Files of earlier pushes that the source no longer has."""
    at_once: bool = True
    """False if the folder's files changed one by one, so that a reader could see a mix."""
    shared_with: list[str] = field(default_factory=list)
    """The other hosts whose DEST is this very copy."""


@dataclass(frozen=True)
class PushReport:
    files: int
    bytes: int
    sent: int
    """Bytes of data and digests that left rank 0, not counting repairs."""
    seconds: float
    copies: list[HostCopy]
    unread: list[str]
    """What rank 0 could not read, and why."""
    notes: list[str]
    multicast: bool = False
    """Whether they went by multicast."""

    @property
    def problems(self) -> list[str]:
        failed = [(copy.host, copy.problem) for copy in self.copies if copy.problem]
        return [*self.unread, *(f"{host}: {cause}" if host else cause for host, cause in failed)]


class PushError(ClosCastError):
    """Some copy is not whole. The other hosts have finished theirs, and `report` says which."""

    def __init__(self, report: PushReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"the push is incomplete: {some(self.report.problems, 8)}"
