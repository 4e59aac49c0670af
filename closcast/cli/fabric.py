"""`closcast fabric`: checks a fabric, and sums it up or prints its explicit file form."""

import json
from collections import Counter
from typing import Any

import click

from closcast.cli.options import json_option
from closcast.fabric import Fabric, fabric_document, load_fabric
from closcast.fabric.names import some
from closcast.fabric.units import format_rate


@click.command()
@click.argument("source", metavar="FABRIC")
@json_option
def fabric(source: str, as_json: bool) -> None:
    """Check a fabric, and sum it up or print it as a fabric file.

    FABRIC is a fabric file, a containerlab or GraphML file, the output of
    `nvidia-smi topo -m`, a Mininet Topo as file.py:Class,arg=value, or a spec.
    Every spec also takes rate= and delay=.

    \b
      leafspine:spines=2,leaves=4,hosts=4
      fattree:k=4
      dragonfly:p=4,a=8,h=4
      mesh:rows=8,cols=8

    \b
    Example:
      closcast fabric fattree:k=4,rate=20Mbit
      closcast fabric leafspine:spines=2,leaves=4,hosts=4 --json > fabric.json
    """
    loaded = load_fabric(source)
    if as_json:
        click.echo(_an_entry_a_line(fabric_document(loaded)).encode())
        return
    for label, value in _summary(loaded).items():
        click.echo(f"{label:9} {value}")


def _summary(fabric: Fabric) -> dict[str, str]:
    tiers = Counter(fabric.tiers[: len(fabric.switches)])
    by_tier = ", ".join(f"{count:,} in tier {tier}" for tier, count in sorted(tiers.items()))
    rates = sorted({link.rate for link in fabric.links if link.rate})
    span = " to ".join(map(format_rate, sorted({*rates[:1], *rates[-1:]})))
    summary = {
        "shape": str(fabric.shape or "none"),
        "switches": f"{len(fabric.switches):,} ({by_tier})",
        "pods": f"{len(set(fabric.pods) - {None}):,}",
        "hosts": f"{len(fabric.hosts):,} in {some(list(map(str, fabric.subnets)))}",
        "links": f"{len(fabric.links):,}" + (f" at {span}" if span else ""),
    }
    if fabric.routers:
        summary["routers"] = some(fabric.routers)
    if fabric.has_ipv6:
        summary["ipv6"] = f"{sum(bool(host.ipv6) for host in fabric.hosts):,} of the hosts"
    if fabric.islands:
        summary["warning"] = "not connected: some switches have no path to the others"
    return summary


def _an_entry_a_line(document: dict[str, Any]) -> str:
    """JSON that is fit to be edited by hand."""

    def dump(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    def section(value: Any) -> str:
        if isinstance(value, dict):
            entries = [f"\n    {dump(name)}: {dump(entry)}" for name, entry in value.items()]
            return "{" + ",".join(entries) + "\n  }"
        if isinstance(value, list):
            return "[" + ",".join(f"\n    {dump(entry)}" for entry in value) + "\n  ]"
        return dump(value)

    return "{" + ",".join(f"\n  {dump(k)}: {section(v)}" for k, v in document.items()) + "\n}"
