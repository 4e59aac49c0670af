"""Boots user-mode-linux once, and reports each test of `in_guest.py` as one of its own."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from kernel.guest import Guest

TESTS = Path(__file__).with_name("in_guest.py")
PATIENCE = 600


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    pytest_there = [sys.executable, "-P", "-m", "pytest", "--disable-plugin-autoload", "-v", TESTS]
    report = ["-p", "no:cacheprovider", "--tb=short", "--junitxml=/dev/own/results.xml"]
    guest = Guest([*pytest_there, *report], tmp_path_factory.mktemp("uml"))
    try:
        ended = guest.wait(PATIENCE)
    finally:
        guest.kill()
    if not (ended and guest.read("results.xml")):
        how = "gave no results" if ended else f"was killed after {PATIENCE} s"
        pytest.fail(f"the guest {how}:\n{guest.log()}", pytrace=False)
    return list(ElementTree.fromstring(guest.read("results.xml")).iter("testcase")), guest.log()


@pytest.mark.parametrize("name", re.findall(r"(?m)^def test_(\w+)", TESTS.read_text()))
def test_in_the_guest(results, name):
    cases, log = results
    own = [case for case in cases if case.get("name").partition("[")[0] == f"test_{name}"]
    if not own or any(len(case) for case in own):  # Only a test that has passed has no child.
        pytest.fail(log, pytrace=False)
