"""The daemon's API from Python.

It uses only the standard library's HTTP client, because dozens of ranks import it at once. Each
call opens its own connection, so one client may be shared by threads.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable
from http import HTTPStatus
from http.client import HTTPException
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote, urlencode

from closcast import api
from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.failover import ApiCall, Daemons

if TYPE_CHECKING:
    from closcast.rules.model.table import RuleTable

__all__ = ["Client"]


class NoEntryError(ClosCastError):
    """The daemon answers, but not to this caller. Trying again will not help."""


_ERRORS: dict[int, type[ClosCastError]] = {
    HTTPStatus.BAD_REQUEST: InputError,
    HTTPStatus.UNAUTHORIZED: NoEntryError,
    HTTPStatus.FORBIDDEN: NoEntryError,
    HTTPStatus.NOT_FOUND: InputError,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: InputError,
    HTTPStatus.CONFLICT: RefusedError,
}


class Client:
    """Speaks to `closcast serve`. A change returns once the switches have confirmed it.

    `address` and `token` default to `CLOSCAST_API` and `CLOSCAST_TOKEN`. A bad request raises
    `InputError`, one that cannot be met `RefusedError`, and any other failure `ClosCastError`.
    Given several addresses, with commas between them, it speaks to the daemon that is active.
    """

    def __init__(
        self, address: str | None = None, token: str | None = None, timeout: float = 600
    ) -> None:
        self.address = address or os.environ.get("CLOSCAST_API") or api.DEFAULT_ADDRESS
        self._daemons = Daemons(self.address)
        self._token = token or os.environ.get("CLOSCAST_TOKEN")
        self._timeout = timeout

    def health(self) -> api.Health:
        return cast(api.Health, self._get("health"))

    def role(self) -> api.Role:
        return cast(api.Role, self._get("role"))

    def wait_ready(self, timeout: float = 30) -> None:
        """Wait until the daemon answers, and is both ready and settled."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                health = self.health()
                if health["ready"] and health["settled"]:
                    return
                cause = f"{health['connected']} of {health['switches']} switches are connected"
            except ClosCastError as error:
                cause = str(error)
            if time.monotonic() > deadline:
                raise ClosCastError(f"the daemon is not ready after {timeout:g} s: {cause}")
            time.sleep(0.02)

    def status(self) -> api.Status:
        return cast(api.Status, self._get("status"))

    def links(self) -> list[api.Direction]:
        """What is reserved and what was measured, in each direction of each link."""
        return cast(list[api.Direction], self._get("links"))

    def add_group(
        self,
        name: str,
        receivers: Iterable[str],
        *,
        senders: Iterable[str] | None = None,
        address: str | None = None,
        weight: float = 1,
        private: bool = False,
        source_specific: bool = False,
        exact: bool = False,
        job: bool = False,
        source_address: str | None = None,
        rate: float | str | None = None,
        apart_from: str | None = None,
        lease: float | None = None,
    ) -> api.GroupInfo:
        """Add a group, or replace the one of this name. `rate` is in bit/s, or such as `9Gbit`."""
        # A daemon that has yet to be upgraded refuses these keys, even empty.
        bandwidth = {"rate": rate, "apart_from": apart_from}
        group = self._post(
            "groups",
            name=name,
            receivers=_names(receivers),
            senders=None if senders is None else _names(senders),
            address=address,
            weight=weight,
            private=private,
            source_address=source_address,
            source_specific=source_specific,
            exact=exact,
            job=job,
            lease=lease,
            **{key: value for key, value in bandwidth.items() if value is not None},
        )
        return cast(api.GroupInfo, group)

    def add_groups(self, groups: Iterable[api.GroupSpec]) -> api.Added:
        """Add or replace many. Those that do not fit are named in the result, not raised."""
        return cast(api.Added, self._post("bulk/add", groups=list(groups)))

    def remove_group(self, group: str) -> None:
        # By its address, a call that is made again could remove the next group there.
        name = self.group(group)["name"] if "," in self.address else group
        self._request("DELETE", f"groups/{quote(name, safe='')}", undoes=True)

    def remove_groups(self, groups: Iterable[str]) -> None:
        """Remove those of these groups that exist."""
        self._post("bulk/remove", groups=_names(groups))

    def group(self, group: str) -> api.GroupInfo:
        """Here and below, `group` is a name or an address."""
        return cast(api.GroupInfo, self._get(f"groups/{quote(group, safe='')}"))

    def groups(self) -> list[api.GroupInfo]:
        return cast(list[api.GroupInfo], self._get("groups"))

    def join(self, group: str, *hosts: str) -> api.GroupInfo:
        return cast(api.GroupInfo, self._post("join", group=group, hosts=hosts))

    def leave(self, group: str, *hosts: str) -> api.GroupInfo:
        return cast(api.GroupInfo, self._post("leave", group=group, hosts=hosts))

    def renew(self, groups: Iterable[str]) -> list[str]:
        """Give these groups' leases a new term. Returns the names of those that are gone."""
        return cast(list[str], self._post("renew", groups=_names(groups)))

    def wait_member(
        self, group: str, host: str, *, present: bool = True, timeout: float = 10
    ) -> None:
        """Wait until the switches deliver the group to the host, or no longer do."""
        self._get("member", group=group, host=host, present=present, timeout=timeout)

    def trace(self, group: str, sender: str, source: str | None = None) -> api.Trace:
        """`source` is an address behind the sender's port, in place of its own."""
        return cast(api.Trace, self._get("trace", group=group, sender=sender, source=source or ""))

    def drain(self, target: str) -> None:
        """Move all traffic off a switch (`spine1`) or a link (`leaf1-spine1`), without loss."""
        self._post("drain", target=target)

    def undrain(self, target: str) -> None:
        self._request("POST", "undrain", {"target": target}, undoes=True)

    def fabric(self) -> dict[str, Any]:
        """The fabric, given or discovered, as the document of a fabric file."""
        return cast(dict[str, Any], self._get("fabric"))

    def locate(self, ips: Iterable[str]) -> api.Location:
        return cast(api.Location, self._post("locate", ips=_names(ips)))

    def labels(self, sender: str, receivers: Iterable[str]) -> api.LabelAddresses:
        """Under the `prefix` encoding, the addresses that reach these hosts with no new rule."""
        return cast(
            api.LabelAddresses, self._post("labels", sender=sender, receivers=_names(receivers))
        )

    def rendezvous(
        self,
        job: str,
        rank: int,
        size: int,
        value: Any,
        *,
        timeout: float = 60,
        partial: bool = False,
    ) -> list[Any]:
        """Wait until all `size` ranks of a job have called. Returns their values, by rank.

        With `partial`, this call's time-out ends the meeting for all, with None for the absent.
        """
        body = {"job": job, "rank": rank, "size": size, "value": value, "timeout": timeout}
        body |= {"partial": True} if partial else {}
        return cast(list[Any], self._request("POST", "rendezvous", body, patience=timeout))

    def claim_name(self, notice: api.Notice, replaces: str | None = None) -> api.Notice:
        """Returns the notice that stands: another's, unless `replaces` is that one's secret."""
        return cast(api.Notice, self._post("publishers/claim", notice=notice, replaces=replaces))

    def find_publisher(
        self, name: str, *, other_than: str | None = None, timeout: float = 0
    ) -> api.Notice | None:
        """A name's notice, after waiting for one whose secret is not `other_than`."""
        body = {"name": name, "other_than": other_than, "timeout": timeout}
        found = self._request("POST", "publishers/find", body, patience=timeout)
        return cast(api.Notice | None, found)

    def withdraw_notice(self, notice: api.Notice) -> None:
        self._post("publishers/withdraw", **notice)

    def reducers(self) -> list[api.ReducerState]:
        """The fabric's reducers, and whether each is running."""
        return cast(list[api.ReducerState], self._get("reducers"))

    def hire_reducers(self, hosts: Iterable[str], job: dict[str, Any]) -> list[str]:
        """Give a job to those of these reducers that are running. Returns their names."""
        return cast(list[str], self._post("reducers/hire", hosts=_names(hosts), job=job))

    def wait_for_jobs(self, host: str, timeout: float) -> list[api.Assignment]:
        body = {"host": host, "timeout": timeout}
        found = self._request("POST", "reducers/wait", body, patience=timeout)
        return cast(list[api.Assignment], found)

    def counters(self) -> list[api.PortCounters]:
        """The counters of every linked port, read from the switches now."""
        return cast(list[api.PortCounters], self._get("counters"))

    def total_link_bytes(self) -> int:
        """The bytes that all links have carried so far, in both directions."""
        ports = self.counters()
        switches = {port["switch"] for port in ports}
        from_hosts = sum(port["rx_bytes"] for port in ports if port["peer"] not in switches)
        return from_hosts + sum(port["tx_bytes"] for port in ports)

    def tables(self) -> dict[str, RuleTable]:
        """The desired rule table of each switch."""
        from closcast.rules.model.document import table_from_document

        return {name: table_from_document(table) for name, table in self._get("tables").items()}

    def differences(self) -> list[api.Difference]:
        """Read every connected switch now, and return those that differ from what is desired."""
        return cast(list[api.Difference], self._get("differences"))

    def _get(self, route: str, **query: Any) -> Any:
        target = f"{route}?{urlencode(query)}" if query else route
        return self._request("GET", target, patience=query.get("timeout", 0))

    def _post(self, route: str, **body: Any) -> Any:
        return self._request("POST", route, body)

    def _request(
        self, method: str, route: str, body: Any = None, patience: float = 0, undoes: bool = False
    ) -> Any:
        """A call that `undoes` something has succeeded if its second try finds that gone."""
        headers = {"Content-Type": "application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        data = None if body is None else json.dumps(body).encode()
        try:
            call = ApiCall(method, f"/v1/{route}", data, headers, self._timeout + patience)
            status, reply, _, is_repeated = self._daemons.ask(call)
            document = json.loads(reply)
        except (OSError, HTTPException, ValueError) as error:
            raise ClosCastError(
                f"no answer from a daemon at {self.address}: {error}. Start `closcast serve`, "
                "or give its address with --api or CLOSCAST_API"
            ) from None
        if undoes and is_repeated and status == HTTPStatus.BAD_REQUEST:
            return None
        if is_repeated and status == HTTPStatus.SERVICE_UNAVAILABLE and method != "GET":
            raise ClosCastError(f"the change may or may not have been made: {document['detail']}")
        if status != HTTPStatus.OK:
            raise _ERRORS.get(status, ClosCastError)(document["detail"])
        return document


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
