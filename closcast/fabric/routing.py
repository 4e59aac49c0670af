"""The fixed unicast routes of the fabrics that have them. They take no notice of failed links."""

from collections.abc import Callable

from closcast.fabric.dragonfly import minimal
from closcast.fabric.gpus import between_gpus
from closcast.fabric.mesh import dimension_order
from closcast.fabric.model import Fabric

_ROUTINGS: dict[str, Callable[[Fabric, int, int], int]] = {
    "dragonfly": minimal,
    "gpus": between_gpus,
    "mesh": dimension_order,
}


def has_routing(fabric: Fabric) -> bool:
    """Whether its shape prescribes the routes. Other fabrics use any shortest path."""
    return fabric.shape is not None and fabric.shape.kind in _ROUTINGS


def next_switch(fabric: Fabric, here: int, there: int) -> int:
    """The neighbour of the switch `here` that leads to another switch, `there`."""
    assert fabric.shape
    return _ROUTINGS[fabric.shape.kind](fabric, here, there)


def switch_path(fabric: Fabric, here: int, there: int) -> list[int]:
    """Every switch from `here` to `there`, both included."""
    path = [here]
    while path[-1] != there:
        path.append(next_switch(fabric, path[-1], there))
    return path
