"""The pytest plugin: `@pytest.mark.fabric(...)` and the `lab` fixture.

Every pytest run on the machine loads this file, so the rest is imported when a test wants a lab.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .fixtures import Labs
    from .lab import Lab

_LABS: pytest.StashKey[Labs] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("closcast", "tests in a closcast lab")
    options: dict[str, dict[str, Any]] = {
        "--lab-target": {"default": "ovs", "help": "the switches of each lab: ovs or bmv2"},
        "--lab-datapath": {
            "default": "auto",
            "choices": ("auto", "kernel", "userspace"),
            "help": "where Open vSwitch forwards",
        },
        "--lab-skip": {"action": "store_true", "help": "skip, not fail, where no lab can start"},
        "--lab-fresh": {"action": "store_true", "help": "start a new lab for every test"},
        "--lab-keep": {"metavar": "DIR", "help": "where a failed test keeps its logs and captures"},
    }
    for flag, settings in options.items():
        group.addoption(flag, **settings)


def pytest_configure(config: pytest.Config) -> None:
    text = "fabric(spec, **settings): the fabric of the `lab` fixture, and any argument of Lab"
    config.addinivalue_line("markers", text)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Under another target than the default, leave out the tests that name their own."""
    if (target := config.getoption("--lab-target")) == "ovs":
        return
    markers = {item: item.get_closest_marker("fabric") for item in items}
    others = [i for i, m in markers.items() if m and m.kwargs.get("target", target) != target]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (labs := item.config.stash.get(_LABS, None)):
        report.sections += [("closcast lab", f"kept in {path}") for path in labs.keep(item)]
    return report


def pytest_unconfigure(config: pytest.Config) -> None:
    if labs := config.stash.get(_LABS, None):
        labs.close()


@pytest.fixture
def start_lab(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Lab]]:
    """A function with the arguments of `Lab`. Its labs last until the test ends."""
    from .fixtures import Labs

    labs = request.config.stash.setdefault(_LABS, Labs(request.config, tmp_path_factory))
    yield labs.start
    labs.end_test()


@pytest.fixture
def lab(request: pytest.FixtureRequest, start_lab: Callable[..., Lab]) -> Lab:
    """A clean lab of the fabric that the test's `fabric` marker names."""
    marker = request.node.get_closest_marker("fabric")
    if marker is None or len(marker.args) != 1:
        hint = '@pytest.mark.fabric("fattree:k=4")'
        pytest.fail(f"the lab fixture needs a fabric: mark the test {hint}", pytrace=False)
    return start_lab(*marker.args, **marker.kwargs)
