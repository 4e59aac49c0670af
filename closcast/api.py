"""The documents of the daemon's HTTP API, shared by the daemon and its client.

They are plain JSON, typed as dictionaries: the daemon validates and describes them from these
definitions, and a rank reads them without importing anything heavy.
"""

from typing import Any, Literal, NotRequired
from urllib.parse import urlsplit

# Before Python 3.12, pydantic can read only this module's TypedDict.
from typing_extensions import TypedDict

from closcast.errors import InputError

DEFAULT_ADDRESS = "127.0.0.1:8653"


def parse_address(text: str) -> str | tuple[str, int]:
    """The path of a Unix socket, or a host and a port."""
    if text.startswith("unix:"):
        return text.removeprefix("unix:")
    if ("/" in text and "://" not in text) or text.endswith(".sock"):
        return text
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme == "http" and url.hostname and url.port is not None:
            return url.hostname, url.port
    except ValueError:
        pass
    raise InputError(f"{text!r} is no address: write HOST:PORT, or unix:PATH for a Unix socket")


class GroupSpec(TypedDict):
    """A group, as in a groups file. With a `lease`, it lasts that many seconds unless renewed."""

    name: str
    receivers: list[str]
    senders: NotRequired[list[str] | None]
    address: NotRequired[str | None]
    weight: NotRequired[float]
    private: NotRequired[bool]
    source_specific: NotRequired[bool]
    exact: NotRequired[bool]
    job: NotRequired[bool]
    source_address: NotRequired[str | None]
    rate: NotRequired[float | str | None]
    apart_from: NotRequired[str | None]
    lease: NotRequired[float | None]


class GroupInfo(TypedDict):
    """A group as it is served. `receivers` includes those who joined by IGMP or MLD.

    `weight` and `rate` are as declared. `measured` is the bits a second of the last poll, or None
    before a whole one. If it is `shared`, it is that of all the groups that share these rules.
    """

    name: str
    address: str
    senders: list[str] | None
    receivers: list[str]
    weight: float
    rate: float | None
    measured: float | None
    shared: bool
    apart_from: str | None
    private: bool
    source_specific: bool
    exact: bool
    job: bool
    source_address: str | None
    origin: Literal["api", "file", "igmp"]
    lease: float | None
    encoding: str | None
    cost: float
    entries: int
    unreachable: list[str]
    refused: str | None


class Added(TypedDict):
    """The address of each group that was installed, and the reason for each that was not."""

    addresses: dict[str, str]
    refused: dict[str, str]


class SwitchStatus(TypedDict):
    name: str
    dpid: int
    state: Literal["absent", "syncing", "ready"]
    flows: int
    flow_budget: int | None
    group_entries: int
    group_budget: int | None
    lacks: list[str]


class LinkStatus(TypedDict):
    """A link that carries no traffic, and why. A lossy one does if there is no other way."""

    link: str
    state: Literal["down", "silent", "lossy", "damped", "miswired", "drained"]


class Direction(TypedDict):
    """One direction of a link, in bits a second. `rate` is the link's own, if it has one."""

    link: str
    sender: str
    receiver: str
    rate: float | None
    reserved: float
    measured: float | None


class Learned(TypedDict):
    """An address behind a host's port that the fabric does not give it. It may have no IP yet."""

    host: str
    mac: str
    ip: str | None


class Role(TypedDict):
    """Of the daemons that share a state, one is active. Each new one has a higher `generation`."""

    active: bool
    generation: int


class Health(TypedDict):
    """`ready`: every switch is connected, and holds the desired rules.

    `settled`: no change is on its way to a switch, and no search for better routes is due.
    """

    ready: bool
    settled: bool
    switches: int
    connected: int


class Status(TypedDict):
    version: str
    ready: bool
    settled: bool
    encoding: str
    switches: list[SwitchStatus]
    links: list[LinkStatus]
    drained: list[str]
    hosts: int
    learned: list[Learned]
    arp_needs_daemon: bool
    groups: int
    encodings: dict[str, int]
    refused: dict[str, str]
    unreachable: dict[str, list[str]]
    problems: list[str]
    changes_sent: int
    age: float
    """0, unless the daemon is too busy to say more than how things stood so many seconds ago."""


class Location(TypedDict):
    """The host that has each address, and, if all are known, a `collectives.Layout` of them.

    `rates` are those of the hosts' links. A switch may add `headroom` bytes to a packet.
    """

    hosts: list[str | None]
    rates: list[float | None]
    headroom: int
    layout: dict[str, Any] | None
    reducers: list[str]
    """The hosts of the layout's reducers."""
    encoding: str


class ReducerState(TypedDict):
    host: str
    running: bool


class Assignment(TypedDict):
    """A job, as its rank 0 described it, and all the reducers that were given it."""

    hosts: list[str]
    job: dict[str, Any]


class LabelAddresses(TypedDict):
    """Send one copy to each of `addresses`; receivers join `deliver_to`."""

    addresses: list[str]
    deliver_to: str


class Notice(TypedDict):
    """Where the publisher of some weights listens, and the `secret` that it asks of subscribers."""

    name: str
    address: str
    secret: str


class PortCounters(TypedDict):
    """A switch port's counters. `peer` is the switch or host at the other end of its link."""

    switch: str
    port: int
    peer: str
    rx_packets: int
    tx_packets: int
    rx_bytes: int
    tx_bytes: int


class TraceHop(TypedDict):
    """A copy's way through one switch, with the rules as `ovs-ofctl` writes them."""

    switch: str
    in_port: int
    rules: list[str]
    to: list[str]


class Verdict(TypedDict):
    host: str
    copies: int
    why: str


class Trace(TypedDict):
    group: str
    address: str
    sender: str
    source: str
    hops: list[TraceHop]
    hosts: list[Verdict]
    note: str | None


class Difference(TypedDict):
    """What one switch lacks, and what it holds of closcast's that it should not."""

    switch: str
    missing: list[str]
    extra: list[str]
