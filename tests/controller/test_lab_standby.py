"""Two daemons: on one state in PostgreSQL, and on two states by mistake."""

import signal
import sys

import pytest

from closcast.client import Client
from closcast.controller.state.store import peek
from closcast.errors import ClosCastError

SMALL = "leafspine:spines=2,leaves=2,hosts=2"
FAULTS = {
    "killed": (lambda d: d.kill(), lambda d: d.start(wait=False) or d.wait_listening()),
    "stopped": (lambda d: d.stop(), lambda d: d.start(wait=False) or d.wait_listening()),
    "frozen": (lambda d: d.send_signal(signal.SIGSTOP), lambda d: d.send_signal(signal.SIGCONT)),
    "cut off": (lambda d: d.cut_off(), lambda d: d.reconnect()),
    "cut off from the database": (lambda d: d.cut_off(switches=False), lambda d: d.reconnect()),
}


def is_standby(daemon):
    try:
        Client(daemon.api).status()
    except ClosCastError as error:
        return "standby: the active one is" in str(error)
    return False


def rules(lab):
    return {switch.name: lab.flows(switch.name) for switch in lab.fabric.switches}


@pytest.mark.fabric(SMALL, daemons=2, flap_hold=0)
def test_a_standby_takes_over_with_nothing_lost_and_the_old_daemon_changes_nothing(lab, traffic):
    address = lab.add_group("stream", ["h3"], ["h1"])
    with traffic(lab).stream("h1", address, lab["h3"].join(address, 5001)):
        for name, (harm, heal) in FAULTS.items():
            old = lab.active
            lab.add_group(f"before it is {name}", ["h2"], ["h4"])
            harm(old)
            lab.add_group(f"while it is {name}", ["h2"], ["h4"])
            assert lab.active not in (None, old)
            held = rules(lab)
            heal(old)
            lab.wait_until(lambda old=old: is_standby(old), "the old daemon to stand by")
            assert rules(lab) == held
    assert len(lab.client.groups()) == 1 + 2 * len(FAULTS)
    assert lab.client.differences() == []
    assert lab.client.status()["problems"] == []
    assert not any("Traceback" in daemon.log for daemon in lab.daemons)


@pytest.mark.fabric(SMALL, daemons=2)
def test_without_its_database_the_daemon_repairs_but_refuses_changes(lab, traffic):
    address, active = lab.add_group("g", ["h3"], ["h1"]), lab.active
    member, client = lab["h3"].join(address, 5001), Client(active.api)
    lab.database.stop()
    [problem] = lab.wait_until(lambda: client.status()["problems"], "the daemon to notice")
    assert "cannot use the database" in problem
    with pytest.raises(ClosCastError, match="changes are refused: cannot use the database"):
        client.add_group("more", ["h2"])
    [spine] = (hop["switch"] for hop in client.trace("g", "h1")["hops"] if "spine" in hop["switch"])
    lab.fail_link("leaf1", spine)
    traffic(lab).reaches("h1", address, member)

    lab.database.start()
    lab.wait_until(lambda: not client.status()["problems"], "the database to be back")
    client.add_group("more", ["h2"])
    assert lab.active is active
    saved = peek(lab.database.url)
    assert (saved["declared"].keys(), len(saved["daemon"]["base"]["down"])) == ({"g", "more"}, 1)


@pytest.mark.fabric(SMALL, daemons=2)
def test_daemons_on_two_states_say_so_and_the_later_one_writes_nothing(lab):
    first, second = lab.daemons
    lab.add_group("g", ["h3"], ["h1"])
    held = rules(lab)
    second.stop()
    second.start(f"--state={lab.directory / 'other.db'}", wait=False)
    second.wait_listening()
    for daemon, advice in (first, "should be stopped"), (second, "leaves them alone"):
        status = Client(daemon.api).status
        [problem] = lab.wait_until(lambda status=status: status()["problems"], "a problem")
        assert "another daemon" in problem
        assert advice in problem
    assert not Client(second.api).health()["ready"]
    with pytest.raises(ClosCastError, match="changes are refused: another daemon"):
        Client(second.api).add_group("more", ["h2"])
    Client(first.api).join("g", "h3")
    assert rules(lab) == held


@pytest.mark.fabric(SMALL, daemons=2)
def test_agents_find_the_daemon_that_takes_over(lab):
    lab.active.kill()
    code = "import closcast; world = closcast.init(); print(world.daemon.role()['active'])"
    assert lab.run_ranks([sys.executable, "-c", code]) == ["True\n"] * 4
