"""The documents behind the page."""

from collections import defaultdict
from random import Random

import pytest
from report.pages import planned

from closcast.fabric import Group, load_fabric
from closcast.report.listing import HostListing
from closcast.report.views import GroupViewer, overview
from closcast.rules.walk import Walker


@pytest.mark.parametrize("encoding", ["auto", "exact", "bitmap", "prefix", "merge"])
@pytest.mark.parametrize(("spec", "budget"), [("fattree:k=6", 90), ("mesh:rows=3,cols=3", 60)])
@pytest.mark.parametrize("down", ["", "20%"])
def test_a_route_stands_in_for_its_walk_only_where_they_agree(encoding, spec, budget, down):
    planner = planned(spec, 150, down, encoding=encoding, flow_budget=budget)
    viewer, groups = GroupViewer(planner), planner.groups.values()
    assert all(viewer.view(group, "route") == viewer.view(group) for group in groups)
    if encoding == "exact":
        assert any(viewer._plain_tree(g, g.senders[0]) for g in groups)


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "exact", "flow_budget": 30},
        {"encoding": "merge", "flow_budget": 26},
        {"encoding": "prefix", "over_cover": True},
    ],
    ids=lambda options: options["encoding"],
)
@pytest.mark.parametrize("down", ["", "leaf1-spine1,leaf3-h9"])
def test_a_hosts_lists_are_what_every_senders_packet_does(options, down):
    fabric, random = load_fabric("leafspine:spines=1,leaves=4,hosts=4"), Random(1)
    hosts = [host.name for host in fabric.hosts]

    def some(most):
        return tuple(random.sample(hosts, random.randint(1, most)))

    groups = [Group(f"g{n}", some(9), some(3) if n % 8 else None) for n in range(45)]
    planner = planned(fabric, groups, down, **options)
    live = [host for host in hosts if planner.fabric.adjacent[fabric.index[host]]]
    walker, viewer = Walker(planner.fabric, planner.tables, frozen=True), GroupViewer(planner)
    expected = defaultdict(set)
    for name, group in planner.groups.items():
        senders = [host for host in group.senders or hosts if host in live]
        reached = {sender: walker.walk(sender, group.address).delivered for sender in senders}
        view, _ = viewer.view(group)
        for host in hosts:
            got = [host in reached[sender] for sender in senders if sender != host]
            if host not in group.receivers:
                fate = "stray" if any(got) else None
            elif group.senders == (host,):
                fate = None
            elif name in planner.refused:
                fate = "refused"
            else:
                fate = "missed" if not any(got) else "delivered" if all(got) else "partly"
            expected[host, fate].add(name)
            for kind, key in ("stray", "strays"), ("missed", "missed"), ("partly", "partly"):
                assert (fabric.index[host] in view.get(key, ())) == (fate == kind), (name, host)
    for host in hosts:
        listing = HostListing(host)
        for part in list(planner.groups)[:20], list(planner.groups)[20:]:
            listing.sift(planner, part)
        for fate, page in listing.pages(planner).items():
            if fate != "sends":
                assert {item["row"][0] for item in page["items"]} == expected[host, fate]
    seen = {fate for (_, fate), names in expected.items() if names}
    assert seen >= {"refused" if options["encoding"] == "exact" else "stray", "delivered"}
    assert seen >= {"missed", "partly"} or not down


def test_a_switch_is_full_just_when_it_would_refuse_one_more_entry():
    groups = [Group(f"g{n}", ("h2",), ("h1",), private=True) for n in range(40)]
    spec, options = "leafspine:spines=1,leaves=2,hosts=2", {"flow_budget": 30}
    fit = len(groups) - len(planned(spec, groups, **options).refused)
    full = [overview(planned(spec, groups[:count], **options))["full"] for count in (fit - 1, fit)]
    assert full == [[], [0]]
