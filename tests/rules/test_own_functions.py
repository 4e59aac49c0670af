"""A function as the `algorithm` or the `encoding`, from the plan to all that is made of it."""

import json
from functools import partial

import pytest

import closcast
from closcast.cli.plan_sweep import PlanRow, document
from closcast.fabric.workload import tenant_groups
from closcast.report import write_report
from closcast.rules.plan.planner import Planner
from closcast.trees import peel

FABRIC = closcast.load_fabric("fattree:k=4")
GROUPS = list(tenant_groups(FABRIC, 12, "scattered"))


def own_tree(fabric, root, terminals, load, calls=None):
    if calls is not None:
        calls.append(root)
    return peel(fabric, root, terminals, load)


def own_encoding(request, calls=None):
    if calls is not None:
        calls.append(request)
    return request.on_tree(request.price)


class OwnTree:
    def __call__(self, *arguments):
        return own_tree(*arguments)


KINDS = {
    "functions": (own_tree, own_encoding),
    "lambdas": (lambda *given: own_tree(*given), lambda request: own_encoding(request)),
    "partials": (partial(own_tree, calls=[]), partial(own_encoding, calls=[])),
    "objects": (OwnTree(), closcast.Encoding(own_encoding)),
}


def test_they_are_called_and_give_the_rules_that_their_names_give():
    trees, routes = [], []
    algorithm, encoding = partial(own_tree, calls=trees), partial(own_encoding, calls=routes)
    given = closcast.plan(FABRIC, GROUPS, algorithm=algorithm, encoding=encoding)
    assert min(len(trees), len(routes)) >= len(GROUPS)
    names = {"algorithm": f"{__file__}:own_tree", "encoding": f"{__file__}:own_encoding"}
    assert given.tables == closcast.plan(FABRIC, GROUPS, **names).tables


@pytest.mark.parametrize("kind", KINDS)
def test_the_plan_is_audited_exported_reported_and_written_as_json(kind, tmp_path):
    algorithm, encoding = KINDS[kind]
    plan = closcast.plan(FABRIC, GROUPS, algorithm=algorithm, encoding=encoding, flow_budget=60)
    audit = plan.audit()
    assert (audit.ok, len(plan.groups)) == (True, len(GROUPS))
    plan.export(tmp_path / "rules")
    assert closcast.load_groups(tmp_path / "rules" / "groups.json", FABRIC) == [
        *plan.groups.values()
    ]
    write_report(tmp_path / "report.html", plan.planner, "own")
    assert GROUPS[0].name in (tmp_path / "report.html").read_text(encoding="utf-8")
    [row] = json.loads(json.dumps(document([PlanRow.of(plan, audit)])))["results"]
    assert row["refused"] == 0


def test_documents_name_a_function_as_the_commands_take_it():
    plan = closcast.plan(FABRIC, GROUPS, algorithm=own_tree, encoding=own_encoding)
    assert PlanRow.of(plan, plan.audit()).asked_encoding == f"{__file__}:own_encoding"
    singles, _ = Planner(FABRIC, plan.options).take_unsaved()
    assert json.loads(json.dumps(singles))["setting"]["options"] == {
        "algorithm": f"{__file__}:own_tree",
        "encoding": f"{__file__}:own_encoding",
    }


@pytest.mark.parametrize("option", ["algorithm", "encoding"])
def test_what_is_neither_a_name_nor_a_function_is_refused(option):
    with pytest.raises(closcast.InputError, match=f"the {option} is a name, .* or a function"):
        closcast.plan(FABRIC, GROUPS, **{option: None})


def test_a_wrong_tree_is_blamed_on_its_function():
    def bare(fabric, root, terminals, load):
        return {}

    with pytest.raises(closcast.InputError, match=r"test_own_functions.py:bare gave no valid tree"):
        closcast.plan(FABRIC, GROUPS, algorithm=bare)
