"""Gives a fabric from a file the shape that the file claims, if it still has that shape.

People export a spec and edit it. Routes and schedules that trust a shape index by position, so
once the wiring differs, the fabric is an ordinary graph.
"""

from closcast.errors import InputError
from closcast.fabric.gpus import server_shape
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest
from closcast.fabric.specs import SPECS, build_spec


def with_shape(fabric: Fabric, spec: str) -> Fabric:
    kind, _, arguments = spec.partition(":")
    if kind == "gpus":
        fabric = _in_order(fabric, sorted(fabric.names, key=_server_order))
        return Fabric(fabric.switches, fabric.hosts, fabric.links, server_shape(fabric))
    if kind not in SPECS:
        raise InputError(f"unknown shape {kind!r}{suggest(kind, SPECS)}")
    model = build_spec(kind, arguments)
    shaped = _in_order(fabric, model.names) if fabric.index.keys() == model.index.keys() else fabric
    if len(shaped.hosts) != len(model.hosts) or _wiring(shaped) != _wiring(model):
        return fabric
    return Fabric(shaped.switches, shaped.hosts, shaped.links, model.shape)


def _in_order(fabric: Fabric, names: list[str]) -> Fabric:
    """Undo the work of a tool that sorted the file's keys."""
    if names == fabric.names:
        return fabric
    position = {name: number for number, name in enumerate(names)}
    switches = sorted(fabric.switches, key=lambda switch: position[switch.name])
    hosts = sorted(fabric.hosts, key=lambda host: position[host.name])
    return Fabric(switches, hosts, fabric.links)


def _server_order(name: str) -> tuple[bool, int, str]:
    return name == "pcie", len(name), name


def _wiring(fabric: Fabric) -> tuple[int, list[list[int]]]:
    return len(fabric.switches), sorted(map(sorted, fabric.ends))
