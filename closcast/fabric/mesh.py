"""A two-dimensional mesh, numbered row by row, and its dimension-order routing."""

from closcast.fabric.builder import Builder, check_size
from closcast.fabric.model import Fabric, Shape


def mesh(builder: Builder, rows: int = 4, cols: int = 4, hosts: int = 1) -> Fabric:
    """A host can drive all four of its switch's links, so its own has four times their rate."""
    check_size(rows * cols * (hosts + 2))
    switches = builder.switches("s", rows * cols)
    builder.hosts(switches, hosts, pod_size=cols, speedup=4)
    for node, switch in enumerate(switches):
        if (node + 1) % cols:
            builder.cable(switch, switches[node + 1])
        if node + cols < len(switches):
            builder.cable(switch, switches[node + cols])
    return builder.fabric(Shape("mesh", {"rows": rows, "cols": cols, "hosts": hosts}))


def dimension_order(fabric: Fabric, here: int, there: int) -> int:
    """Along the row to the right column, then along that column."""
    assert fabric.shape
    cols = fabric.shape.parameters["cols"]
    if here % cols != there % cols:
        return here + (1 if here % cols < there % cols else -1)
    return here + (cols if here < there else -cols)
