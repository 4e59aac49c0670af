"""The names that the manual shows, and that the benchmarks import, exist in the code."""

import inspect
import keyword
import pkgutil
import re

import pytest
from project.manual import PAGES, ROOT
from project.source import imports

from closcast import Client, Plan, Walk
from closcast.mininet_topos import Host, Lab
from closcast.mininet_topos.capture import Capture

CLASSES = {each.__name__: each for each in (Capture, Client, Lab, Plan, Walk)} | {"Host": Host}
FOLDERS = ("closcast", "controller", "mininet_topos", "p4", "examples", "benchmarks", "tests")
THEIRS = "all_reduce_coalesced monitored_barrier DeviceMesh gc_thresh3"
"""Other projects' names."""


def members(cls):
    source = "".join(inspect.getsource(base) for base in cls.__mro__[:-1])
    return {*dir(cls), *re.findall(r"self\.(\w+)", source)}


def misnamed(text):
    """In a table, the names under a heading that is a class, which that class lacks."""
    wrong = []
    for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
        headings, _, *rows = (line.split("|") for line in table.splitlines())
        for column, heading in enumerate(headings):
            if cls := CLASSES.get(heading.strip(" `")):
                shown = {n for row in rows for n in re.findall(r"`(\w+)[(`]", row[column])}
                wrong += sorted(shown - members(cls) - set(keyword.kwlist))
    return wrong


@pytest.fixture(scope="module")
def words():
    files = (path for name in FOLDERS for path in (ROOT / name).rglob("*"))
    texts = (path.read_text() for path in files if path.suffix in (".py", ".p4", ".js"))
    found = {word for text in texts for word in re.findall(r"\w+", text)} | set(THEIRS.split())
    # The manual leaves out the prefixes of OpenFlow's errors.
    return found | {re.sub(r"^OFP[A-Z]+_", "", word) for word in found}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_names_exist(page, words):
    # The code puts the names of metrics together from parts.
    text = re.sub(r"(?s)```.*?```|## Metrics.*", "", page.read_text())
    assert misnamed(text) == []
    shown = set(re.findall(r"`(?:[\w.]+\.)?([a-zA-Z]+_\w+|[A-Z][a-z]+[A-Z]\w+)[(`=]", text))
    assert shown - words == set()


def test_what_the_benchmarks_import_exists():
    names = {name for path in (ROOT / "benchmarks").glob("*.py") for name in imports(path)}
    ours = [name for name in names if name.startswith("closcast.")]
    assert ours
    for name in ours:
        assert pkgutil.resolve_name(name) is not None


def test_a_name_of_another_class_is_noticed():
    table = "| route | `Client` |\n|---|---|\n| `GET /counters` | `counters`, `link_bytes` |\n"
    assert misnamed(table) == ["link_bytes"]
