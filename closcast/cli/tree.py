"""`closcast tree`: one multicast tree, as text, JSON or a picture."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.options import (
    TIME,
    algorithm_option,
    damaged_fabric,
    down_options,
    json_option,
    print_json,
)
from closcast.errors import InputError
from closcast.fabric import Fabric, parse_hosts

if TYPE_CHECKING:
    from closcast.trees import Tree


@click.command()
@click.argument("source_fabric", metavar="FABRIC")
@click.option("--source", required=True, metavar="HOST", help="The host that sends.")
@click.option("--receivers", required=True, metavar="HOSTS", help="Such as h2,h5-h8.")
@algorithm_option
@click.option("--time-limit", type=TIME, default="30s", show_default=True, help="For optimal.")
@down_options
@click.option(
    "--svg",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw the tree on the fabric, in this file.",
)
@json_option
def tree(
    source_fabric: str,
    source: str,
    receivers: str,
    algorithm: str,
    time_limit: float,
    down: str,
    seed: int,
    svg: Path | None,
    as_json: bool,
) -> None:
    """Compute the multicast tree from one host to others. Its cost includes the hosts' links.

    \b
    Example:
      closcast tree fattree:k=4 --source h1 --receivers h2,h5-h8 --down 10% --svg tree.svg
    """
    from closcast.trees import find_algorithm, tree_cost
    from closcast.trees.integer import solve

    fabric = damaged_fabric(source_fabric, down, seed)
    root, *more = _hosts(fabric, "--source", source)
    if more:
        raise InputError(f"--source: {source!r} is several hosts, and a tree has one source")
    terminals = [host for host in _hosts(fabric, "--receivers", receivers) if host != root]

    proof: dict[str, Any] = {}
    if algorithm == "optimal":
        solution = solve(fabric, root, terminals, time_limit=time_limit)
        found = solution.tree
        proof = {"bound": solution.bound, "optimal": solution.bound == tree_cost(fabric, found)}
    else:
        found = find_algorithm(algorithm)(fabric, root, terminals, None)
    document = {"algorithm": algorithm, "cost": tree_cost(fabric, found), **proof}

    if svg:
        from closcast.report import write_svg

        write_svg(svg, fabric, root, terminals, found)
    if as_json:
        print_json(document | _links(fabric, found))
    else:
        click.echo("\n".join([*_outline(fabric, root, found), "", _summary(document, found)]))


def _hosts(fabric: Fabric, flag: str, text: str) -> list[int]:
    try:
        names = parse_hosts(fabric, text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
    if not names:
        raise InputError(f"{flag}: name at least one host")
    return [fabric.index[name] for name in names]


def _links(fabric: Fabric, tree: Tree) -> dict[str, Any]:
    names = fabric.names
    return {
        "edges": [[names[fabric.peer(node, link)], names[node]] for node, link in tree.items()],
        "links": [fabric.link_name(link) for link in tree.values()],
        "down": [fabric.link_name(link) for link in sorted(fabric.down)],
    }


def _outline(fabric: Fabric, root: int, tree: Tree) -> Iterator[str]:
    """A line for each switch, under its parent, with the hosts that it delivers to."""
    switches, hosts = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for node, link in sorted(tree.items()):
        (switches if fabric.is_switch(node) else hosts)[fabric.peer(node, link)].append(node)
    stack = [(root, "", "")]
    while stack:
        node, own, inherited = stack.pop()
        served = " ".join(fabric.names[host] for host in hosts[node])
        yield own + fabric.names[node] + (f" -> {served}" if served else "")
        for child in reversed(switches[node]):
            branch, below = ("`- ", "   ") if child == switches[node][-1] else ("|- ", "|  ")
            stack.append((child, inherited + branch, inherited + below))


def _summary(document: dict[str, Any], tree: Tree) -> str:
    text = f"cost {document['cost']:.12g} over {len(tree)} links"
    if document.get("optimal"):
        return f"{text}, proved optimal"
    if "bound" in document:
        return f"{text}, not proved optimal: no tree costs less than {document['bound']:.12g}"
    return text
