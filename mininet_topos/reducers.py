"""A lab's reducers: one `closcast reducer` on each host that the fabric calls one."""

import sys

from closcast.client import Client
from closcast.errors import ClosCastError

from .process import Process
from .site import Site
from .waiting import wait_until


def start(lab: Site, api: str) -> dict[str, Process]:
    command = [sys.executable, "-P", "-m", "closcast", "reducer", "--api", api]
    return {name: lab[name].start(command) for name in lab.fabric.reducers}


def wait_running(reducers: dict[str, Process], client: Client) -> None:
    def are_running() -> bool:
        for process in reducers.values():
            if process.poll() is not None:
                raise ClosCastError(process.failure())
        return all(each["running"] for each in client.reducers())

    wait_until(are_running, "the reducers", 120)
