"""The daemon follows a host's bond: a real one where the kernel has those, or the imitation."""

import pytest
from lab_checks import check_bond

from closcast.errors import InputError
from closcast.fabric import Fabric, Link, load_fabric

PLAIN = load_fabric("leafspine:spines=1,leaves=2,hosts=1")
FABRIC = Fabric(PLAIN.switches, PLAIN.hosts, [*PLAIN.links, Link("h1", 1, "leaf2", 9)])


@pytest.mark.parametrize("target", ["ovs", "bmv2"])
def test_the_daemon_follows_a_bond_even_if_it_was_away(start_lab, target):
    lab = start_lab(FABRIC, target=target, poll=0)
    is_served_at = check_bond(lab, "h1", "leaf1", "leaf2", "h2")
    lab.daemon.kill()
    lab.use_link("h1", "leaf2")
    lab.daemon.start()
    is_served_at("leaf2")
    refusal = lab.run("closcast drain h1-leaf2", check=False).stderr
    assert "active_slave" in refusal and "on h1, the one to leaf1:1" in refusal
    with pytest.raises(InputError, match="only one link"):
        lab.use_link("h2", "leaf2")
