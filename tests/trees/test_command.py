"""`closcast tree`, as a user runs it."""

import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from closcast.cli.main import main

SVG = "{http://www.w3.org/2000/svg}"
SMALL = "leafspine:spines=1,leaves=3,hosts=2"


def tree(fabric, *more, source="h1", receivers="h2,h5-h6"):
    arguments = ["tree", fabric, "--source", source, "--receivers", receivers, *map(str, more)]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_text_is_an_outline():
    assert tree(SMALL).stdout.splitlines() == [
        "h1",
        "`- leaf1 -> h2",
        "   `- spine1",
        "      `- leaf3 -> h5 h6",
        "",
        "cost 6 over 6 links",
    ]


def test_json_has_edges_from_parent_to_child_and_avoids_failures():
    result = tree("leafspine:spines=2,leaves=3,hosts=2", "--down", "leaf3-spine1", "--json")
    document = json.loads(result.stdout)
    assert document["cost"] == 6
    assert sorted(document["edges"]) == [
        ["h1", "leaf1"],
        ["leaf1", "h2"],
        ["leaf1", "spine2"],
        ["leaf3", "h5"],
        ["leaf3", "h6"],
        ["spine2", "leaf3"],
    ]
    assert document["down"] == ["leaf3:3-spine1:3"]


def test_optimal_reports_its_bound():
    assert tree(SMALL, "--algorithm", "optimal").stdout.endswith("proved optimal\n")
    hurried = ["mesh:rows=6,cols=6", "--algorithm", "optimal", "--time-limit", "1us"]
    document = json.loads(tree(*hurried, "--json", receivers="h6,h21,h31,h36").stdout)
    assert not document["optimal"]
    assert 0 < document["bound"] < document["cost"]


@pytest.mark.parametrize(
    "more, names, message",
    [
        ([], {"source": "h9"}, "--source: "),
        ([], {"source": "h1,h2"}, "a tree has one source"),
        ([], {"receivers": "leaf2"}, "--receivers: "),
        ([], {"receivers": ""}, "--receivers: "),
        (["--down", "leaf3-spine1"], {}, "h5 cannot be reached from h1"),
        (["--algorithm", "pel"], {}, "did you mean 'peel'"),
        (["--svg", "no/such/folder/tree.svg"], {}, "there is no folder no/such/folder"),
    ],
)
def test_bad_input_is_explained(more, names, message):
    result = tree(SMALL, *more, **names)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    "result, message",
    [
        ("good", None),
        ("list(good)", "expected a dict of node -> link, got list"),
        ("{'h2': 1}", "'h2': 1 is not a node number with a link number"),
        ("{}", "it does not reach h2"),
        ("good | {root: 0}", "the root must not be in it"),
        ("dict(reversed(good.items()))", "h6 comes before its parent, leaf3"),
        ("good | {1: 0}", "is no live link of leaf2"),
        ("1 / 0", "mine.py:4: ZeroDivisionError"),
    ],
)
def test_a_users_algorithm_runs_and_is_checked(tmp_path, result, message):
    (tmp_path / "mine.py").write_text(
        "from closcast.trees import default\n"
        "def mine(fabric, root, terminals, load):\n"
        "    good = default(fabric, root, terminals, load)\n"
        f"    return {result}\n"
    )
    run = tree(SMALL, "--algorithm", f"{tmp_path}/mine.py:mine")
    if message:
        assert run.exit_code == 2
        assert message in run.stderr
    else:
        assert run.stdout == tree(SMALL).stdout


def drawn(path, kind):
    """The names of the things of one class in an SVG file."""
    found = [e for e in ElementTree.parse(path).iter() if e.get("class") == kind]
    return sorted(element.findtext(f"{SVG}title") for element in found)


@pytest.mark.parametrize("fabric", ["fattree:k=4", "mesh:rows=3,cols=3", "dragonfly:p=1,a=2,h=1"])
def test_the_picture_shows_the_tree_and_the_failures(tmp_path, fabric):
    path = tmp_path / "tree.svg"
    document = json.loads(tree(fabric, "--down", "15%", "--svg", path, "--json").stdout)
    assert drawn(path, "link tree") == sorted(document["links"])
    assert drawn(path, "link down") == sorted(document["down"]) != []
    assert drawn(path, "host sender") == ["h1"]
    assert drawn(path, "host receiver") == ["h2", "h5", "h6"]


def test_the_picture_of_a_large_fabric_shows_only_the_tree(tmp_path):
    tree("fattree:k=12", "--svg", tmp_path / "tree.svg", receivers="h400")
    assert len(drawn(tmp_path / "tree.svg", "switch tree")) == 5
    assert drawn(tmp_path / "tree.svg", "switch") == []
