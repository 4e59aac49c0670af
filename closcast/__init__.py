"""Multicast that fits a datacenter fabric's switches, and collectives that use it.

Each name here is imported when it is first used, so a rank never loads the planner, and the
pytest plugin costs other test suites nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "closcast.agent": ("Communicator", "init"),
    "closcast.client": ("Client",),
    "closcast.collectives": ("CollectiveAlgorithm", "Schedule"),
    "closcast.copying": ("PushError", "PushReport", "push"),
    "closcast.errors": ("ClosCastError", "InputError", "RefusedError"),
    "closcast.fabric": ("Fabric", "Group", "load_fabric", "load_groups"),
    "closcast.rules": ("GroupEntry", "Options", "Rule", "RuleTable"),
    "closcast.rules.plan.offline": ("Plan", "plan"),
    "closcast.rules.route.request": ("Encoding", "Request"),
    "closcast.rules.model.route": ("Route",),
    "closcast.rules.walk": ("Walk", "walk"),
    "closcast.trees": ("TreeAlgorithm",),
    "closcast.weights": ("Publisher", "Subscriber"),
}

__all__ = [
    "Client",
    "ClosCastError",
    "CollectiveAlgorithm",
    "Communicator",
    "Encoding",
    "Fabric",
    "Group",
    "GroupEntry",
    "InputError",
    "Options",
    "Plan",
    "Publisher",
    "PushError",
    "PushReport",
    "RefusedError",
    "Request",
    "Route",
    "Rule",
    "RuleTable",
    "Schedule",
    "Subscriber",
    "TreeAlgorithm",
    "Walk",
    "init",
    "load_fabric",
    "load_groups",
    "plan",
    "push",
    "walk",
]

if TYPE_CHECKING:
    from closcast.agent import Communicator, init
    from closcast.client import Client
    from closcast.collectives import CollectiveAlgorithm, Schedule
    from closcast.copying import PushError, PushReport, push
    from closcast.errors import ClosCastError, InputError, RefusedError
    from closcast.fabric import Fabric, Group, load_fabric, load_groups
    from closcast.rules import GroupEntry, Options, Rule, RuleTable
    from closcast.rules.model.route import Route
    from closcast.rules.plan.offline import Plan, plan
    from closcast.rules.route.request import Encoding, Request
    from closcast.rules.walk import Walk, walk
    from closcast.trees import TreeAlgorithm
    from closcast.weights import Publisher, Subscriber
else:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'closcast' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
