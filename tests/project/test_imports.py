"""Imports point one way, are declared, and stay light where they must."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from project.manual import ROOT
from project.source import FILES, imports, installed_path

# What each part may import, besides itself and `errors`. Each line names only earlier ones.
MAY_IMPORT = {
    "errors": "",
    "linux": "",
    "difference": "",
    "outputs": "",
    "remote": "",
    "api": "",
    "failover": "api",
    "p4": "",
    "fabric": "",
    "trees": "fabric",
    "rules": "fabric outputs trees",
    "client": "api failover fabric rules",
    "collectives": "fabric",
    "agent": "api client collectives fabric linux",
    "bench": "agent collectives fabric",
    "copying": "agent difference fabric linux",
    "weights": "agent api client difference fabric",
    "torch": "agent fabric",
    "sim": "collectives fabric outputs rules trees",
    "report": "fabric outputs rules trees",
    "cli": "agent api bench client collectives copying fabric outputs "
    "remote report rules sim trees",
    "controller": "api cli collectives fabric p4 report rules trees",
    "mininet_topos": "agent api cli client fabric linux p4 rules",
    "__init__": "agent client collectives copying fabric rules trees weights",
    "__main__": "cli",
}
HEAVY = {"fastapi", "matplotlib", "mininet", "networkx", "numpy", "os_ken", "pydantic", "rich"}
HEAVY |= {"finsy", "psycopg", "scapy", "scipy", "torch", "yaml"}
LINUX_ONLY = ["fcntl", "grp", "mininet", "os_ken", "pty", "pwd", "resource", "scapy", "termios"]


def part(path):
    return installed_path(path).with_suffix("").parts[1]


def python(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def modules_after(code, folder):
    listing = "import json, sys; print(json.dumps(list(sys.modules)))"
    return set(json.loads(python(f"{code}\n{listing}", folder).splitlines()[-1]))


def test_the_table_has_no_cycle():
    order = list(MAY_IMPORT)
    for position, name in enumerate(order):
        assert set(MAY_IMPORT[name].split()) <= set(order[:position])


def test_imports_point_one_way():
    wrong = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in FILES
        for name in imports(path)
        if (target := re.match(r"closcast\.(\w+)", name))
        and target[1] in MAY_IMPORT
        and target[1] not in ("errors", part(path), *MAY_IMPORT[part(path)].split())
    ]
    assert not wrong


def test_the_dependencies_are_what_the_source_imports():
    def names(requirements):
        return {re.match(r"[\w-]+", each)[0].lower().replace("_", "-") for each in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = names(project["dependencies"] + extras["p4"] + extras["postgres"] + extras["torch"])
    modules = {name.partition(".")[0] for path in FILES for name in imports(path)}
    # pytest loads the plugin, so it is there already. Mininet needs setuptools' distutils.
    modules = (modules - sys.stdlib_module_names - {"closcast", "pytest"}) | {"setuptools"}
    distributions = packages_distributions()
    assert names(distributions[module][0] for module in modules) == declared


def test_help_imports_nothing_heavy(tmp_path):
    code = "from closcast.cli.main import main; main(['--help'], standalone_mode=False)"
    assert not modules_after(code, tmp_path) & HEAVY


def test_a_rank_imports_numpy_and_little_else(tmp_path):
    assert modules_after("import closcast; closcast.init", tmp_path) & HEAVY == {"numpy"}


def test_offline_commands_run_without_the_modules_that_only_linux_has(tmp_path):
    (tmp_path / "groups.yaml").write_text("groups: [{name: g, receivers: h1-h9}]")
    commands = [
        "--help",
        "fabric fattree:k=4",
        "workload fattree:k=4 --groups 2",
        "tree fattree:k=4 --source h1 --receivers h9 --down 10%",
        "plan fattree:k=4 groups.yaml --export rules --report report.html",
        "sim broadcast fattree:k=4 --size 1M",
    ]
    # Importing one now fails as on another system, which the standard library allows for.
    code = f"""
import sys
sys.modules.update(dict.fromkeys({LINUX_ONLY}))
from closcast.cli.main import main
for command in {commands}:
    assert not main(command.split(), standalone_mode=False), command
"""
    python(code, tmp_path)
    assert (tmp_path / "rules" / "leaf1.flows").exists()


def test_the_plugin_costs_an_unrelated_suite_nothing(tmp_path):
    conftest = "def pytest_addoption(parser): parser.addoption('--target')"
    (tmp_path / "conftest.py").write_text(conftest)
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    arguments = ["-p", "no:hypothesispytest", "--target", "x"]
    loaded = modules_after(f"import pytest; assert pytest.main({arguments}) == 0", tmp_path)
    assert not loaded & (HEAVY | {"click"})
    ours = {name for name in loaded if name.startswith("closcast.")} - {"closcast.errors"}
    assert ours == {"closcast.mininet_topos", "closcast.mininet_topos.plugin"}
