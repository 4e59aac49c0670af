"""What the tests of the report and of the live page share."""

from urllib.parse import parse_qsl

from closcast.fabric import load_fabric, parse_down
from closcast.fabric.workload import tenant_groups
from closcast.rules.options import Options
from closcast.rules.plan.planner import Planner

MARKUP = "</script><img src=x onerror=\"document.title='hit'\"><b>&amp; $parts é"


def planned(spec, groups, down="", **options):
    fabric = load_fabric(spec) if isinstance(spec, str) else spec
    fabric = fabric.with_down(parse_down(fabric, down))
    groups = tenant_groups(fabric, groups, "scattered") if isinstance(groups, int) else groups
    return Planner.load(fabric, list(groups), Options(**options), None)


def listed(browser, pane):
    """The names in one of the picked node's lists."""
    browser.until(lambda: browser.texts("#sends, #entries"))
    return browser.titles(f"#{pane} .group")


def enter(browser, text):
    """Type, press Enter, and wait for the address to change. Returns the picks."""
    before = browser.evaluate("location.hash")
    browser.search(text)
    browser.press_enter()
    browser.until(lambda: browser.evaluate("location.hash") != before)
    return dict(parse_qsl(browser.evaluate("location.hash")[1:]))


def pick(browser, name):
    browser.click("#results .group", name)
    browser.until(
        lambda: browser.texts("#group-detail h3") == [name] and browser.facts("#group-detail")
    )
    return browser.facts("#group-detail")
