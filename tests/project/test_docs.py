"""The commands and code of the manual and the examples. docs/contributing.md has the rules."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from project.manual import PAGES, ROOT, SHELLS, anchors, blocks, invocations, links, mistakes

EXAMPLES = sorted(ROOT.glob("examples/*.py"))
TESTS = sorted(ROOT.glob("tests/**/test_*.py"))


def name(path):
    return str(path.relative_to(ROOT))


def run_script(script, tmp_path):
    """Run it in a fresh folder, and end whatever it leaves in the background."""
    folder, log = tmp_path / "work", tmp_path / "log"
    folder.mkdir()
    for shipped in ("examples", "benchmarks"):
        shutil.copytree(ROOT / shipped, folder / shipped)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-exc", script],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = shell.wait(timeout=300)
    except subprocess.TimeoutExpired:
        status = "a time-out"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    assert status == 0, f"ended with {status}:\n{log.read_text()[-6000:]}"


def as_script(page_blocks, tmp_path):
    steps = []
    for block in page_blocks:
        saved = tmp_path / f"line{block.line}"
        saved.write_text(block.text)
        if block.title:
            steps.append(shlex.join(["install", "-D", str(saved), block.title]))
        elif block.runs and block.language == "python":
            steps.append(f"PYTHONPATH=. python {shlex.quote(str(saved))}")
        elif block.runs:
            steps.append(block.text)
    return "\n".join(steps)


def standalone(example):
    """Whether no running block, other example or test runs it."""
    texts = [block.text for page in PAGES for block in blocks(page) if block.runs]
    texts += [other.read_text() for other in EXAMPLES + TESTS if other != example]
    return not any(re.search(rf"\b{re.escape(example.name)}", text) for text in texts)


@pytest.mark.parametrize("page", [p for p in PAGES if any(b.runs for b in blocks(p))], ids=name)
def test_page_runs(page, tmp_path):
    run_script(as_script(blocks(page), tmp_path), tmp_path)


@pytest.mark.parametrize("example", list(filter(standalone, EXAMPLES)), ids=name)
def test_example_runs(example, tmp_path):
    runner = "pytest" if example.name.startswith("test_") else "python"
    run_script(f"{runner} {name(example)}", tmp_path)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_page_is_in_step_with_the_project(page):
    for block in blocks(page):
        if block.language == "python":
            compile(block.text, f"{name(page)}:{block.line}", "exec")
        elif block.language in SHELLS:
            for arguments in invocations(block.text):
                assert not mistakes(arguments), f"line {block.line}: closcast {arguments}"
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), f"broken link {link}"
        assert not anchor or anchor in anchors(target), f"no heading for the link {link}"


def test_links_lead_from_the_readme_to_every_page():
    reached = [ROOT / "README.md"]
    for page in reached:
        targets = {(page.parent / link.partition("#")[0]).resolve() for link in links(page)}
        reached += targets.intersection(PAGES).difference(reached)
    assert set(reached) == set(ROOT.glob("docs/**/*.md")) | {ROOT / "README.md"}


def test_a_failing_block_fails_its_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```text title=a/b.txt\nsaved\n```\n```sh norun\nexit 3\n```\n"
        "```python\nassert open('a/b.txt').read() != 'saved\\n'\n```\n```sh\ntrue\n```\n"
    )
    with pytest.raises(AssertionError, match=r"(?s)ended with 1.*AssertionError"):
        run_script(as_script(blocks(page), tmp_path), tmp_path)


def test_unknown_commands_and_flags_are_noticed():
    script = (
        "sudo closcast fabrik x\nclos=1 closcast fabric x \\\n --jsn | closcast fabric y --json"
    )
    assert [mistakes(found) for found in invocations(script)] == [["fabrik"], ["--jsn"], []]
