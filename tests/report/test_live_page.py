"""The page of a running daemon, in headless Chromium."""

import json
import signal
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from urllib.parse import parse_qsl, urlsplit

from report.pages import MARKUP, pick, planned

from closcast.fabric import Group, identifiers, parse_down
from closcast.mininet_topos import Lab
from closcast.report import group_view, list_groups, live_page, overview
from closcast.rules.plan.record import Wish

SILENT = ["the daemon does not answer"]


class Routes(BaseHTTPRequestHandler):
    """The routes that a daemon gives the page, with counters that grow."""

    def __init__(self, planner, lock, state, *arguments):
        self.planner, self.lock, self.state = planner, lock, state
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
        if self.headers["Authorization"] != "Bearer se+cret=":
            return 401, ""
        views = {
            "/report/overview": partial(overview, **self.state),
            "/report/groups": lambda planner, page, **rest: list_groups(planner, **rest),
            "/report/group": group_view,
        }
        with self.lock:
            return 200, json.dumps(views[path](self.planner, **query))

    def log_message(self, *_):
        pass


@contextmanager
def served(planner, **state):
    lock = Lock()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Routes, planner, lock, state)) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", lock
        server.shutdown()


def test_the_page_follows_the_daemon_and_keeps_what_the_user_is_doing(browser):
    planner = planned("fattree:k=4", [Group(MARKUP, ("h5",), ("h1",)), Group("two", ("h2",))])
    h1 = planner.fabric.node("h1")
    with served(planner, link_bytes={(planner.fabric.ports[h1][0], h1): 2_500_000}) as (url, lock):
        browser.open(url, ready="#status.bad")
        assert "#token=" in browser.texts("#status")[0]

        browser.open(f"{url}#token=se+cret=&node=h1")
        assert browser.evaluate("location.hash") == "#node=h1"
        assert browser.texts("#busiest .row") == ["h1:0 → leaf12.5 MB"]
        assert pick(browser, MARKUP)["receivers"] == "h5"
        browser.evaluate(
            "getSelection().selectAllChildren(document.querySelector('#group-detail dd'))"
        )
        with lock:
            group = replace(planner.groups[MARKUP], receivers=("h5", "h9"))
            planner.want([Wish(identifiers.number(group.address), (group,))])
            planner.set_down(parse_down(planner.fabric, "leaf1-agg1"))
            planner.work(2)
        browser.until(lambda: browser.names(".host.receiver") == ["h5", "h9"])
        browser.until(lambda: len(browser.names(".link.down")) == 1)
        assert browser.evaluate("`${getSelection()}`") == planner.groups[MARKUP].address
        assert browser.evaluate("document.activeElement.textContent").startswith(MARKUP)
    browser.until(lambda: browser.texts("#status") == SILENT)
    assert browser.names(".host.receiver") == ["h5", "h9"], "the last picture stays"
    browser.click("#results .group", "two")
    assert browser.texts("#group-detail h3, #group-detail .note") == ["two", "No answer yet."]
    assert browser.names(".host.receiver") == []


def test_each_unused_link_says_why_and_offline_switches_promise_nothing(browser):
    planner = planned("fattree:k=4", [])
    why = ["down", "drained", "damped", "miswired", "silent", "lossy"]
    with served(planner, outages=dict(enumerate(why, start=20))) as (url, _):
        browser.open(f"{url}#token=se%2Bcret%3D")
        assert browser.texts("#failures .row > :last-child") == ["failed", *why[1:]]
        assert browser.facts("#totals")["failed links"] == "1"
    with served(planner, offline=planner.tables.keys()) as (url, _):
        browser.open(f"{url}#token=se+cret=")
        assert len(browser.names(".switch.offline")) == 20
        assert browser.texts("#failures .note")[0].startswith("Nothing is known")


def test_the_page_of_a_running_lab_whose_daemon_hangs(browser):
    with Lab("leafspine:spines=3,leaves=2,hosts=1", page_port=0) as lab:
        lab.add_group("weights", ["h2"], ["h1"])
        lab.fail_link("leaf1", "spine1")
        lab.client.drain("leaf1-spine3")
        browser.open(f"{lab.page}#group=weights&node=h2")
        browser.until(
            lambda: browser.texts("#failures .row > :last-child") == ["failed", "drained"]
        )
        browser.until(lambda: browser.names(".switch.tree") == ["leaf1", "leaf2", "spine2"])
        assert browser.names(".host.receiver") == ["h2"]
        assert len(browser.texts("#receives .group")) == 1
        browser.until(lambda: browser.texts("#busiest .row"))
        assert browser.errors() == []
        for number, status in (signal.SIGSTOP, SILENT), (signal.SIGCONT, ["live"]):
            lab.daemon.process.send_signal(number)
            browser.until(lambda status=status: browser.texts("#status") == status)
