"""Brings the records of an older state file up to the present schema, one version at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from closcast.errors import InputError

from .records import Saved


def _to_version_2(saved: Saved) -> Saved:
    """Version 1 saved trees for rules that are no longer made, so its groups are planned anew."""
    declared = saved.get("declared", {})
    jobs = {name for name, one in declared.items() if one["lease"] and name.startswith("job-")}

    def marked(group: dict[str, Any]) -> dict[str, Any]:
        return group | {"job": group["name"] in jobs}

    upgraded = {kind: records for kind, records in saved.items() if kind != "steps"}
    upgraded["declared"] = {n: one | {"group": marked(one["group"])} for n, one in declared.items()}
    upgraded["placed"] = {
        name: {"version": 2, "group": marked(one["group"])}
        for name, one in saved.get("placed", {}).items()
    }
    if base := saved.get("daemon", {}).get("base"):
        kept = {"version": 2, "host_order": base["host_order"], "link_local": base["shared_links"]}
        upgraded["daemon"] = saved["daemon"] | {"base": kept}
    return upgraded


_STEPS: list[Callable[[Saved], Saved]] = [_to_version_2]
SCHEMA_VERSION = 1 + len(_STEPS)


def check_version(version: int, name: str) -> None:
    if version > SCHEMA_VERSION:
        raise InputError(
            f"{name} has schema version {version}, from a newer closcast; "
            f"this one reads up to {SCHEMA_VERSION}: upgrade it"
        )


def migrated(saved: Saved, version: int) -> Saved:
    for step in _STEPS[max(version, 1) - 1 :]:
        saved = step(saved)
    return saved
