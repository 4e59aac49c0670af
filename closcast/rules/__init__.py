"""From groups to rule tables that fit their budgets, and the walk that checks them.

Only the plain data types are gathered here, so that importing them stays cheap.
"""

from closcast.rules.model.table import (
    CONTROLLER,
    IN_PORT,
    IPV4,
    Action,
    DecodeBitmap,
    GroupEntry,
    Masked,
    Match,
    Output,
    PushHeader,
    Rule,
    RuleTable,
    SetDestination,
    SetSourceMac,
    ToGroup,
)
from closcast.rules.options import Options

__all__ = [
    "CONTROLLER",
    "IN_PORT",
    "IPV4",
    "Action",
    "DecodeBitmap",
    "GroupEntry",
    "Masked",
    "Match",
    "Options",
    "Output",
    "PushHeader",
    "Rule",
    "RuleTable",
    "SetDestination",
    "SetSourceMac",
    "ToGroup",
]
