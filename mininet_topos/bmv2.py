"""BMv2 as a lab's target: one `simple_switch_grpc` for each switch, driven through P4Runtime.

A switch starts without a program. The daemon dials its Unix socket and loads closcast's.
"""

from __future__ import annotations

import json
import shutil
import socket
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path
from typing import Any

from closcast.errors import ClosCastError
from closcast.fabric import Fabric
from closcast.p4program import BMV2_JSON, CPU_PORT, P4INFO
from closcast.rules.model import header

from .namespaces import search_path
from .offloads import GRO, GSO, TSO, switch_off
from .process import Process
from .target import Target
from .waiting import wait_until

_PROGRAM = "simple_switch_grpc"
_DEVICE_ID = 1
_FIRST_THRIFT_PORT = 19090
_RULE_TABLES = ("Route.rules0", "Route.rules1")
_REPLICAS = 65536
"""One for each of the program's treatments. BMv2's default is 4,096."""


class Bmv2(Target):
    headroom = header.MAX_BYTES
    shares_socket = False

    @classmethod
    def missing(cls) -> list[str]:
        lacks = []
        if not shutil.which(_PROGRAM, path=search_path()):
            lacks.append(
                f"BMv2's {_PROGRAM} is not installed: get the P4 project's package p4lang-bmv2, "
                "as https://github.com/p4lang/behavioral-model#installing-bmv2 describes"
            )
        if find_spec("finsy") is None:
            lacks.append("finsy is not installed: pip install 'closcast[p4]'")
        return lacks

    @classmethod
    def adapt(cls, fabric: Fabric) -> Fabric:
        switches = [replace(switch, programmable=True) for switch in fabric.switches]
        return Fabric(switches, fabric.hosts, fabric.links, fabric.shape)

    def daemon_options(self) -> dict[str, Any]:
        return {"target": "p4runtime", "p4runtime": self.lab.directory / "p4runtime.json"}

    def start(self) -> None:
        self._add_leads()
        names = [switch.name for switch in self.lab.fabric.switches]
        self._running = {name: self._launch(name) for name in names}
        addresses = {"version": 1, "switches": {name: self._address(name) for name in names}}
        self.daemon_options()["p4runtime"].write_text(json.dumps(addresses))
        for name in names:
            self._wait_for(name)

    def connect(self, controllers: Sequence[str]) -> None:
        """It is the daemon that dials."""

    def power_off(self, switch: str) -> None:
        self._running[switch].kill()
        self._socket(switch).unlink(missing_ok=True)

    def power_on(self, switch: str) -> None:
        self._running[switch] = self._launch(switch)
        self._wait_for(switch)

    def flows(self, switch: str) -> list[str]:
        import finsy
        import grpc  # type: ignore[import-untyped]
        from finsy.proto import p4r, p4r_grpc

        schema = finsy.P4Schema(P4INFO)
        wildcards = [finsy.P4TableEntry(table).encode(schema) for table in _RULE_TABLES]
        request = p4r.ReadRequest(device_id=_DEVICE_ID, entities=wildcards)
        with grpc.insecure_channel(f"unix:{self._socket(switch)}") as channel:
            try:
                replies = list(p4r_grpc.P4RuntimeStub(channel).Read(request))
            except grpc.RpcError as error:
                empty = grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNAVAILABLE
                if error.code() in empty:  # It has no program yet, or is powered off.
                    return []
                raise
        entries = [finsy.P4TableEntry.decode(e, schema) for r in replies for e in r.entities]
        return sorted(
            f"{e.table_id} priority={e.priority} {e.match_str(schema)} {e.action_str(schema)}"
            for e in entries
        )

    def group_entries(self, switch: str) -> list[str]:
        """The planner gives a programmable switch none."""
        return []

    def _add_leads(self) -> None:
        """Give BMv2 each port through a lead: a cable of its own, which never goes down.

        When an interface is taken down, libpcap blocks on it, and BMv2 stops reading every port.
        """
        wiring = self.lab.wiring
        mtu = wiring.mtu + self.headroom
        self._leads = {port: f"bmv2-{n}" for n, port in enumerate(wiring.switch_ports)}
        cables, joins = [], []
        for port, lead in self._leads.items():
            far = f"{lead}-far"
            cables.append(f"link add name {lead} mtu {mtu} up type veth peer name {far} mtu {mtu}")
            cables.append(f"link set dev {far} up")
            for source, sink in permutations([port.interface, far]):
                joins.append(f"qdisc add dev {source} clsact")
                joins.append(
                    f"filter add dev {source} ingress u32 match u32 0 0 "
                    f"action mirred egress redirect dev {sink}"
                )
        self.lab.run(["ip", "-batch", "-"], input="\n".join(cables))
        self.lab.run(["tc", "-batch", "-"], input="\n".join(joins))
        # With these offloads, libpcap sizes its ring for frames of 64 KiB, and holds only 32.
        with self.lab.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            for lead in self._leads.values():
                switch_off(handle, lead, TSO, GSO, GRO)

    def _launch(self, switch: str) -> Process:
        ports = [f"--interface={p.number}@{self._leads[p]}" for p in self.lab.wiring.ports[switch]]
        # A build with Thrift always listens on a TCP port, though only inside the lab.
        thrift = self._if_known("--thrift-port", _FIRST_THRIFT_PORT + self.lab.fabric.index[switch])
        general = ["--no-p4", f"--device-id={_DEVICE_ID}", *thrift, *ports]
        own = [
            f"--grpc-server-addr=unix:{self._socket(switch)}",
            f"--cpu-port={CPU_PORT}",
            *self._if_known("--max-l1-entries", _REPLICAS),
            *self._if_known("--max-l2-entries", _REPLICAS),
        ]
        return self.lab.start([_PROGRAM, *general, "--", *own])

    def _if_known(self, flag: str, value: int) -> list[str]:
        """Which flags BMv2 takes depends on its version, and on how it was built."""
        return [f"{flag}={value}"] if flag in self._usage else []

    @cached_property
    def _usage(self) -> str:
        return self.lab.run([_PROGRAM, "--help"], check=False).stdout

    def _wait_for(self, switch: str) -> None:
        process, path = self._running[switch], self._socket(switch)
        wait_until(lambda: path.exists() or process.poll() is not None, f"{process}")
        if process.poll() is not None:
            raise ClosCastError(process.failure())

    def _socket(self, switch: str) -> Path:
        return self.lab.directory / f"{self.lab.wiring.names[switch]}.grpc"

    def _address(self, switch: str) -> dict[str, Any]:
        return {
            "address": f"unix:{self._socket(switch)}",
            "device_id": _DEVICE_ID,
            "interfaces": {port.number: port.interface for port in self.lab.wiring.ports[switch]},
            "pipeline": str(self._pipeline(self.table_sizes.get(switch))),
        }

    def _pipeline(self, table_size: int | None) -> Path:
        """The program, with tables so small that the switch itself enforces a flow limit."""
        if table_size is None:
            return BMV2_JSON
        path = self.lab.directory / f"pipeline-{table_size}.json"
        if not path.exists():
            program = json.loads(BMV2_JSON.read_text())
            for table in (t for pipeline in program["pipelines"] for t in pipeline["tables"]):
                if table["name"] in _RULE_TABLES:
                    table["max_size"] = min(table["max_size"], table_size)
            path.write_text(json.dumps(program))
        return path
