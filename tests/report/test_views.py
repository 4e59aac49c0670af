"""The documents behind the page."""

import pytest
from report.pages import planned

from closcast.report.views import GroupViewer


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix", "merge"])
@pytest.mark.parametrize(("spec", "budget"), [("fattree:k=6", 90), ("mesh:rows=3,cols=3", 60)])
@pytest.mark.parametrize("down", ["", "20%"])
def test_a_route_stands_in_for_its_walk_only_where_they_agree(encoding, spec, budget, down):
    planner = planned(spec, 150, down, encoding=encoding, flow_budget=budget)
    viewer, groups = GroupViewer(planner), planner.groups.values()
    assert all(viewer.view(group, "route") == viewer.view(group) for group in groups)
    if encoding == "exact":
        assert any(viewer._plain_tree(g, g.senders[0]) for g in groups)
