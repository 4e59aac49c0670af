import re

import pytest

from closcast.controller.p4runtime import make_shell
from closcast.controller.p4runtime.addresses import Address, load_addresses
from closcast.errors import InputError
from closcast.fabric import load_fabric
from closcast.rules.options import Options

FABRIC = load_fabric("leafspine:spines=1,leaves=1")
GOOD = """\
version: 1
switches:
  leaf1: {address: "127.0.0.1:9559", device_id: 0, interfaces: {1: leaf1-eth1}}
  spine1: {address: "unix:/run/spine1.sock"}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "switches.yaml"


@pytest.mark.parametrize("saved", [GOOD, "\ufeff" + GOOD.replace("\n", "\r\n")])
def test_a_good_file(path, saved):
    path.write_text(saved)
    assert load_addresses(path, FABRIC) == {
        "leaf1": Address("127.0.0.1:9559", 0, interfaces={1: "leaf1-eth1"}),
        "spine1": Address("unix:/run/spine1.sock", 1),
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", ":1: version: this closcast reads version 1"),
        ("spine1:", "spine2:", "switches: the fabric's switch 'spine1' is missing"),
        (":9559", "", ":3: switches.leaf1.address: expected HOST:PORT"),
        (":9559", ":95590", "expected HOST:PORT"),
        ("device_id", "device", "unknown key 'device' (did you mean 'device_id'?)"),
        ("{1:", "{510:", "interfaces.510: expected a whole number from 1 to 509"),
        ("leaf1-eth1", "a name with spaces", "expected the name of an interface"),
        ('"unix:/run/spine1.sock"', '"127.0.0.1:9559", device_id: 0', "leaf1 has the same address"),
        ("device_id: 0", "pipeline: absent.json", "absent.json: No such file"),
        ("version: 1", "tls: {cert: switches.yaml}", "'ca' is missing"),
        ("version: 1", "tls: {ca: switches.yaml, key: switches.yaml}", "both cert and key"),
    ],
)
def test_a_mistake_is_named(path, old, new, message):
    path.write_text(GOOD.replace(old, new))
    with pytest.raises(InputError, match=re.escape(message)):
        load_addresses(path, FABRIC)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("leafspine:spines=1,leaves=1", Options(multicast_only=True), "--multicast-only"),
        ("leafspine:spines=1,leaves=1", Options(first_table=3), "--first-table"),
        ("leafspine:spines=1,leaves=1,hosts=509", Options(), "leaf1:510"),
    ],
)
def test_what_a_p4_switch_cannot_do_is_refused(path, spec, options, message):
    path.write_text(GOOD)
    with pytest.raises(InputError, match=message):
        make_shell(load_fabric(spec), options, path)
