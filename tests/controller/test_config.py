"""Flags of `serve` that do not go together, and the state that it keeps by default."""

import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from closcast.cli.main import main
from closcast.controller.state.default import default_file
from closcast.controller.state.store import peek


@pytest.mark.parametrize("flag", ["--tls-key", "--tls-cert", "--tls-ca"])
def test_openflows_tls_flags_are_refused_for_p4runtime(flag):
    p4 = ["--target=p4runtime", "--p4runtime=switches.yaml"]
    result = CliRunner().invoke(main, ["serve", "absent.yaml", *p4, f"{flag}=some.pem"])
    assert result.exit_code == 2
    assert "give `tls` in switches.yaml" in result.output


def kept(fabric="fattree:k=4", listen="127.0.0.1:6653", api="127.0.0.1:8653", p4runtime=None):
    return default_file(fabric, listen, [api], p4runtime)


def test_the_same_fabric_and_address_find_the_same_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert kept("a.yaml") == kept("./a.yaml") == kept(str(tmp_path / "a.yaml"))
    assert kept("mesh:rows=2,columns=3") == kept("Mesh: columns=3, rows=2")
    assert kept() == kept(api="unix:other")
    with socket.create_server(("127.0.0.1", 0)) as held:
        assert kept(listen=f"fd:{held.fileno()}") == kept(
            listen="{}:{}".format(*held.getsockname())
        )
    before = kept("a.yaml")
    Path("a.yaml").symlink_to("second-edition.yaml")
    assert kept("a.yaml") == before


def test_daemons_that_can_run_side_by_side_have_a_state_each(state_home):
    files = [
        *map(kept, ["fattree:k=4", "fattree:k=6", "/a/f.yaml", "/b/f.yaml", "é" * 200, None]),
        kept(listen="127.0.0.1:6654"),
        *(kept(listen="127.0.0.1:0", api=api) for api in ("unix:a", "unix:b")),
        *(kept(p4runtime=Path(name)) for name in "ab"),
    ]
    assert len(set(files)) == len(files)
    assert {file.parent for file in files} == {state_home / "closcast"}


@pytest.mark.parametrize("xdg", ["", "relative"])
def test_the_state_lies_at_home_unless_xdg_names_a_folder(xdg, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", xdg)
    monkeypatch.setenv("HOME", "/home/someone")
    assert kept().parent == Path("/home/someone/.local/state/closcast")


def test_a_folder_that_cannot_be_made_is_an_error_that_names_the_flag(state_home):
    state_home.touch()
    result = CliRunner().invoke(main, ["serve", "fattree:k=4"])
    assert result.exit_code == 2
    assert "give --state a file" in result.output


def test_a_daemon_in_a_lab_keeps_its_groups_there(start_lab, state_home):
    lab = start_lab("leafspine:spines=1,leaves=2,hosts=1", target="dummy", daemon=False)
    daemon, folder = lab.daemon, lab.directory / "closcast"
    daemon.command.remove(f"--state={daemon.state_file}")
    daemon.start()
    lab.add_group("kept", ["h2"], ["h1"])
    daemon.kill()
    [file] = folder.glob("*.db")
    assert str(file) in daemon.log
    daemon.start(wait=False)
    daemon.wait_listening()
    assert [group["name"] for group in lab.client.groups()] == ["kept"]
    assert not state_home.exists()


def test_a_dry_run_is_given_the_default_state_and_none_is_given_none(state_home, monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    states = []

    async def note(config):
        states.append(config.state)
        return []

    for name, flag in ("dry_run", "--dry-run"), ("serve", "--state=none"):
        monkeypatch.setattr(f"closcast.controller.daemon.{name}", note)
        assert CliRunner().invoke(main, ["serve", "fattree:k=4", flag]).exit_code == 0
    assert states == [str(kept()), None]
    assert peek(states[0]) == {}
    assert not state_home.exists()
