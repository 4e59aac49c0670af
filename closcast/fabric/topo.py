"""A user's Mininet `Topo`, with the ports, dpids and addresses that `mn --mac` would give it."""

import logging
import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import Any

from closcast.errors import InputError
from closcast.fabric.draft import FabricDraft
from closcast.fabric.identifiers import ip_text, parse_dpid, parse_ip, parse_mac, parse_node_name
from closcast.fabric.model import Fabric
from closcast.fabric.names import suggest
from closcast.fabric.plugins import user_error, user_names
from closcast.fabric.specs import parse_delay
from closcast.fabric.value import Origin, Value, positive, text, whole

_IMPAIRMENTS = ("loss", "jitter", "max_queue_size")


def read_topo(file: str, call: str) -> Fabric:
    """`call` is a class or a key of the file's `topos`, then arguments as for `mn --topo`."""
    # What the user's code prints must not get into a command's JSON.
    with redirect_stdout(sys.stderr):
        topo = _build(file, call)
    origin = Origin(file)
    links = [info for _, _, info in topo.links(sort=True, withInfo=True)]
    draft = FabricDraft()
    _add_switches(draft, topo, origin)
    _add_hosts(draft, topo, links, origin)
    for info in links:
        _add_link(draft, Value(info, origin, (f"link {info['node1']}-{info['node2']}",)))
    if ignored := [key for key in _IMPAIRMENTS if any(info.get(key) for info in links)]:
        logging.getLogger(__name__).warning("%s: ignoring links' %s", file, ", ".join(ignored))
    draft.ensure_hosts()
    return draft.finish(Value(None, origin))


def _build(file: str, call: str) -> Any:
    from mininet.topo import Topo
    from mininet.util import splitArgs

    defined = user_names(file)
    builders = {
        name: value
        for name, value in defined.items()
        if isinstance(value, type) and issubclass(value, Topo) and value is not Topo
    } | dict(defined.get("topos", {}))
    name, args, keywords = splitArgs(",".join(part.strip() for part in call.split(",")))
    if name not in builders:
        known = ", ".join(builders) or "none"
        wrong = f"no topology {name!r}{suggest(name, builders)}" if name else "name a topology"
        raise InputError(f"{file}: {wrong}; write {file}:NAME, where the file has: {known}")
    try:
        topo = builders[name](*args, **keywords)
    except Exception as error:
        raise user_error(file, error) from error
    if not isinstance(topo, Topo):
        raise InputError(f"{file}: {name} gives a {type(topo).__name__}, not a Mininet Topo")
    return topo


def _add_switches(draft: FabricDraft, topo: Any, origin: Origin) -> None:
    """Mininet takes a missing dpid from the number in the name. We do where no two would clash."""
    switches = {name: Value(topo.nodeInfo(name), origin, (name,)) for name in topo.switches()}
    given = {name: at.given(dpid=_hexadecimal_dpid) for name, at in switches.items()}
    dpids = {name: given[name].get("dpid", _number_in(name)) for name in switches}
    uses = Counter(dpids.values())
    for name, at in switches.items():
        derived = {"dpid": dpids[name]} if dpids[name] and uses[dpids[name]] == 1 else {}
        draft.switch(at, _name(at), **(given[name] or derived))


def _add_hosts(draft: FabricDraft, topo: Any, links: list[dict[str, Any]], origin: Origin) -> None:
    options = {name: dict(topo.nodeInfo(name)) for name in topo.hosts()}
    for info in reversed(links):
        for side in "12":
            on_link = {
                "ip": info.get(f"params{side}", {}).get("ip"),
                "mac": info.get(f"addr{side}"),
            }
            host = options.get(info[f"node{side}"], {})
            host.update({key: value for key, value in on_link.items() if value})
    hosts = [Value(data, origin, (name,)) for name, data in options.items()]
    given = [at.given(ip=parse_ip, mac=parse_mac) for at in hosts]
    taken = {value for settings in given for value in settings.values()}
    for number, (at, settings) in enumerate(zip(hosts, given, strict=True), start=1):
        defaults = {"ip": ip_text(10 << 24 | number), "mac": number.to_bytes(6).hex(":")}
        free = {key: value for key, value in defaults.items() if value not in taken}
        draft.host(at, _name(at), **(free | settings))


def _add_link(draft: FabricDraft, link: Value) -> None:
    a, b = ((link[f"node{n}"].read(text), link[f"port{n}"].read(whole(0))) for n in "12")
    settings = link.given(bw=positive, delay=_tc_delay)
    rate = settings.pop("bw") * 1e6 if "bw" in settings else None
    draft.link(link, a, b, rate=rate, **settings)


def _name(node: Value) -> str:
    return Value(node.path[0], node.origin, node.path).read(parse_node_name)


def _number_in(name: str) -> int | None:
    digits = re.search("[0-9]{1,18}", name)
    return int(digits[0]) if digits else None


def _hexadecimal_dpid(data: object) -> int:
    if isinstance(data, int):
        return parse_dpid(data)
    return parse_dpid("0x" + text(data).removeprefix("0x").replace(":", ""))


def _tc_delay(data: object) -> float:
    """To tc, a bare number is microseconds."""
    delay = text(data)
    return parse_delay(f"{delay}us" if delay[-1:].isdigit() else delay.replace("sec", "s"))
