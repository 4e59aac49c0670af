"""Flags of `serve` that do not go together, and the state that it keeps by default."""

import socket
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from simulated_switches import World

from closcast.cli.main import main
from closcast.controller.state.default import default_file, predecessors
from closcast.controller.state.file import FileStore
from closcast.controller.state.records import flattened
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


def test_a_moved_fabric_file_costs_no_group_and_the_error_says_what_to_do(start_lab):
    lab = start_lab("leafspine:spines=1,leaves=2,hosts=1", target="dummy", daemon=False)
    daemon, folder = lab.daemon, lab.directory / "closcast"
    daemon.command.remove(f"--state={daemon.state_file}")
    daemon.start()
    address = lab.add_group("kept", ["h2"], ["h1"])
    daemon.kill()
    [earlier], flows = folder.glob("*.db"), sorted(lab.flows("leaf1"))
    place = daemon.command.index(str(daemon.fabric_file))
    daemon.command[place] = str(daemon.fabric_file.rename(lab.directory / "moved.json"))
    daemon.start(wait=False)
    assert daemon.process.wait() == 2
    assert f"give --state {earlier} from now on" in daemon.log
    assert sorted(lab.flows("leaf1")) == flows
    assert address in str(flows)
    daemon.start(f"--state={earlier}")
    assert [group["name"] for group in lab.client.groups()] == ["kept"]


def left_behind(folder, **flags):
    """Switches that carry a group, and a new state beside the one that declares it."""
    world = World(**flags).connect()
    address = world.add("kept", "h3", "h1")
    with closing(FileStore(folder / "earlier.db")) as store:
        store.write(flattened(world.saved), durable=False)
    (folder / "damaged.db").write_text("no database")
    world.saved = {}
    return world, address


def start(world, folder):
    world.restart()
    if world.core.succession.is_open:
        world.core.succession.predecessors = list(predecessors(folder / "new.db"))
    world.connect().run(11)
    return world.core.succession.objector


def test_a_new_state_is_held_back_at_every_start_until_it_is_named(tmp_path):
    world, address = left_behind(tmp_path)
    edits = world.edits
    for _ in range(2):
        assert (start(world, tmp_path), world.edits) == (str(tmp_path / "earlier.db"), edits)
    world.restart()
    assert world.connect().receivers("h1", address) == ""
    assert world.add("new", "h4", "h1", address=address)
    assert start(world, tmp_path) is None
    assert world.receivers("h1", address) == "h4"


def test_discovery_reads_every_switch_before_it_replaces_any_rule(tmp_path):
    world, address = left_behind(tmp_path)
    world.told, edits = None, world.edits
    world.restart()
    world.core.succession.predecessors = list(predecessors(tmp_path / "new.db"))
    world.connect("leaf3").connect("leaf1").run(11)
    assert world.core.succession.objector
    assert (world.receivers("h1", address), world.edits) == ("h3", edits)


def test_rules_that_no_state_declares_hold_nobody_back(tmp_path):
    """As those of a daemon that kept no state."""
    world, _ = left_behind(tmp_path)
    world.restart()
    address = world.connect().add("forgotten", "h4", "h2", address="239.9.9.9")
    world.saved = {}
    assert start(world, tmp_path) is None
    assert (world.receivers("h2", address), world.is_in_step()) == ("", True)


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
