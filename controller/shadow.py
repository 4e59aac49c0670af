"""The state, read into the shape that the core works on, and kept so as its records change.

Reading the groups and writing out their rules is nearly all the work of a restart. A standby does
it ahead of time, so a core that is made from its shadow is ready at once.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from closcast.fabric import Fabric
from closcast.rules.model.update import Update
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner
from closcast.rules.plan.replica import Replica

from .groups.declarations import Declarations
from .groups.membership import label_range
from .settings import DaemonSettings
from .state.records import Records, Saved, Unsaved
from .topology.discovery import Discovery
from .topology.limits import Limits
from .topology.moves import Moves

_WHOLE_PLAN = "setting", "base", "work"


class OutdatedError(LookupError):
    """What was read so far means something else now. Only a new shadow will do."""


class Survey(NamedTuple):
    wiring: Discovery | Moves
    limits: Limits
    fabric: Fabric
    """The wiring within the limits, which is what the planner sees."""


class Shadow:
    """With no `fabric`, it is one that is discovered."""

    def __init__(self, fabric: Fabric | None, options: Options, settings: DaemonSettings) -> None:
        # To be found, hosts must be heard.
        self._options = options if fabric else replace(options, relay_arp=True)
        self._fabric, self._settings = fabric, settings
        self.records = Records()
        self.declared = Declarations(self.records, label_range(options))
        self._replica: Replica | None = None
        self._survey: tuple[object, Survey] | None = None

    @property
    def has_plan(self) -> bool:
        return self._replica is not None

    def follow(self, records: Unsaved) -> None:
        """Take in some records. The singles must come before the routes that depend on them."""
        kinds: Saved = {}
        for (kind, key), value in records.items():
            kinds.setdefault(kind, {})[key] = value
        self.take(kinds)

    def take(self, kinds: Saved) -> Shadow:
        """As `follow`, by kind."""
        self.declared.follow(kinds.get("declared", {}))
        for kind in kinds.keys() - {"declared", "placed"}:
            self.records.follow(kind, kinds[kind])
        whole = {key: self.records.single(key) for key in _WHOLE_PLAN}
        if self._replica and not self._replica.follow_whole(whole):
            raise OutdatedError("the plan is for another fabric now")
        if whole["base"] and not self._replica:
            self._replica = Replica(self.survey(self._fabric).fabric, self._options, whole)
        if self._replica:
            self._replica.follow(kinds.get("placed", {}), self.declared.group)
        elif kinds.get("placed"):
            raise OutdatedError("it has routes, but no plan that they belong to")
        return self

    def survey(self, fabric: Fabric | None) -> Survey:
        """The fabric as the last daemon found it, if the file says this."""
        found = self.records.single(Moves.KEY if fabric else Discovery.KEY, {})
        saved = self.records.single("limits", {})
        if self._survey is None or self._survey[0] != (id(fabric), found, saved):
            wiring = Moves(fabric, found) if fabric else Discovery(found)
            limits = Limits(self._settings.group_id_count, self._options, saved)
            survey = Survey(wiring, limits, limits.apply(wiring.fabric()))
            self._fabric, self._survey = fabric, ((id(fabric), found, saved), survey)
        return self._survey[1]

    def planner(self, fabric: Fabric) -> tuple[Planner, Update]:
        """The planner as the last daemon left it, and what has to change since then."""
        replica, self._replica = self._replica, None
        if replica is None:
            return Planner(fabric, self._options), Update()
        return Planner.restore(fabric, replica)
