"""The given fabric, with the hosts that have moved to ports for which it has no link."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from closcast.fabric import Fabric

from .network import Port

log = logging.getLogger("closcast")


class Moves:
    """A move holds until the file gives that host another link, or that port to something else."""

    KEY = "moved"

    def __init__(self, given: Fabric, saved: dict[str, Any]) -> None:
        self._given, self.changed = given, False
        self._nodes = {switch.dpid: node for node, switch in enumerate(given.switches)}
        self._moves: dict[str, Port] = {}
        for host, (link_name, dpid, port) in saved.items():
            same = host in given.host_names and given.link_name(self._link(host)) == link_name
            if same and dpid in self._nodes and port not in given.ports[self._nodes[dpid]]:
                self._moves[host] = dpid, port

    def record(self) -> dict[str, Any]:
        return {h: [self._given.link_name(self._link(h)), *to] for h, to in self._moves.items()}

    def fabric(self) -> Fabric:
        given, links = self._given, list(self._given.links)
        for host, (dpid, port) in self._moves.items():
            link, switch = self._link(host), given.names[self._nodes[dpid]]
            own = given.port(given.index[host], link)
            links[link] = replace(links[link], a=host, a_port=own, b=switch, b_port=port)
        return Fabric(given.switches, given.hosts, links) if self._moves else given

    def move(self, host: str, to: Port) -> None:
        """The port that another host has left stays that host's."""
        link = self._given.ports[self._nodes[to[0]]].get(to[1])
        if link is None and to not in self._moves.values():
            self._moves[host], self.changed = to, True
            log.warning("%s", self._problem(host))
        elif link == self._link(host) and host in self._moves:
            del self._moves[host]
            self.changed = True
            log.info("%s is back at its own port", host)

    def problems(self) -> Iterator[str]:
        return map(self._problem, self._moves)

    def _problem(self, host: str) -> str:
        (dpid, port), was = self._moves[host], self._given.link_name(self._link(host))
        switch = self._given.names[self._nodes[dpid]]
        return f"{host} has moved to {switch}:{port}, but the fabric file has {was}"

    def _link(self, host: str) -> int:
        return min(self._given.ports[self._given.index[host]].items())[1]
