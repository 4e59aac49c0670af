"""A two-dimensional mesh, numbered row by row, and its dimension-order routing."""

from closcast.fabric.model import Fabric, Shape
from closcast.fabric.wiring import Wiring, check_size


def mesh(wiring: Wiring, rows: int = 4, cols: int = 4, hosts: int = 1) -> Fabric:
    """A host can drive all four of its switch's links, so its own has four times their rate."""
    check_size(rows * cols * (hosts + 2))
    switches = wiring.switches("s", rows * cols)
    wiring.hosts(switches, hosts, pod_size=cols, speedup=4)
    for node, switch in enumerate(switches):
        if (node + 1) % cols:
            wiring.cable(switch, switches[node + 1])
        if node + cols < len(switches):
            wiring.cable(switch, switches[node + cols])
    return wiring.fabric(Shape("mesh", {"rows": rows, "cols": cols, "hosts": hosts}))


def dimension_order(fabric: Fabric, here: int, there: int) -> int:
    """Along the row to the right column, then along that column."""
    assert fabric.shape
    cols = fabric.shape.parameters["cols"]
    if here % cols != there % cols:
        return here + (1 if here % cols < there % cols else -1)
    return here + (cols if here < there else -cols)
