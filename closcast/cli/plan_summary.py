"""What `closcast plan` says of one plan: a JSON document, and the same as text."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Any

from closcast.fabric.names import some
from closcast.fabric.units import format_rough_rate

if TYPE_CHECKING:
    from closcast.rules.check.audit import Audit
    from closcast.rules.plan.offline import Plan

_PAIRS_SHOWN = 5


def summarise(result: Plan, audit: Audit) -> dict[str, Any]:
    encodings = Counter(map(result.planner.encoding, result.groups))
    return {
        "groups": len(result.groups) + len(result.refused),
        "refused": len(result.refused),
        "refusals": dict(result.refused),
        "encodings": dict(encodings.most_common()),
        "flow_budget": result.options.flow_budget,
        "max_flows": result.max_flows,
        "max_group_entries": result.max_group_entries,
        "tiers": _tiers(result),
        **bandwidth(result),
        "cut_off_hosts": cut_off_hosts(result),
        "sharing_pairs": [{"groups": pair, "share": at} for pair, at in result.sharing.items()],
        **asdict(audit),
        "seconds": result.seconds,
    }


def bandwidth(result: Plan) -> dict[str, Any]:
    """The keys that a summary has in common with a sweep's row. A link's sender comes first."""
    link, most = result.fullest, result.most_reserved
    return {
        "fullest_link": link and f"{link.sender}-{link.receiver}",
        "fullest_traffic": round(link.traffic, 3) if link else 0,
        "fullest_bound": round(link.bound, 3) if link else 0,
        "fullest_rate": link and link.rate,
        "reserved_link": most and f"{most.sender}-{most.receiver}",
        "reserved": most.reserved if most else 0,
        "reserved_rate": most and most.rate,
        "cut_off": len(cut_off_hosts(result)),
        "sharing": len(result.sharing),
    }


def cut_off_hosts(result: Plan) -> list[str]:
    return sorted(set[str]().union(*result.cut_off.values()), key=result.fabric.index.__getitem__)


def share_of(traffic: float, rate: float | None) -> str:
    """Such as `90%`. Nothing for a share as small as weights give when they are only relative."""
    return f"{round(100 * traffic / rate, 1):g}%" if rate and traffic >= rate / 1000 else ""


def _tiers(result: Plan) -> list[dict[str, Any]]:
    members = defaultdict(list)
    for switch, tier in zip(result.fabric.switches, result.fabric.tiers, strict=False):
        members[tier].append(result.tables[switch.name])
    return [
        {
            "tier": tier,
            "switches": len(tables),
            "mean_flows": sum(len(table.rules) for table in tables) / len(tables),
            "max_flows": max(len(table.rules) for table in tables),
            "max_group_entries": max(len(table.groups) for table in tables),
        }
        for tier, tables in sorted(members.items())
    ]


def describe(result: Plan, summary: dict[str, Any], seed: int, *, is_least: bool) -> str:
    kinds = [*summary["encodings"].items(), ("refused", summary["refused"])]
    counts = ["missed", "duplicates", "strays", *(["unreachable"] * bool(summary["unreachable"]))]
    walked = f"a sample with seed {seed}" if summary["sampled"] else "one from each sender"
    budget = summary["flow_budget"]
    least = f"{budget:,}" if budget else "none would do: the switches' own limits are too tight"
    lines = [
        *[f"least budget   {least}"] * is_least,
        f"groups         {summary['groups']:,}: " + ", ".join(f"{n:,} {k}" for k, n in kinds),
        f"traffic ratio  {summary['traffic_ratio']:.3f} (unicast: {summary['unicast_ratio']:.3f})",
        *_bandwidth_lines(result),
        f"packets        {summary['packets']:,} walked, {walked}",
        "delivery       " + ", ".join(f"{summary[count]:,} {count}" for count in counts),
        *_harm_lines(result),
        f"planned in     {summary['seconds']:.2f} s",
        "",
        "tier  switches  mean flows  most flows  most group entries",
    ]
    lines += [
        "{tier:>4}  {switches:>8,}  {mean_flows:>10,.0f}  {max_flows:>10,}  "
        "{max_group_entries:>18,}".format(**tier)
        for tier in summary["tiers"]
    ]
    return "\n".join(lines)


def _bandwidth_lines(result: Plan) -> Iterator[str]:
    if link := result.fullest:
        bound = f" (lower bound: {format_rough_rate(link.bound)})" if link.bound else ""
        load = _load(link.traffic, link.rate)
        yield f"fullest link   {link.sender} to {link.receiver}: {load}{bound}"
    if most := result.most_reserved:
        yield f"most reserved  {most.sender} to {most.receiver}: {_load(most.reserved, most.rate)}"


def _load(traffic: float, rate: float | None) -> str:
    share = share_of(traffic, rate)
    return format_rough_rate(traffic) + (share and f", {share} of {format_rough_rate(rate or 0)}")


def _harm_lines(result: Plan) -> Iterator[str]:
    if hosts := cut_off_hosts(result):
        yield f"cut off        no live path leads from a sender to {some(hosts)}"
        yield f"               groups affected: {some(list(result.cut_off))}"
    for (one, other), places in islice(result.sharing.items(), _PAIRS_SHOWN):
        yield f"not apart      {one} and {other} share {some(places)}"
    if (more := len(result.sharing) - _PAIRS_SHOWN) > 0:
        yield f"               and {more:,} more (--json lists them all)"
