"""The documents of the daemon's HTTP API, shared by the daemon and its client.

They are plain JSON, typed as dictionaries: the daemon validates and describes them from these
definitions, and a rank reads them without importing anything heavy.
"""

from typing import Literal, NotRequired

# Before Python 3.12, pydantic can read only this module's TypedDict.
from typing_extensions import TypedDict

DEFAULT_ADDRESS = "127.0.0.1:8653"


class GroupSpec(TypedDict):
    """A group, as in a groups file."""

    name: str
    receivers: list[str]
    senders: NotRequired[list[str] | None]
    address: NotRequired[str | None]
    weight: NotRequired[float]
    private: NotRequired[bool]
    lease: NotRequired[float | None]


class GroupInfo(TypedDict):
    """A group as it is served. `receivers` includes those who joined by IGMP."""

    name: str
    address: str
    senders: list[str] | None
    receivers: list[str]
    weight: float
    private: bool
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


class LinkStatus(TypedDict):
    """A link that carries no traffic, and why."""

    link: str
    state: Literal["down", "damped", "miswired", "drained"]


class Health(TypedDict):
    """`ready` means that every switch is connected and holds the desired rules."""

    ready: bool
    switches: int
    connected: int


class Status(TypedDict):
    version: str
    ready: bool
    encoding: str
    switches: list[SwitchStatus]
    links: list[LinkStatus]
    drained: list[str]
    hosts: int
    groups: int
    encodings: dict[str, int]
    refused: dict[str, str]
    unreachable: dict[str, list[str]]
    problems: list[str]
    changes_sent: int


class HostPlace(TypedDict):
    """Where a host is plugged in. `rate` is that of its link, in bits a second."""

    name: str
    ip: str
    mac: str
    leaf: str | None
    pod: int
    rate: float | None


class Layout(TypedDict):
    """What a rank needs to know of the fabric. `rate` is that of its slowest link."""

    hosts: list[HostPlace]
    shape: str | None
    parameters: dict[str, int]
    rate: float | None
    encoding: str


class Labels(TypedDict):
    """Send one copy to each of `addresses`; receivers join `deliver_to`."""

    addresses: list[str]
    deliver_to: str


class PortCounters(TypedDict):
    """A switch port's counters. `peer` is the switch or host at the other end of its link."""

    switch: str
    port: int
    peer: str
    rx_packets: int
    tx_packets: int
    rx_bytes: int
    tx_bytes: int


class Hop(TypedDict):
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
    hops: list[Hop]
    hosts: list[Verdict]


class Difference(TypedDict):
    """What one switch lacks, and what it holds of closcast's that it should not."""

    switch: str
    missing: list[str]
    extra: list[str]
