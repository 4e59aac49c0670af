"""The page of a running daemon, in a headless browser."""

import signal
from ipaddress import ip_address

import pytest
from report.pages import MARKUP, enter, listed, pick, planned
from report.served import poll
from simulated_switches import World

from closcast.controller.http import bulletin
from closcast.controller.http.trace import trace
from closcast.fabric import Group
from closcast.mininet_topos import Lab
from closcast.report import write_report

SPEC = "leafspine:spines=2,leaves=3,hosts=2,rate=10Mbit"
SILENT = ["the daemon does not answer"]
JOIN = 4
FOCUSED = "document.activeElement.firstChild.title"


def unused(browser):
    return browser.texts("#failures .row > :last-child")


def test_rates_of_groups_and_links_are_the_present_ones(browser, site):
    world = World(SPEC, poll=1).connect()
    feed, bulk = world.add("feed", "h3", "h1", rate=2e6), world.add("bulk", "h5", "h6")
    world.add("quiet", "h3", "h2")
    site.show(browser, world, "node=h1&group=feed")
    assert browser.texts("#results .tag") == ["not measured"] * 3

    with site.changing(browser):
        world.carry({("h1", feed): 4e6, ("h6", bulk): 10e6}, 2.5)
    browser.until(lambda: browser.texts("#results .tag") == ["10 Mbit/s", "4 Mbit/s", "idle"])
    facts = browser.facts("#group-detail")
    assert (facts["measured"], facts["rate"]) == ("4 Mbit/s", "2 Mbit/s, exceeded")
    assert browser.texts("#ports .way > :last-child") == [
        "4 Mbit/s of 10 Mbit/s, 2 Mbit/s reserved",
        "0 bit/s of 10 Mbit/s",
    ]
    assert browser.texts("#busiest .row")[0].endswith("10 Mbit/s of 10 Mbit/s, full")
    assert len(browser.names(".link.full")) == 2
    assert browser.texts(".problem span") == world.status["problems"] != []

    with site.changing(browser):
        world.carry({}, 2.5)
    browser.until(lambda: browser.texts("#results .tag") == ["idle"] * 3)
    assert browser.texts("#busiest .row, .link.full, .problem") == []
    assert browser.errors() == []


def test_all_that_status_lists_is_there_with_traces_reasons(browser, site):
    world = World(SPEC, flow_budget=30, encoding="exact").connect()
    closed = world.add("closed", "h4", "h1", private=True)
    world.add("far", "h5", "h1")
    shared = world.add("shared", "h2", "h1")
    for n in range(30):
        world.ask(f"f{n}", "h3", "h4", private=True)
    for address in closed, shared, "232.1.1.1", *(f"239.9.0.{n}" for n in range(8)):
        world.report("h3", JOIN, address)
    world.set_link("leaf3", "h5", up=False)
    world.run(1)
    status, planner = world.status, world.core.planner
    assert status["refused"] and status["unreachable"] == {"far": ["h5"]}

    site.show(browser, world, "node=h3")
    shown = browser.texts(".problem span")
    assert {*status["problems"], *status["refused"].values(), "cut off from far: h5"} == {*shown}
    joined = [name for name, group in planner.groups.items() if "h3" in group.receivers]
    gets = [n for n in joined if "h3" in world.receivers("h4", planner.groups[n].address)]
    assert sorted(listed(browser, "delivered")) == sorted(gets) != []
    assert sorted(listed(browser, "refused")) == sorted({*joined} - {*gets}) != []
    joins = dict(text.split(": ", 1) for text in browser.texts(".join"))
    assert joins[closed] == "its IGMP join is refused: the group is closed"
    assert joins["232.1.1.1"].endswith("a join must name its sources")
    assert joins[shared].startswith("its IGMP join waits for room")

    for name, host in ("closed", "h3"), ("shared", "h3"), ("closed", "h4"), ("far", "h5"):
        browser.evaluate(f"location.hash = 'group={name}&node={host}'")
        [said] = trace(world.core, name, "h1", hosts=[host])["hosts"]
        text = f"{host} {'gets' if said['copies'] else 'does not get'} it from h1: {said['why']}"
        browser.until(lambda text=text: browser.texts(".verdict") == [text])
    assert (listed(browser, "delivered"), listed(browser, "missed")) == ([], ["far"])
    browser.click(".problem:last-child button")
    browser.until(lambda: {"refused", "a change waits"} & browser.facts("#group-detail").keys())


def test_each_unused_link_says_why_and_a_switch_is_blamed_for_its_own_silence(browser, site):
    world = World("leafspine:spines=3,leaves=2,hosts=1", poll=1)
    site.show(browser, world)
    assert set(unused(browser)) == {"unknown"}
    assert len(browser.names(".switch.offline")) == 5

    with site.changing(browser):
        world.connect("leaf1", "leaf2", "spine1", "spine2").run(11)
        feed = world.add("feed", "h2", "h1")
        world.core.drain("leaf1-spine2")
        world.carry({("h1", feed): 1e6}, 2.5)
        world.set_link("leaf1", "spine2", up=False)
        world.run()
    browser.until(lambda: unused(browser) == ["failed, drained", "unknown", "unknown"])
    totals = browser.facts("#totals")
    assert (totals["failed links"], totals["drained links"]) == ("1", "1")
    assert browser.texts(".problem span") == ["spine3 is not connected"]
    assert browser.texts("#results .tag") == ["1 Mbit/s"]

    with site.changing(browser):
        world.switches["leaf1"].hung = True
        world.carry({}, 5)
    browser.until(lambda: "leaf1 does not answer" in browser.texts(".problem span"))
    assert browser.texts("#status, #results .tag") == ["live", "not measured"]

    with site.changing(browser):
        network = world.core.network
        ports = [(network.fabric.switches[1].dpid, port) for port in (2, 3)]
        network.silent.add(ports[0])
        network.lossy[ports[1]] = 0.1
    browser.until(lambda: {"silent", "lossy, in use"} < {*unused(browser)})

    with site.changing(browser):
        world.switches["leaf1"].hung = False
        world.disconnect("leaf2")
        world.carry({}, 11, step=0.5)
    browser.evaluate("location.hash = 'group=feed&node=h2'")
    verdict = "h2 does not get it from h1: cut off: leaf2 is not connected"
    browser.until(lambda: poll(browser) or browser.texts(".verdict") == [verdict])


def test_an_old_picture_is_never_called_live(browser, site):
    """The page's clocks are put forward, and its timers only noted."""
    site.show(browser, World(SPEC).connect())
    browser.evaluate("""((page) => {
        const [date, since] = [page.Date.now, page.performance.now.bind(page.performance)];
        Object.assign(page, { ahead: 0, pauses: [] });
        page.setTimeout = (_, ms) => void page.pauses.push(ms);
        page.Date.now = () => date() + page.ahead;
        page.performance.now = () => since() + page.ahead;
    })(window)""")

    def is_stalled():
        poll(browser)
        browser.evaluate("window.ahead += 30000")
        return browser.texts("#status") == SILENT

    for stalls in 1, 2:
        with site.lock:
            browser.until(is_stalled)
        browser.until(lambda stalls=stalls: browser.evaluate("pauses.length") >= stalls)
        browser.until(lambda: browser.texts("#status") != SILENT)
    browser.until(lambda: poll(browser) or browser.texts("#status, #age") == ["live", ""])
    assert max(browser.evaluate("pauses")) < 30_000, "stalls are no reason to ask less often"
    browser.until(
        lambda: (
            browser.evaluate("window.ahead += 37000") and browser.texts("#status") == ["delayed"]
        )
    )
    assert int(browser.texts("#age")[0].split()[3]) >= 37


def test_a_daemon_that_cannot_answer_says_why(browser, site, monkeypatch):
    site.world, site.standby = World(SPEC).connect(), f"this daemon is a standby: {MARKUP}"
    browser.open(site.url, ready="#status.bad")
    assert "#token=" in browser.texts("#reason")[0]
    browser.open(f"{site.url}#token=se%2Bcret%3D&node=h1", ready="#status.bad")
    assert browser.evaluate("location.hash") == "#node=h1"
    assert browser.texts("#reason") == [f"{site.standby}."] and browser.in_view("#reason")
    assert browser.texts("img, b") == []
    site.standby = None
    browser.until(lambda: browser.texts("#status, #reason") == ["live", ""])
    assert browser.in_view(".switch .box")

    monkeypatch.setattr(bulletin, "_PATIENCE", 0.1)
    site.is_free.clear()
    browser.until(
        lambda: poll(browser) or browser.texts("#status") == ["the daemon is busy planning"]
    )
    site.is_free.set()
    assert len(browser.names(".switch")) == 5, "the last picture stays"


def test_focus_and_selection_stay_with_their_items(browser, site):
    world = World(SPEC).connect()
    world.add(MARKUP, "h5", "h1", weight=2)
    world.add("two", "h2")
    site.show(browser, world)
    assert pick(browser, MARKUP)["receivers"] == "h5"
    browser.evaluate("getSelection().selectAllChildren(document.querySelectorAll('.name')[1])")
    for weight, first in (3, "two"), (1, MARKUP):
        with site.changing(browser):
            world.add("two", "h2", weight=weight)
            world.add(MARKUP, "h3 h5", "h1", weight=2, rate=1e6)
        browser.until(lambda first=first: browser.titles("#results .group")[0] == first)
        assert browser.names(".host.receiver") == ["h3", "h5"]
        assert browser.evaluate(f"[`${{getSelection()}}`, {FOCUSED}]") == ["h5", MARKUP]
    assert browser.texts("img, b:not(.reserved)") == []

    site.is_free.clear()
    browser.click("#results .group", "two")
    assert browser.texts("#group-detail h3, #group-detail .note") == ["two", "No answer yet."]
    assert browser.names(".host.receiver") == []
    site.is_free.set()


def many_groups(count):
    return [Group(f"g{n}", ("h3",), ("h1",), weight=n, private=True) for n in range(1, count + 1)]


def test_a_list_that_shrinks_shows_its_last_page(browser, site):
    world = World(SPEC).connect()
    for group in many_groups(55):
        world.ask(group.name, "h3", "h1", weight=group.weight)
    world.run()
    site.show(browser, world, "node=h3")
    for pane in "results", "delivered":
        browser.click(f"#{pane} .pager button", "Next")
        browser.until(lambda pane=pane: len(browser.titles(f"#{pane} .group")) == 5)
    with site.changing(browser):
        world.core.requests.remove([f"g{n}" for n in range(3, 56)], world.now)
        world.run()
    browser.until(lambda: browser.titles("aside .group") == ["g2", "g1"] * 2)


@pytest.mark.parametrize("kind", ["report", "live"])
def test_searching_and_paging(browser, site, tmp_path, kind):
    """A report and a daemon each search by their own code."""
    spec, options = f"{SPEC},ipv6=true", {"flow_budget": 90, "encoding": "exact"}
    groups = [
        *(Group(name, ("h6",), ("h5",), weight=900) for name in ("Feed", "feed", "feeds", "Leaf1")),
        Group("six", ("h6",), ("h5",), address="ff15::ab", weight=900),
        *many_groups(110),
    ]
    if kind == "live":
        world = World(spec, **options).connect()
        world.core.reload(None, groups, world.now)
        world.run()
        site.show(browser, world, "refused=")
    else:
        write_report(tmp_path / "report.html", planned(spec, groups, **options))
        browser.open((tmp_path / "report.html").as_uri() + "#refused=")
    assert set(browser.texts("#results .tag")) == {"refused"}

    for typed, key, name in (
        ("G11", "group", "g11"),
        ("feed", "group", "feed"),
        ("Feed", "group", "Feed"),
        ("g110", "group", "g110"),
        ("G1", "group", "g1"),
        ("leaf1", "node", "leaf1"),
        ("Leaf1", "group", "Leaf1"),
        ("FF15:0:0::00AB", "group", "six"),
        ("SPINE2", "node", "spine2"),
    ):
        assert enter(browser, typed)[key] == name, typed
    address = browser.evaluate("[...document.querySelectorAll('.host > title')][5].textContent")
    assert enter(browser, ip_address(address.split()[2]).exploded)["node"] == "h6"
    browser.search("fee")
    browser.until(
        lambda: browser.texts("#results .note") == ["The filter hides 3 groups. Show all"]
    )
    browser.evaluate("location.hash = 'refused=&group=ff15:0::AB'")
    browser.until(lambda: browser.texts("#group-detail h3") == ["six"])

    top = "document.querySelector('#results .rows').scrollTop"
    browser.click("#filters button", "All")
    for text in "g", "g1":
        browser.evaluate(f"{top} = 200")
        before = browser.titles("#results .group")
        browser.search(text)
        browser.until(lambda before=before: browser.titles("#results .group") != before)
        assert browser.evaluate(top) == 0
    browser.search("g")
    for page in "51\N{EN DASH}100 of 110", "101\N{EN DASH}110 of 110":
        browser.until(lambda: browser.texts("#results .pager"))
        assert browser.evaluate(f"{top} = 200, {top}") > 0
        browser.click("#results .pager button", "Next")
        browser.until(lambda page=page: browser.texts("#results .pager span") == [page])
        assert browser.evaluate(top) == 0
    browser.evaluate("history.back()")
    browser.until(lambda: set(browser.texts("#results .tag")) == {"refused"})
    assert browser.errors() == []


def test_the_page_of_a_running_lab_whose_daemon_hangs(browser):
    with Lab("leafspine:spines=3,leaves=2,hosts=1", page_port=0, poll=0.3) as lab:
        lab.add_group("weights", ["h2"], ["h1"])
        lab.fail_link("leaf1", "spine1")
        lab.client.drain("leaf1-spine3")
        browser.open(f"{lab.page}#group=weights&node=h2")
        browser.until(lambda: poll(browser) or unused(browser) == ["failed", "drained"])
        browser.until(lambda: browser.names(".switch.tree") == ["leaf1", "leaf2", "spine2"])
        assert browser.texts(".verdict") == ["h2 gets it from h1: a receiver"]
        assert listed(browser, "delivered") == ["weights"]
        browser.until(lambda: poll(browser) or browser.texts("#results .tag") == ["idle"])
        browser.until(lambda: poll(browser) or browser.texts("#busiest .row"))
        assert browser.errors() == []
        for number, status in (signal.SIGSTOP, SILENT), (signal.SIGCONT, ["live"]):
            lab.daemon.process.send_signal(number)
            browser.until(lambda status=status: poll(browser) or browser.texts("#status") == status)
