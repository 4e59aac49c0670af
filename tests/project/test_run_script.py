"""What ./run decides to install, on a mock machine whose installers only take notes."""

import shutil
import subprocess

import pytest
from project.manual import ROOT

NOTE = '#!/bin/sh\necho "${0##*/} $*" >>"$NOTES"\necho "${0##*/}"\n'
PYTHON = f"""{NOTE}
case "$2" in venv)
  mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; cp "$0" "$4/bin/closcast"
esac
""".replace('echo "${0##*/}"', '[ "$1" = -c ] || echo "${0##*/}"')


@pytest.fixture
def run(tmp_path):
    tools, notes = tmp_path / "bin", tmp_path / "notes"
    tools.mkdir()
    for tool in ("bash", "cat", "cmp", "cp", "dirname", "env", "mkdir", "readlink"):
        (tools / tool).symlink_to(shutil.which(tool))
    for name, script in {"apt-get": NOTE, "python3": PYTHON, "sudo": '#!/bin/sh\n"$@"'}.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    (tmp_path / "a checkout").mkdir()
    for file in ("run", "pyproject.toml"):
        shutil.copy(ROOT / file, tmp_path / "a checkout")

    def call(*arguments, checkout="a checkout"):
        notes.write_text("")
        command, environment = tmp_path / checkout / "run", {"PATH": tools, "NOTES": notes}
        assert subprocess.check_output([command, *arguments], env=environment) == b"closcast\n"
        return notes.read_text()

    return call


def test_an_offline_command_installs_python_packages_once_and_no_others(run):
    first = run("fabric", "fattree")
    assert "pip install" in first and "apt-get" not in first and "[dev]" not in first
    assert run("fabric", "fattree") == "closcast fabric fattree\n"


def test_a_changed_or_moved_checkout_is_installed_again(run, tmp_path):
    run("--help")
    with open(tmp_path / "a checkout/pyproject.toml", "a") as file:
        file.write("\n")
    changed = run("--help")
    assert "pip install" in changed and "-m venv" not in changed
    (tmp_path / "a checkout").rename(tmp_path / "moved")
    assert "-m venv" in run("--help", checkout="moved")


def test_the_demo_installs_what_a_lab_lacks_but_not_what_tests_need(run):
    notes = run("demo")
    assert " mininet" in notes and "chromium" not in notes and "[dev]" not in notes
