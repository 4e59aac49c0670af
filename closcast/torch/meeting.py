"""How the ranks of a process group swap cards through its store.

A store outlives a group that is destroyed, and torchrun's outlives a failed attempt, so it may
hold any part of an earlier meeting. Rank 0 therefore calls each meeting by a random name. The
others answer whichever name they find, and accept only a list of cards that holds their own.
"""

from __future__ import annotations

import json
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from closcast.agent import interfaces
from closcast.agent.job import Card
from closcast.agent.launch import Launch
from closcast.agent.shared import host_identity
from closcast.errors import ClosCastError
from closcast.fabric.names import some

FIRST_PAUSE, LONGEST_PAUSE = 0.001, 0.1


def locate(store: Store, launch: Launch) -> Launch:
    """The launch, with a `master` that shows the way to the other machines, if there are any.

    A store says little of where the ranks are: it may be a file, or listen at `localhost` for
    rank 0. So the ranks first tell each other. On one machine they stay on the loopback interface.
    """
    inner = store
    while isinstance(inner, PrefixStore):
        inner = inner.underlying_store
    known = [inner.host if isinstance(inner, TCPStore) else None, launch.master]
    address = next(filter(None, map(interfaces.facing, filter(None, known))), None)
    machine = host_identity().rpartition("/")[0]
    note: Any = {"name": secrets.token_hex(8), "machine": machine, "address": address}
    notes: list[Any] = meet(PrefixStore("places", store), launch, note)
    if all(each["machine"] == machine for each in notes):
        return launch
    ways = [address, *(each["address"] for each in notes), socket.gethostname()]
    address = next(filter(None, map(interfaces.facing, filter(None, ways))), None)
    return replace(launch, master=address or interfaces.outward().address)


def meet(store: Store, launch: Launch, card: Card) -> list[Card]:
    ours = PrefixStore(f"closcast/{launch.identity}", store)
    return (_answer if launch.rank else _call)(ours, launch, card)


def _call(store: Store, launch: Launch, card: Card) -> list[Card]:
    name = card["name"]
    keys = {rank: f"{name}/{rank}" for rank in range(1, launch.size)}
    store.set("meeting", name)
    for _ in _attempts(launch.timeout):
        if store.check(list(keys.values())):
            cards = [card, *(json.loads(store.get(key)) for key in keys.values())]
            store.set(f"{name}/all", json.dumps(cards))
            return cards
    missing = [str(rank) for rank, key in keys.items() if not store.check([key])]
    raise ClosCastError(f"these ranks did not join the group in time: {some(missing, 16)}")


def _answer(store: Store, launch: Launch, card: Card) -> list[Card]:
    answered = None
    for _ in _attempts(launch.timeout):
        if not store.check(["meeting"]):
            continue
        if (name := store.get("meeting").decode()) != answered:
            store.set(f"{name}/{launch.rank}", json.dumps(card))
            answered = name
        if store.check([f"{name}/all"]):
            cards: list[Card] = json.loads(store.get(f"{name}/all"))
            if card in cards:
                return cards
    raise ClosCastError(
        f"rank {launch.rank} waited {launch.timeout:g} s for the group to form: a rank did not "
        "start, or the store at MASTER_ADDR and MASTER_PORT belongs to another job"
    )


def _attempts(seconds: float) -> Iterator[None]:
    deadline, pause = time.monotonic() + seconds, FIRST_PAUSE
    while time.monotonic() < deadline:
        yield
        time.sleep(pause := min(pause * 1.25, LONGEST_PAUSE))
