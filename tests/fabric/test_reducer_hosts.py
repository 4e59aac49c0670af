import pytest

from closcast.errors import InputError
from closcast.fabric import fabric_document, load_fabric
from closcast.fabric.document import fabric_from_document

SPECS = ["leafspine:spines=4,leaves=4,hosts=4", "fattree:k=4,nics=2", "rail:hosts=3"]


@pytest.mark.parametrize("spec", SPECS)
def test_a_clos_gets_one_reducer_on_each_leaf_and_keeps_its_hosts(spec):
    plain, fabric = (load_fabric(f"{spec},rate=10Mbit{more}") for more in ("", ",reducers=true"))
    assert fabric.hosts[: len(plain.hosts)] == plain.hosts
    assert fabric.rank_servers == plain.servers
    leaves = {plain.leaf(plain.index[host.name]) for host in plain.hosts}
    assert sorted(fabric.leaf(fabric.index[name]) for name in fabric.reducers) == sorted(leaves)
    for name in fabric.reducers:
        ((leaf, link),) = fabric.adjacent[fabric.index[name]]
        hosts = sum(not plain.is_switch(peer) for peer, _ in plain.adjacent[leaf])
        assert fabric.links[link].rate == 2 * hosts * 10e6
    assert len({host.ip for host in fabric.hosts}) == len(fabric.hosts)


@pytest.mark.parametrize("spec", SPECS)
def test_only_a_file_with_reducers_has_version_2(spec):
    assert fabric_document(load_fabric(spec))["version"] == 1
    fabric = load_fabric(f"{spec},reducers=true")
    document = fabric_document(fabric)
    assert document["version"] == 2
    again = fabric_from_document(document)
    assert (again.hosts, again.shape) == (fabric.hosts, fabric.shape)


def test_a_server_of_several_nics_is_no_reducer():
    hosts = {"r": {"reducer": True, "nics": 2}}
    with pytest.raises(InputError, match="'r' has several NICs, so it is no reducer"):
        fabric_from_document({"switches": ["s"], "hosts": hosts, "links": [["r", "s"]] * 2})
