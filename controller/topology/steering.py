"""Keeps the planner's fabric equal to the real one: its wiring, its limits and its live links."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress

from closcast.errors import ClosCastError, InputError, RefusedError
from closcast.fabric import Fabric, Switch
from closcast.fabric.names import some
from closcast.rules.plan.documents import with_down
from closcast.rules.plan.planner import Planner
from closcast.trees import components

from ..groups.catalog import Catalog
from ..state.records import Records
from .limits import Limits
from .network import LiveLinks

log = logging.getLogger("closcast")

_LEFT_OUT_IN_TURN = 8


class Steering:
    def __init__(
        self,
        planner: Planner,
        catalog: Catalog,
        network: LiveLinks,
        limits: Limits,
        records: Records,
    ) -> None:
        self._planner, self._catalog, self._network = planner, catalog, network
        self._limits, self._records = limits, records
        self._applied: tuple[set[int], set[int]] | None = None
        self.failed = frozenset[int]()
        """The links that carry nothing, drains aside. Those that a bond has passed over are too."""
        self._logged: set[int] = set()
        self.faults: dict[str, str] = {}
        """For each switch that takes too little to be planned for, the reason."""
        network.drained = set(records.single("drained", ()))
        network.bonds.restore(records.single("bonds", {}))
        network.miswired = {(d, p): fault for d, p, fault in records.single("miswired", ())}
        network.silent = {(dpid, port) for dpid, port in records.single("silent", ())}
        lossy = {(dpid, port): share for dpid, port, share in records.single("lossy", ())}
        network.lossy = {port: share for port, share in lossy.items() if port in network.far}

    def rewire(self, wiring: Fabric) -> None:
        """Plan for other switches, hosts or links. If that raises an error, nothing has changed."""
        self._reconfigure(self._limits.apply(wiring))
        self._network.rewire(wiring)
        self._applied, self._logged = None, set()
        self._catalog.rewired()

    def fit_limits(self) -> None:
        """Plan within what the switches are now known to take."""
        wanted = self._limits.apply(self._network.fabric)
        self.faults.clear()
        try:
            self._reconfigure(wanted)
        except ClosCastError:
            # One switch that is too small must not keep the others' limits from applying.
            for node, switch in enumerate(wanted.switches):
                self._try_limits(node, switch)
        self._records.put_single("limits", self._limits.record())

    def follow_links(self) -> None:
        network = self._network
        network.changed = False
        miswired = [[*port, fault] for port, fault in network.miswired.items()]
        self._records.put_single("miswired", miswired)
        self._records.put_single("silent", sorted(map(list, network.silent)))
        self._records.put_single("lossy", sorted([*p, share] for p, share in network.lossy.items()))
        self._records.put_single("bonds", network.bonds.record())
        outages = set(network.outages())
        self._log("down", outages - self._logged)
        self._log("up again", self._logged - outages)
        failed, self._logged = outages | network.bonds.passed_over(outages), outages
        self.failed = frozenset(failed)
        drained = self._drained_links(network.drained)
        # Failures must be planned around even if that means using links that are to be spared.
        for spared in drained | network.avoided_links(), drained, set[int]():
            with suppress(RefusedError):
                self._spare(failed, spared)
                return

    def drain(self, target: str) -> None:
        network, outages = self._network, set(self._network.outages())
        new = network.resolve(target)
        names, spared = network.drained | new, self._drained_links(network.drained - new)
        spared |= network.drained_links(new)
        network.bonds.refuse_drain(spared, outages)
        self._spare(outages | network.bonds.passed_over(outages), spared)
        self._network.drained, self._network.changed = names, True
        self._records.put_single("drained", sorted(names))
        log.info("%s is drained", target)

    def undrain(self, target: str) -> None:
        drained = self._network.drained
        names = {target} if target in drained else self._network.resolve(target)
        if not names & drained:
            listed = ", ".join(sorted(drained)) or "nothing"
            raise InputError(f"{target} is not drained; drained: {listed}")
        self._network.drained = drained - names
        self._records.put_single("drained", sorted(self._network.drained))
        self.follow_links()
        log.info("%s is no longer drained", target)

    def problems(self) -> Iterator[str]:
        yield from self.faults.values()
        yield from self._network.bonds.problems(self._planner.fabric)
        for name, hosts in self._reclaimed(self._network.drained).items():
            yield f"{name} is drained, but stays in use: the bond of {some(hosts)} has moved there"

    def _drained_links(self, names: set[str]) -> set[int]:
        return self._network.drained_links(names - self._reclaimed(names).keys())

    def _reclaimed(self, names: set[str]) -> dict[str, list[str]]:
        """The drained switches and links that bonds have moved to, which would cut them off."""
        network = self._network
        outages = network.outages() if names else {}
        users = {n: network.bonds.users(network.drained_links([n]), outages) for n in sorted(names)}
        return {name: hosts for name, hosts in users.items() if hosts}

    def _spare(self, failed: set[int], wanted: set[int]) -> None:
        """Leave the `wanted` links, or raise RefusedError. Leave the lossy ones as far as can be.

        Each plan that is accepted goes to the switches. So the first must not bring traffic back
        to a lossy link that a later one would leave again.
        """
        lossy = [link for link in self._network.lossy_links() if link not in failed | wanted]
        every, down = set(lossy), self._planner.fabric.down
        all_but_one = [every - {link} for link in lossy[::-1][:_LEFT_OUT_IN_TURN]]
        starts = dict.fromkeys(map(frozenset, (every, *all_but_one, every & down)))
        left = next((one for one in starts if one and self._can_leave(one, failed, wanted)), None)
        if left is None:
            self._set_down(failed, wanted)
            left = frozenset()
        for link in [link for link in lossy if link not in left]:
            if left | {link} not in starts and self._can_leave(left | {link}, failed, wanted):
                left |= {link}

    def _can_leave(self, lossy: frozenset[int], failed: set[int], wanted: set[int]) -> bool:
        """If so, it is done. The planner refuses no link that it has left already, so we look."""
        if self._parts(failed | wanted | lossy) > self._parts(failed | wanted):
            return False
        try:
            self._set_down(failed, wanted | lossy)
        except RefusedError:
            return False
        return True

    def _parts(self, down: set[int]) -> int:
        """Into how many the leaves would fall."""
        fabric = self._network.fabric
        part = components(fabric.with_down(down))
        return len({part[node] for node in self._network.nodes.values() if fabric.tiers[node] == 1})

    def _set_down(self, failed: set[int], spared: set[int]) -> None:
        if self._applied == (failed, spared):
            return
        update = self._planner.set_down(failed, spared - failed)
        self._applied = failed, spared
        self._catalog.commit(update)

    def _reconfigure(self, fabric: Fabric) -> None:
        current = self._planner.fabric
        same_wiring = (fabric.hosts, fabric.links) == (current.hosts, current.links)
        if not (same_wiring and fabric.switches == current.switches):
            down = {current.link_name(link) for link in current.down}
            update = self._planner.reconfigure(with_down(fabric, down), self._planner.options)
            self._catalog.commit(update)

    def _try_limits(self, node: int, switch: Switch) -> None:
        wiring, switches = self._network.fabric, list(self._planner.fabric.switches)
        switches[node] = switch
        try:
            self._reconfigure(Fabric(switches, wiring.hosts, wiring.links, wiring.shape))
        except ClosCastError as error:
            # Saved, such a limit would keep the daemon from starting.
            self._limits.forget(switch.dpid)
            self.faults[switch.name] = f"{switch.name} takes too little: {error}"
            log.error("%s", self.faults[switch.name])

    def _log(self, state: str, links: Iterable[int]) -> None:
        if names := sorted(map(self._network.fabric.link_name, links)):
            log.warning("links %s: %s", state, some(names))
