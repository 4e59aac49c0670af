"""The page, in headless Chromium: as a file, and served live."""

import json
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from urllib.parse import parse_qsl, urlsplit

import pytest
from report.browser import Browser

from closcast.errors import InputError
from closcast.fabric import Fabric, Group, Host, Link, Switch, load_fabric, parse_down
from closcast.fabric.workload import tenant_groups
from closcast.mininet_topos import Lab
from closcast.report import group_view, live_page, overview, page, write_report
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner
from closcast.rules.walk import walk

MARKUP = "</script><img src=x onerror=\"document.title='hit'\"><b>&amp; $parts é"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    def show(planner, title="", picks=""):
        path = tmp_path / "report.html"
        write_report(path, planner, title)
        browser.open(path.as_uri() + picks)

    yield show
    assert browser.errors() == []
    assert [url for url in browser.requests() if not url.startswith(("file:", "data:"))] == []


def planned(spec, groups, down="", **options):
    fabric = load_fabric(spec) if isinstance(spec, str) else spec
    fabric = fabric.with_down(parse_down(fabric, down))
    groups = tenant_groups(fabric, groups, "scattered") if isinstance(groups, int) else groups
    return Planner.load(fabric, list(groups), Options(**options), None)


def pick(browser, name):
    browser.click("#results .group", name)
    browser.until(lambda: browser.texts("#group-detail h3") == [name])
    return browser.facts("#group-detail")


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
    assert browser.texts("#node-detail .row") == [
        "1 → h3:06 kB / 0 B",
        "2 → h4:04.5 kB / 0 B",
        "3 → spine1:20 B / 6 kB",
        "4 → spine2:20 B / 0 B",
    ]


def test_a_picked_group_shows_the_walk_of_its_packet(browser, show):
    planner = planned("fattree:k=4", 60, encoding="merge", flow_budget=24)
    name = next(
        n for n, g in planner.groups.items() if len(walked(planner, n).received) > len(g.receivers)
    )
    group, result = planner.groups[name], walked(planner, name)
    show(planner)
    browser.search(group.address)
    facts = pick(browser, name)
    strays = sorted(set(result.received) - set(group.receivers))
    assert facts["encoding"] == planner.placement(name).encoding
    assert facts["strays"].startswith(f"{len(strays)} (")
    assert facts["link crossings"] == str(result.crossings)
    assert browser.names(".host.sender") == list(group.senders)
    assert browser.names(".host.receiver") == sorted(set(group.receivers) - set(group.senders))
    assert browser.names(".host.stray") == strays
    assert len(browser.names(".link.tree")) == len(result.copies)
    assert len(strays) <= len(browser.names(".link.stray")) < len(result.copies)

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
    assert browser.facts("#group-detail")["not reached"] == "1 (h8)"
    assert browser.names(".host.missed") == ["h8"]
    assert pick(browser, refused)["refused"] == planner.refused[refused]


def test_markup_in_names_stays_text(browser, show):
    fabric = Fabric(
        [Switch(f"{MARKUP} s", 1)],
        [Host(f"{MARKUP} {n}", f"10.0.0.{n}", f"02:00:00:00:00:0{n}") for n in (1, 2)],
        [Link(f"{MARKUP} {n}", 0, f"{MARKUP} s", n) for n in (1, 2)],
    )
    show(planned(fabric, [Group(MARKUP, (f"{MARKUP} 2",), (f"{MARKUP} 1",))]), title=MARKUP)
    browser.search(MARKUP)
    assert pick(browser, MARKUP)["sender"] == f"{MARKUP} 1"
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
    assert len(browser.texts("#results .group")) == 100
    assert browser.texts("#results .note")[0].startswith("100 of 230 groups")

    browser.search("G217")
    pick(browser, "g217")
    result = walked(planner, "g217")
    assert browser.names(".cell.tree") == sorted({hop.switch for hop in result.hops})
    assert browser.names(".host.sender") == list(planner.groups["g217"].senders)

    browser.click("#group-detail .close")
    browser.click(".folded", "pod 5")
    assert "leaf25" in browser.names(".switch")
    browser.search("h400")
    browser.click("#results .node", "h400")
    assert browser.names(".host.picked") == ["h400"]


def test_past_the_limit_light_groups_are_only_listed(browser, show, monkeypatch):
    monkeypatch.setattr(page, "GROUPS_IN_A_PART", 1)
    monkeypatch.setattr(page, "MOST_DELIVERIES", 1)
    groups = [Group("light", ("h2",), ("h1",)), Group("heavy", ("h3",), weight=2)]
    show(planned("fattree:k=4", groups))
    assert pick(browser, "heavy")["sender"].endswith("(any host may send)")
    assert "sender" not in pick(browser, "light")
    assert "heavier groups" in browser.texts("#group-detail .note")[0]


@pytest.mark.parametrize("spec", ["mesh:rows=3,cols=4", "dragonfly:p=1,a=3,h=1"])
def test_fabrics_without_tiers(browser, show, spec):
    planner = planned(spec, 3)
    show(planner, picks="#group=g2")
    assert len(browser.texts(".switch")) == len(planner.fabric.switches)
    assert len(browser.names(".link.tree")) == len(walked(planner, "g2").copies)


class Routes(BaseHTTPRequestHandler):
    """The three routes that a daemon gives the page."""

    def __init__(self, planner, lock, *arguments):
        self.planner, self.lock = planner, lock
        super().__init__(*arguments)

    def do_GET(self):
        url = urlsplit(self.path)
        status, body = 200, live_page()
        if url.path != "/":
            status, body = self.document(url.path, dict(parse_qsl(url.query)))
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if url.path == "/" else "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def document(self, path, query):
        if self.headers["Authorization"] != "Bearer secret":
            return 401, ""
        h1 = self.planner.fabric.node("h1")
        counters = {(self.planner.fabric.ports[h1][0], h1): 2_500_000}
        views = {
            "/report/overview": partial(overview, link_bytes=counters, offline={"core4"}),
            "/report/group": group_view,
        }
        try:
            with self.lock:
                return 200, json.dumps(views[path](self.planner, **query))
        except InputError:
            return 404, ""

    def log_message(self, *_):
        pass


def test_the_live_page_follows_the_daemon(browser):
    planner, lock = planned("fattree:k=4", [Group(MARKUP, ("h5",), ("h1",))]), Lock()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Routes, planner, lock)) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        browser.open(url, ready="#status.bad")
        assert "#token=" in browser.texts("#status")[0]

        browser.open(f"{url}#token=secret")
        assert browser.texts("#busiest .row") == ["h1:0 → leaf12.5 MB"]
        assert browser.names(".switch.offline") == ["core4"]
        assert pick(browser, MARKUP)["receivers"] == "1"
        with lock:
            planner.join(MARKUP, "h9")
            planner.set_down(parse_down(planner.fabric, "leaf1-agg1"))
        browser.until(lambda: browser.names(".host.receiver") == ["h5", "h9"])
        browser.until(lambda: len(browser.names(".link.down")) == 1)
        server.shutdown()
    browser.until(lambda: browser.texts("#status") == ["the daemon does not answer"])
    assert browser.names(".host.receiver") == ["h5", "h9"], "the last picture stays"


def test_the_page_of_a_running_lab(browser):
    with Lab("leafspine:spines=2,leaves=2,hosts=1", page_port=0) as lab:
        lab.add_group("weights", ["h2"], ["h1"])
        lab.fail_link("leaf1", "spine1")
        browser.open(f"{lab.page}#group=weights")
        browser.until(lambda: len(browser.names(".link.down")) == 1)
        browser.until(lambda: browser.names(".switch.tree") == ["leaf1", "leaf2", "spine2"])
        assert browser.names(".host.receiver") == ["h2"]
        assert browser.texts("#status") == ["live"]
        browser.until(lambda: browser.texts("#busiest .row"))
        assert browser.errors() == []
