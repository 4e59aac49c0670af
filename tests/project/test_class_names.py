"""One name, one thing."""

import ast
from collections import defaultdict

from project.manual import ROOT
from project.source import FILES


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path in FILES:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert "Fabric" in places
    clashes = {name: len(paths) for name, paths in places.items() if len(paths) > 1}
    # Users' programs import both classes of each of these names.
    assert clashes == {"Host": 2, "Layout": 2}
