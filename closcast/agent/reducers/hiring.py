"""How a job and its reducers find each other.

Rank 0 describes the job to the daemon, which hands that to those of the reducers that are waiting
for work. Each opens a port for the job, and all meet at the daemon to swap their ports. One that
is full says so there, and one that is frozen does not come.
"""

from __future__ import annotations

import secrets
from dataclasses import replace
from typing import Any, TypedDict

from closcast.agent import wire
from closcast.agent.job import Job
from closcast.agent.settings import Member
from closcast.client import Client
from closcast.collectives import Layout
from closcast.errors import ClosCastError

PATIENCE = 5.0
"""Seconds that a job's start waits for a reducer."""


class Brief(TypedDict):
    """What a reducer is told of a job."""

    version: int
    meeting: str
    number: int
    segment: int
    group_port: int
    timeout: float
    ranks: list[Member]
    layout: dict[str, Any]
    hosts: list[str]
    """The names of the layout's reducers."""


def hire(job: Job, daemon: Client, layout: Layout, hosts: list[str]) -> tuple[Layout, list[Member]]:
    """The layout with only the reducers that will serve the job, and these. For rank 0."""
    brief = Brief(
        version=wire.VERSION,
        meeting=f"reducers/{secrets.token_hex(8)}",
        number=job.number,
        segment=job.engine.endpoint.settings.segment,
        group_port=job.group_port,
        timeout=job.launch.timeout,
        ranks=job.members,
        layout=layout.document(),
        hosts=hosts,
    )
    answers: dict[str, Any] = dict.fromkeys(hosts, "it is not running")
    try:
        if asked := daemon.hire_reducers(hosts, dict(brief)):
            patience = min(PATIENCE, job.launch.timeout / 4)
            met = daemon.rendezvous(
                brief["meeting"], 0, 1 + len(asked), None, timeout=patience, partial=True
            )
            answers |= {h: it or "it does not answer" for h, it in zip(asked, met[1:], strict=True)}
    except ClosCastError as error:
        answers = dict.fromkeys(hosts, str(error))
    for host, answer in answers.items():
        if isinstance(answer, str):
            job.say_once("reducers", f"starting without the reducer {host}: {answer}")
    return serving(brief, answers)


def serving(brief: Brief, answers: dict[str, Any]) -> tuple[Layout, list[Member]]:
    """`answers` has each reducer's place, or why it does not serve. All sides go by this."""
    layout = Layout(**brief["layout"])
    found = {
        place: Member(*answers[host])
        for host, place in zip(brief["hosts"], layout.reducers, strict=True)
        if isinstance(answers.get(host), list)
    }
    return replace(layout, reducers=list(found)), list(found.values())
