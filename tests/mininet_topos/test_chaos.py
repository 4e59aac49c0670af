"""Whatever happens, in whatever order, the switches end up right and every member is served."""

import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest

from closcast.errors import ClosCastError, RefusedError
from closcast.mininet_topos.probe import PORT, probe

SEEDS = os.environ.get("CLOSCAST_CHAOS_SEEDS", "1").split()
STEPS = 50
BUDGET = 52
"""Several failures push groups out of these tables, and one does not."""


class Chaos:
    """Does things to a lab without waiting for their effects, and remembers who is a member."""

    def __init__(self, lab, seed):
        self.lab, self.chance = lab, random.Random(seed)
        self.hosts = [host.name for host in lab.hosts]
        self.trunks = [(k.a, k.b) for k in lab.fabric.links if not {k.a, k.b} & set(self.hosts)]
        self.upper = [s.name for s in lab.fabric.switches if not s.name.startswith("leaf")]
        self.cut, self.off = [], []
        self.declared, self.sockets = {}, {"239.77.0.1": {}, "239.77.0.2": {}}
        self.senders = {}
        for number in range(40):
            receivers = self.chance.sample(self.hosts, 6)
            senders = self.chance.sample(self.hosts, 1 + number % 2)
            address = lab.add_group(f"g{number}", receivers, senders)
            self.declared[address], self.senders[address] = set(receivers), senders

    def run(self):
        actions = {self.ask: 8, self.igmp: 4, self.link: 5, self.switch: 2, self.reboot: 1}
        script = self.chance.choices(list(actions), actions.values(), k=STEPS)
        alone = len(self.lab.daemons) == 1
        script += (
            [self.crash] * 2 if alone else [self.crash, self.freeze, self.cut_off, self.outage]
        )
        script += [self.stall, self.starve]
        self.chance.shuffle(script)
        for action in script:
            print(action.__name__, action())

    def ask(self):
        address, host = self.chance.choice(list(self.declared)), self.chance.choice(self.hosts)
        members = self.declared[address]
        if members == {host}:
            return None
        try:
            (self.lab.client.leave if host in members else self.lab.client.join)(address, host)
        except RefusedError:  # Failures may have filled a table. Then nothing must have changed.
            return address, host, "refused"
        except ClosCastError as error:  # The switches may be away, but the change must stand.
            assert "accepted, but not installed" in str(error)
        members ^= {host}
        return address, host

    def igmp(self):
        address, host = self.chance.choice(list(self.sockets)), self.chance.choice(self.hosts[::2])
        if member := self.sockets[address].pop(host, None):
            member.close()
        else:
            self.sockets[address][host] = self.lab[host].join(address, PORT)
        return address, host

    def link(self):
        fail = self.chance.choice([self.lab.fail_link, self.lab.fail_link, self.lab.silence_link])
        return self.toggle(self.cut, self.trunks, 3, fail, self.lab.restore_link)

    def switch(self):
        choices = [(name,) for name in self.upper]
        return self.toggle(self.off, choices, 1, self.lab.fail_switch, self.lab.restore_switch)

    def toggle(self, failed, choices, most, fail, restore):
        if len(failed) == most:
            restore(*failed.pop(0))
        else:
            failed.append(self.chance.choice([one for one in choices if one not in failed]))
            fail(*failed[-1])
        return failed

    def reboot(self):
        names = [s.name for s in self.lab.fabric.switches if (s.name,) not in self.off]
        self.lab.reboot_switch(name := self.chance.choice(names))
        return name

    def crash(self):
        daemon = self.active()
        daemon.kill()
        self.link()  # The world moves on while the daemon is away.
        self.igmp()
        daemon.start(wait=False)
        daemon.wait_listening()

    def freeze(self):
        daemon = self.active()
        daemon.send_signal(signal.SIGSTOP)
        self.link()
        self.ask()
        daemon.send_signal(signal.SIGCONT)

    def stall(self):
        """For longer than a switch is waited for, or a member, or the lease."""
        daemon = self.active()
        daemon.send_signal(signal.SIGSTOP)
        self.link()
        self.igmp()
        time.sleep(2.5)
        daemon.send_signal(signal.SIGCONT)

    def starve(self):
        """The daemon gets a tenth of a processor. Busy processes would starve other tests too."""

        def throttle():
            while not over.wait(0.02):
                daemon.send_signal(signal.SIGSTOP)
                time.sleep(0.18)
                daemon.send_signal(signal.SIGCONT)

        daemon, over = self.active(), threading.Event()
        (thread := threading.Thread(target=throttle)).start()
        try:
            return self.link(), self.igmp(), self.ask()
        finally:
            over.set()
            thread.join()

    def cut_off(self):
        daemon = self.active()
        daemon.cut_off(switches=False)
        self.link()
        self.ask()
        daemon.reconnect()

    def outage(self):
        self.lab.database.stop()
        self.link()
        self.igmp()
        self.lab.database.start()

    def active(self):
        return self.lab.wait_until(lambda: self.lab.active, "a daemon to be in charge")

    def heal(self):
        while self.off:
            self.lab.restore_switch(*self.off.pop())
        while len(self.cut) > 1:  # One failed link cuts nobody off.
            self.lab.restore_link(*self.cut.pop())

    def members(self):
        joined = {address: set(held) for address, held in self.sockets.items() if held}
        return self.declared | joined

    def settled(self):
        with suppress(ClosCastError):
            status = self.lab.client.status()
            known = {g["address"]: set(g["receivers"]) for g in self.lab.client.groups()}
            known = {address: hosts for address, hosts in known.items() if hosts}
            same = known == self.members() and len(status["links"]) == len(self.cut)
            return same and status["settled"] and not status["refused"]

    def picture(self):
        """The plan and the switches at one moment, or None if a rule changed meanwhile."""
        lab, client = self.lab, self.lab.client
        before = client.status()["changes_sent"]
        differences, tables = client.differences(), client.tables()
        planned = {name: (len(table.rules), len(table.groups)) for name, table in tables.items()}
        held = {name: (len(lab.flows(name)), len(lab.group_entries(name))) for name in tables}
        is_still = self.settled() and client.status()["changes_sent"] == before
        return (differences, planned, held) if is_still else None


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("daemons", [1, 2])
def test_the_fabric_recovers_from_anything(start_lab, daemons, seed):
    timers = {"flap_hold": 0, "switch_timeout": 2, "query_interval": 2, "leave_time": 0.2}
    lab = start_lab("fattree:k=4", daemons=daemons, flow_budget=BUDGET, **timers)
    chaos = Chaos(lab, seed)
    chaos.run()
    chaos.heal()
    lab.wait_until(chaos.settled, "the daemon to catch up", 60)

    differences, planned, held = lab.wait_until(chaos.picture, "the rules to stand still", 60)
    assert (differences, held) == ([], planned)
    assert all(flows <= BUDGET for flows, _ in held.values())
    members = chaos.members()
    sends = [(s, address) for address in members for s in chaos.senders.get(address, ["h2", "h16"])]
    for one in probe(lab, sends):
        wanted = Counter(members[one.address] - {one.sender})
        assert {host: one.received[host] for host in wanted} == wanted
        assert one.link_bytes == one.predicted.link_bytes
    assert not any("Traceback" in daemon.log for daemon in lab.daemons)
