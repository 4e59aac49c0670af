"""The page as a file, in a headless browser."""

import pytest
from report.pages import MARKUP, enter, listed, pick, planned

from closcast.fabric import Fabric, Group, Host, Link, Switch
from closcast.report import page, write_report
from closcast.rules.walk import walk


@pytest.fixture
def show(browser, tmp_path):
    def show(planner, title="", picks=""):
        path = tmp_path / "report.html"
        write_report(path, planner, title)
        browser.open(path.as_uri() + picks)

    yield show
    assert browser.errors() == []
    assert [url for url in browser.requests() if not url.startswith(("file:", "data:"))] == []


def walked(planner, name):
    group = planner.groups[name]
    return walk(planner.fabric, planner.tables, group.senders[0], group.address)


def test_tables_failures_and_bytes(browser, show):
    groups = [Group("one", ("h3", "h4"), ("h1",), weight=3), Group("two", ("h3",), ("h2",))]
    planner = planned("leafspine:spines=2,leaves=2,hosts=2", groups, "leaf1-spine2", flow_budget=50)
    show(planner)
    assert browser.facts("#totals")["groups"] == "2"
    assert sorted(browser.texts(".switch > title")) == sorted(
        f"{name}\n{len(table.rules)} / 50 flows" for name, table in planner.tables.items()
    )
    assert browser.names(".link.down") == ["leaf1:4 – spine2:1 (failed)"]  # noqa: RUF001
    heights = browser.evaluate(
        "[...document.querySelectorAll('.switch')].map((s) => s.getBoundingClientRect().y)"
    )
    assert heights[0] == heights[1] > heights[2] == heights[3], "leaves stand below spines"

    browser.click(".switch", "leaf2")
    assert browser.texts("#ports :is(.row, .way > :last-child)") == [
        *("1 → h3:0", "6 kB", "0 B"),
        *("2 → h4:0", "4.5 kB", "0 B"),
        *("3 → spine1:2", "0 B", "6 kB"),
        *("4 → spine2:2", "0 B", "0 B"),
    ]


def test_a_picked_group_shows_the_walk_of_its_packet(browser, show):
    planner = planned("fattree:k=4", 60, encoding="merge", flow_budget=24)
    name = next(
        n for n, g in planner.groups.items() if len(walked(planner, n).received) > len(g.receivers)
    )
    group, result = planner.groups[name], walked(planner, name)
    show(planner)
    assert enter(browser, group.address) == {"group": name}
    facts = pick(browser, name)
    strays = sorted(set(result.received) - set(group.receivers))
    assert facts["encoding"] == planner.placement(name).encoding
    assert sorted(facts["strays"].split(", ")) == strays
    assert sorted(facts["receivers"].split(", ")) == sorted(group.receivers)
    assert browser.names(".switch.entry") == sorted(planner.placement(name).switches)
    assert facts["link crossings"] == str(result.crossings)
    assert browser.names(".host.sender") == list(group.senders)
    assert browser.names(".host.receiver") == sorted(set(group.receivers) - set(group.senders))
    assert browser.names(".host.stray") == strays
    assert len(browser.names(".link.tree")) == len(result.copies)
    assert len(strays) <= len(browser.names(".link.stray")) < len(result.copies)
    assert browser.evaluate("document.getElementById('results').offsetHeight > innerHeight / 3")
    browser.click(".host.stray circle")
    assert name in listed(browser, "stray") and name not in listed(browser, "delivered")
    assert "gets it: a stray" in browser.texts(".verdict")[0]

    browser.click("#group-detail .close")
    browser.until(lambda: not browser.names(".link.tree"))


def test_refused_groups_and_cut_off_receivers_are_told(browser, show):
    hosts = [f"h{n}" for n in range(1, 9)]
    groups = [Group(f"g{n}", (hosts[2 + n % 3], "h8"), ("h1",), private=True) for n in range(30)]
    spec = "leafspine:spines=1,leaves=4,hosts=2"
    planner = planned(spec, groups, "leaf4-spine1", encoding="exact", flow_budget=24)
    refused = min(planner.refused)
    show(planner, picks="#group=g0")
    assert browser.facts("#totals")["refused"] == str(len(planner.refused))
    assert browser.facts("#group-detail")["not reached"] == "h8"
    assert browser.names(".host.missed") == ["h8"]
    assert {"cut off from g0: h8", planner.refused[refused]} < {*browser.texts(".problem span")}
    browser.click("#refusers .row", "leaf1")
    by_leaf1 = [name for name in planner.refused if " leaf1" in planner.refused[name]]
    browser.until(lambda: len(browser.texts("#results .group")) == len(by_leaf1))
    facts = pick(browser, refused)
    assert facts["refused"] == planner.refused[refused]
    assert (facts["address"], facts["senders"]) == (planner.groups[refused].address, "h1")

    browser.click(".switch", "leaf1")
    assert sorted(listed(browser, "refused")) == sorted(by_leaf1)
    assert browser.facts("#node-detail")["flows"].endswith("/ 24, full")
    assert browser.texts(".refusing:has(.badge) > title")[0].startswith("leaf1")
    browser.click("#group-detail .name", "h8")
    assert listed(browser, "delivered") == []
    assert sorted(listed(browser, "refused")) == sorted(planner.refused)
    assert sorted(listed(browser, "missed")) == sorted(planner.groups.keys() - planner.refused)
    assert browser.texts(".verdict") == [f"h8 does not get it: {planner.refused[refused]}"]
    browser.click("#missed .group", "g0")
    cut_off = ["h8 does not get it: cut off: no live path leads there"]
    browser.until(lambda: browser.texts(".verdict") == cut_off)
    assert browser.in_view(".verdict, #group-detail h3"), "the host's pane does not push it away"


def test_a_groups_rate_and_partner_are_told(browser, show):
    a = Group("a", ("h3",), ("h1",), rate="9Gbit")
    b = Group("b", ("h4",), ("h2",), apart_from="a")
    show(planned("leafspine:spines=2,leaves=2,hosts=2,rate=10Gbit", [a, b], "spine1"))
    assert browser.texts("#busiest .row")[0].endswith(", 9 Gbit/s reserved of 10 Gbit/s")
    facts = pick(browser, "a")
    assert (facts["rate"], facts["apart from"]) == ("9 Gbit/s", "b")
    assert "shares spine2 with 'b'" in facts["not apart"]
    assert facts["not apart"] in browser.texts(".problem span")
    facts = pick(browser, "b")
    assert (facts.get("rate"), facts["apart from"]) == (None, "a")


def test_markup_in_names_stays_text(browser, show):
    fabric = Fabric(
        [Switch(f"{MARKUP} s", 1)],
        [Host(f"{MARKUP} {n}", f"10.0.0.{n}", f"02:00:00:00:00:0{n}") for n in (1, 2)],
        [Link(f"{MARKUP} {n}", 0, f"{MARKUP} s", n) for n in (1, 2)],
    )
    show(planned(fabric, [Group(MARKUP, (f"{MARKUP} 2",), (f"{MARKUP} 1",))]), title=MARKUP)
    assert enter(browser, MARKUP) == {"group": MARKUP}
    assert pick(browser, MARKUP)["senders"] == f"{MARKUP} 1"
    browser.click(".switch")
    assert browser.texts("#node-detail h3") == [f"{MARKUP} s"]
    assert browser.evaluate("document.title") == f"closcast {MARKUP}"
    assert browser.texts("img, b") == []


def test_a_large_fabric_is_folded_and_searched(browser, show, monkeypatch):
    monkeypatch.setattr(page, "GROUPS_IN_A_PART", 50)
    planner = planned("fattree:k=12", 230, "2%")
    show(planner)
    assert len(browser.texts(".cell")) == len(planner.fabric.switches)
    assert len(browser.texts(".switch")) == 12
    assert len(browser.texts("#results .group")) == 50
    assert browser.texts("#results .pager span") == ["1\N{EN DASH}50 of 230"]
    browser.click("#results .pager button", "Next")
    browser.until(lambda: browser.texts("#results .group")[0].startswith("g51"))

    enter(browser, "G217")
    pick(browser, "g217")
    result = walked(planner, "g217")
    assert browser.names(".cell.tree") == sorted({hop.switch for hop in result.hops})
    assert browser.names(".host.sender") == list(planner.groups["g217"].senders)

    browser.click("#group-detail .close")
    browser.click(".folded", "pod 5")
    assert "leaf25" in browser.names(".switch")
    browser.open(browser.evaluate("location.href"))
    assert "leaf25" in browser.names(".switch"), "the address holds the open pod"
    browser.search("h400")
    browser.until(lambda: browser.titles("#results .row") == ["h400"])
    browser.click("#results .node", "h400")
    assert browser.names(".host.picked") == ["h400"]


def test_past_the_limit_light_groups_are_only_listed(browser, show, monkeypatch):
    monkeypatch.setattr(page, "GROUPS_IN_A_PART", 1)
    monkeypatch.setattr(page, "MOST_DELIVERIES", 1)
    groups = [Group("light", ("h2",), ("h1",)), Group("heavy", ("h3",), weight=2)]
    show(planned("fattree:k=4", groups))
    assert pick(browser, "heavy")["tree drawn from"] == "h3"
    assert "link crossings" not in pick(browser, "light")
    assert "heavier groups" in browser.texts("#group-detail .note")[0]


@pytest.mark.parametrize("spec", ["mesh:rows=3,cols=4", "dragonfly:p=1,a=3,h=1"])
def test_fabrics_without_tiers(browser, show, spec):
    planner = planned(spec, 3)
    show(planner, picks="#group=g2")
    assert len(browser.texts(".switch")) == len(planner.fabric.switches)
    assert len(browser.names(".link.tree")) == len(walked(planner, "g2").copies)


LEAST_TEXT = """Math.min(...[...document.querySelectorAll('%s')].map((text) =>
    parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


def test_the_manuals_rail_fabric_is_legible(browser, show):
    show(planned("rail:spines=8,units=4,hosts=8,nics=8", 1), picks="#node=h32-nic7")
    assert browser.evaluate(LEAST_TEXT % "svg text:not(.count)") >= 8
    assert {f"leaf{n}" for n in range(1, 33)} < {*browser.texts("svg text")}
    assert browser.in_view(".cell, .switch .box, .host.picked circle")


def test_a_tree_and_a_switch_of_a_large_dragonfly_come_into_view(browser, show):
    group = Group("far", ("h60", "h61", "h75", "h110"), ("h50",))
    show(planner := planned("dragonfly:p=1,a=6,h=3", [group]))
    assert browser.in_view(".switch:nth-of-type(1) .box")
    pick(browser, "far")
    tree = ".scroll:not(.whole)"
    hops = sorted({hop.switch for hop in walked(planner, "far").hops})
    assert browser.names(f"{tree} .switch") == browser.names(".whole .switch.tree") == hops
    assert browser.names(f"{tree} .host.receiver") == sorted(group.receivers)
    assert browser.in_view(f".switch.tree .box, {tree} .host circle")
    assert browser.evaluate(LEAST_TEXT % f"{tree} text:not(.count)") >= 7.9
    browser.click("#group-detail .close")
    enter(browser, "s70")
    assert browser.in_view(".switch.picked .box")


BOXES = "[...document.querySelectorAll('.switch .box')]"
SMALL = "leafspine:spines=1,leaves=2,hosts=2"
THREE = [
    Group("leaf", ("h3",), ("h1",), address="239.9.9.9"),
    Group("leafy", ("h1", "h3"), ("h1", "h3", "h4"), weight=1 / 3, private=True),
    Group("other", ("h2",), ("h4",), weight=9),
]


def test_a_host_and_a_switch_list_their_groups(browser, show):
    show(planner := planned(SMALL, THREE, encoding="exact"), picks="#node=h1")
    assert (listed(browser, "delivered"), listed(browser, "sends")) == (
        ["leafy"],
        ["leaf", "leafy"],
    )
    browser.click(".switch", "leaf2")
    assert listed(browser, "entries") == ["leafy", "other", "leaf"]
    assert browser.texts("#entries small") == ["3 entries", "1 entry", "1 entry"]
    facts, empty = browser.facts("#node-detail"), planned(SMALL, [], encoding="exact")
    before, after = (len(each.tables["leaf2"].rules) for each in (empty, planner))
    assert int(facts["static"]) + int(facts["unicast"]) == before
    assert int(facts["of groups"]) == after - before and int(facts["unicast"]) > 0
    assert len(set(browser.evaluate(f"{BOXES}.map((box) => box.style.fill)"))) == 1, "no budget"


def test_enter_takes_what_was_typed_and_back_undoes_it(browser, show):
    show(planned(SMALL, THREE))
    for typed, name in ("leaf", "leaf"), ("afy", "leafy"):
        browser.search(typed)
        browser.press_enter()
        browser.until(lambda name=name: browser.texts("#group-detail h3") == [name])
    browser.until(lambda: browser.facts("#group-detail").get("weight") == "0.333")
    browser.evaluate("history.back()")
    browser.until(lambda: browser.texts("#group-detail h3") == ["leaf"])


def test_an_address_picks_its_group_and_the_zoom_buttons_stay(browser, show):
    show(planned(SMALL, THREE), picks="#group=239.9.9.9")
    assert browser.texts("#group-detail h3") == ["leaf"]
    place = "document.getElementById('zoom-in').getBoundingClientRect().toJSON()"
    before = browser.evaluate(place)
    for _ in range(4):
        browser.click("#zoom-in")
    assert browser.evaluate(place) == before


def test_no_link_of_a_dragonfly_runs_under_a_third_switch(browser, show):
    show(planned("dragonfly:p=1,a=4,h=1", 1))
    touched = browser.evaluate(f"""[...document.querySelectorAll('path.link')].map((link) => {{
        const points = [...Array(100).keys()].map((n) => link.getPointAtLength(
            link.getTotalLength() * n / 99).matrixTransform(link.getScreenCTM()));
        return {BOXES}.map((box) => box.getBoundingClientRect()).filter((b) => points.some(
            (p) => b.left < p.x && p.x < b.right && b.top < p.y && p.y < b.bottom)).length;
    }})""")
    assert max(touched) == 2
