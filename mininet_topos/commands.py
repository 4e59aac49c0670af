"""The commands `lab`, `run`, `doctor` and `demo`, which join the command line as entry points."""

from __future__ import annotations

import math
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from closcast.cli.hosts import or_on_hosts
from closcast.cli.options import PERCENT, json_option, print_json, seed_option
from closcast.errors import ClosCastError

if TYPE_CHECKING:
    from .lab import Lab
    from .process import Process

_GRACE_SECONDS = 3
_PAGE = "Serve the live page on this loopback port; 0 picks one, as the prompt does."

_OWN_OPTIONS = ("command", "ranks", "keep_going")
_target_option = click.option(
    "--target", default="ovs", show_default=True, metavar="NAME", help="ovs, bmv2 or dummy."
)
_datapath_option = click.option(
    "--datapath",
    type=click.Choice(["auto", "kernel", "userspace"]),
    default="auto",
    show_default=True,
    help="Where Open vSwitch forwards. auto: in the kernel, if its module is loaded.",
)


def _lab_options(command: Callable[..., None]) -> Callable[..., None]:
    """Starts the lab, and passes it on as `running`."""

    @_target_option
    @_datapath_option
    @click.option("--encoding", metavar="NAME", help="auto, exact, bitmap, prefix, merge, ...")
    @click.option("--flow-budget", type=click.IntRange(1), metavar="N", help="For each switch.")
    @click.option("--group-budget", type=click.IntRange(0), metavar="N", help="For each switch.")
    @click.option("--groups", metavar="FILE", help="Groups to install.")
    @click.option("--app", metavar="FILE", multiple=True, help="Your own os-ken application.")
    @click.option("--serve", metavar="FLAGS", default="", help="More flags for `closcast serve`.")
    @click.option("--discover", is_flag=True, help="Let the daemon find the fabric by itself.")
    @click.option("--daemon/--no-daemon", default=True, help="Without, bring your own controller.")
    @click.option("--daemons", type=int, default=1, metavar="N", help="One active, and standbys.")
    @click.option("--bfd", is_flag=True, help="Run BFD on the links between switches.")
    @click.option("--lossy-links", is_flag=True, help="Allow the prompt's `degrade A B PERCENT`.")
    @click.option("--loss", type=PERCENT, default="0", help="At each host.")
    @click.option("--mtu", type=int, default=1500, show_default=True, help="Of each host.")
    @click.option("--page", "page_port", type=click.IntRange(0, 65535), metavar="PORT", help=_PAGE)
    @wraps(command)
    def started(fabric: str, serve: str, loss: float, **settings: Any) -> None:
        import shlex

        from .lab import Lab

        own = {key: settings.pop(key) for key in _OWN_OPTIONS if key in settings}
        try:
            daemon_args = shlex.split(serve)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--serve") from None
        if settings["page_port"] is None and not own["command"]:
            settings["page_port"] = 0
        with Lab(fabric, daemon_args=daemon_args, **settings) as running:
            if running.datapath:
                click.echo(f"Open vSwitch is on the {running.datapath} datapath.", err=True)
            if loss:
                running.loss(loss)
            if settings["daemon"] and running.page:
                click.echo(f"The live page: {running.page}", err=True)
                click.echo(f"From another terminal: export CLOSCAST_API={running.api}", err=True)
            command(running, **own)

    return started


@click.command()
@click.argument("fabric")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@_lab_options
def lab(running: Lab, command: tuple[str, ...]) -> None:
    """Start FABRIC in Mininet, with its daemon: Mininet's prompt, or COMMAND.

    COMMAND runs among the switches, where `closcast`, `ovs-ofctl` and `on HOST ...` reach the lab.
    The lab ends with it, and its exit status is ours.

    \b
    Example:
      closcast lab fattree:k=4
      closcast lab fattree:k=4 -- on h1 ping -c 3 h16
    """
    if not command:
        running.prompt()
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's: it may want to go on.
    words = [*running._namespaces.enter(), "env", "--default-signal=INT", *command]
    status = subprocess.call(words, env=running._variables())
    sys.exit(status if status >= 0 else 128 - status)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--lab", "fabric", metavar="FABRIC", help="A spec or a file.")
@click.option("-n", "ranks", type=click.IntRange(1), metavar="N", help="Ranks; one on each host.")
@click.option("--keep-going", is_flag=True, help="Let the other ranks finish when one fails.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@or_on_hosts
@_lab_options
def run(running: Lab, command: tuple[str, ...], ranks: int | None, keep_going: bool) -> None:
    """Run COMMAND as a job, with one rank on each host of a new lab, or on each of --hosts.

    Ranks get RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT; in a lab also your files,
    your environment and GLOO_SOCKET_IFNAME. The first to fail ends the job.

    \b
    Example:
      closcast run --lab leafspine:spines=2,leaves=2,hosts=2,rate=20Mbit -- python train.py
      closcast run --hosts node1,node2 --multicast -- python train.py
    """
    from .ranks import first_failure

    job = running.launch(command, ranks, capture_output=False)
    try:
        failed = first_failure(job, timeout=math.inf)
        _await(job, math.inf if keep_going else 0)
    except KeyboardInterrupt:
        _end(job, signal.SIGINT)
        raise
    if failed is not None:
        _await(job)  # Others that fail with it may have something to say.
        _end(job, signal.SIGTERM)
        raise ClosCastError(f"rank {failed}: {job[failed].failure()}")


def _end(job: list[Process], number: int) -> None:
    for rank in job:
        rank.send_signal(number)
    _await(job)


def _await(job: list[Process], seconds: float = _GRACE_SECONDS) -> None:
    from .waiting import wait_until

    with suppress(TimeoutError):
        wait_until(lambda: None not in [rank.poll() for rank in job], "ranks", seconds)


@click.command()
@_target_option
@json_option
def doctor(target: str, as_json: bool) -> None:
    """Say what this machine lacks for a lab, and the fix.

    Exits with 1 if no lab of that target can start.

    \b
    Example:
      closcast doctor
    """
    from .doctor import default_datapath, examine

    findings = examine(target)
    ok = not any(finding.problems for finding in findings if finding.required)
    if as_json:
        checks = [finding._asdict() for finding in findings]
        print_json({"ok": ok, "datapath": default_datapath(target), "checks": checks})
    else:
        for finding in findings:
            verdict = "ok" if not finding.problems else "MISSING" if finding.required else "absent"
            click.echo(f"{verdict:8}{finding.feature}")
            for problem in finding.problems:
                click.echo(f"{'':10}{problem}")
    sys.exit(0 if ok else 1)


@click.command()
@_target_option
@_datapath_option
@seed_option
@json_option
def demo(target: str, datapath: str, seed: int, as_json: bool) -> None:
    """The whole job on a 16-host Clos: more groups than exact rules fit, then collectives.

    \b
    Example:
      closcast demo
    """
    from .demo import run_demo, show

    result = run_demo(target, datapath, seed, lambda line: click.echo(line, err=True))
    (print_json if as_json else show)(result)
    sys.exit(0 if result["ok"] else 1)
