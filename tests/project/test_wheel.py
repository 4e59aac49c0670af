"""The wheel, built from the source archive and installed away from the checkout.

It borrows this environment's dependencies, to save a minute. `.ci/installs` does without.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from project.manual import ROOT
from project.source import FOLDERS, installed_path


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder)
    for file in ("LICENSE", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / file, copy)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=copy)
    return next(copy.glob("dist/*.whl"))


def test_the_wheel_has_every_file_under_one_name(wheel):
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file())
    expected = {str(installed_path(path)) for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert "closcast/py.typed" in expected


def test_the_installed_demo_runs_beside_a_users_own_controller_py(wheel, tmp_path):
    venv.create(tmp_path / "venv")
    python, site = tmp_path / "venv/bin/python", next(tmp_path.glob("venv/lib/*/site-packages"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel, cwd=site)
    # Python reads no .pth file in a folder added this way, so the checkout stays out of reach.
    (site / "borrowed.pth").write_text(borrowed := sysconfig.get_path("purelib"))
    shutil.copy(f"{borrowed}/distutils-precedence.pth", site)  # For Mininet, from Python 3.12 on.
    (tmp_path / "controller.py").write_text("raise SystemExit('this is not our controller')")
    where = run(python, "-c", "import closcast.controller as c; print(c.__file__)", cwd=tmp_path)
    assert where.startswith(str(site))
    assert '"ok": true' in run(python.with_name("closcast"), "demo", "--json", cwd=tmp_path)
