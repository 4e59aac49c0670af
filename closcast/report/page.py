"""The page: one HTML file with its style and script inside, which loads nothing else.

The daemon serves it empty, and it asks for its data. A report carries the data inside, in parts
that are compressed one by one, so that a browser unpacks only those of the groups that are picked.
Users' text is never in the markup, and the page's policy lets no other script run.
"""

from __future__ import annotations

import gzip
import json
import os
from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from itertools import islice
from string import Template
from typing import TYPE_CHECKING

from closcast.outputs.files import check_output, write_output
from closcast.report.fates import Fates
from closcast.report.files import asset
from closcast.report.listing import order, row
from closcast.report.views import Detail, Document, GroupViewer, overview, problem_rows

if TYPE_CHECKING:
    from closcast.rules.plan.planner import Planner

_MARK = '<meta name="generator" content="closcast">'
_SCRIPTS = (
    "dom",
    "model",
    "source",
    "draw",
    "fold",
    "pictures",
    "lists",
    "summaries",
    "search",
    "details",
    "polling",
    "main",
)
GROUPS_IN_A_PART = 500
ALWAYS_WALKED = 2000
"""The heaviest groups. Of the others, a route that is a plain tree stands in for its walk."""
MOST_DELIVERIES = 10_000_000
"""Past so many receivers in all, the remaining groups, which are the lightest, are only listed."""
_MOST_PROBLEMS = 1000
"""Of each kind, as in the daemon's status."""


def live_page() -> str:
    """Asks for `overview`, `search`, `node` and `group` under `report/`, beside its address."""
    return _page([], connect="'self'")


def write_report(
    path: str | os.PathLike[str],
    planner: Planner,
    title: str = "",
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Walks one packet of each group, and writes the page. `progress` gets (done, total)."""
    groups = sorted(planner.groups.values(), key=lambda group: order(planner, group))
    viewer, traffic = GroupViewer(planner), [0.0] * (2 * len(planner.fabric.links))
    parts, deliveries, walked = [], 0, 0
    for first in range(0, len(groups), GROUPS_IN_A_PART):
        views, walks = [], deliveries < MOST_DELIVERIES
        detail: Detail = "members" if not walks else "walk" if first < ALWAYS_WALKED else "route"
        for group in groups[first : first + GROUPS_IN_A_PART]:
            view, arc_bytes = viewer.view(group, detail)
            views.append(view)
            deliveries += len(group.receivers)
            weight = group.rate / 1000 if group.rate else group.weight
            for arc, count in arc_bytes.items():
                traffic[arc] += weight * count
        parts.append(_packed(views))
        walked += len(views) * walks
        if progress:
            progress(first + len(views), len(groups))
    which = "each group" if walked == len(groups) else f"each of the {walked:,} heaviest groups"
    factor = "rate in kbit/s, or else its weight" if planner.reserved else "weight"
    fates = Fates(planner)
    document = (
        overview(planner)
        | _problems(planner)
        | {
            "title": title,
            "load": [round(count) for count in traffic],
            "loadMeaning": f"For one 1,500-byte frame of {which}, times its {factor}.",
            "unwalked": len(groups) - walked,
            "rows": [row(planner, fates, group) for group in groups],
            "groupsInAPart": GROUPS_IN_A_PART,
        }
    )
    write_output(path, _page([_packed(document), *parts], connect="'none'").encode(), _MARK)


def check_report(path: str | os.PathLike[str]) -> None:
    check_output(path, _MARK)


def _problems(planner: Planner) -> Document:
    cut_off = {name: hosts for name in planner.groups if (hosts := planner.unreachable(name))}
    cramped = [f"{name} has no room for some unicast routes" for name in planner.cramped]
    rows = problem_rows(
        [*islice(planner.together.values(), _MOST_PROBLEMS), *cramped],
        dict(islice((planner.refused | planner.partial).items(), _MOST_PROBLEMS)),
        dict(islice(cut_off.items(), _MOST_PROBLEMS)),
    )
    return {"problems": rows, "cutOff": len(cut_off)}


def _packed(document: object) -> str:
    text = json.dumps(document, separators=(",", ":"))
    return b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def _page(parts: list[str], connect: str) -> str:
    style = asset("picture.css", "page.css")
    script = asset(*(f"{name}.js" for name in _SCRIPTS))
    return Template(asset("page.html")).substitute(
        policy=f"default-src 'none'; img-src data:; connect-src {connect}; "
        f"style-src {_hashed(style)}; script-src {_hashed(script)}",
        style=style,
        script=script,
        parts="\n".join(f'<script type="application/gzip">{part}</script>' for part in parts),
    )


def _hashed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
