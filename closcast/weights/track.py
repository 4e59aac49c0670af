"""The thread that runs one track's transfers, and leaves behind whoever holds one up.

A stream moves at the pace of its slowest receiver. One that falls silent while others wait is
told to stop. It keeps its pieces, and gets the rest when it has answered.
"""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import closing
from typing import cast

from closcast.agent.launch import SMALLEST_MTU
from closcast.errors import ClosCastError
from closcast.weights.desk import Desk, SubscriberConnection
from closcast.weights.place import interface_at
from closcast.weights.roster import FRONT, SUSPECT, Shipment
from closcast.weights.transfer import ParcelSender, TransferTerms

PATIENCE = 0.3
"""Seconds for which a silent member may keep others waiting. One TCP timeout fits in it."""
SLOWNESS = 4
"""That grows by so many times what the others took to answer, since all hosts may be busy."""
STANDSTILL = 3.0
"""Seconds for which any member may hold a transfer up, unless it is working on its pieces."""
TICK = 0.01
PAUSE, TURN = 0.9, 0.1
"""A track gives way to a busy earlier one for so long, and then shares the link for so long."""

_NO_UDP = "nothing arrives from it by UDP, which a firewall may be dropping"

log = logging.getLogger("closcast")


class Track:
    def __init__(self, number: int, desk: Desk, earlier: list[Track]) -> None:
        self._number, self._desk, self._earlier = number, desk, earlier
        self.is_sending = False
        self._said: set[str] = set()
        self._awaited: dict[int, SubscriberConnection] = {}
        """By rank, the members of this transfer that have yet to finish."""
        self._invited = self._is_cut_short = False
        self._answer_time = 0.0
        """The longest that an invitation has waited of late, among those that were answered."""
        self.thread = desk.start("closcast-track", self._serve)

    def _serve(self) -> None:
        while self._serve_next():
            pass

    def _serve_next(self) -> bool:
        desk, roster = self._desk, self._desk.roster
        with desk.changed:
            while desk.is_open and not (order := roster.next_order(self._number)):
                desk.changed.wait()
            if not desk.is_open or not order:
                return False
            roster.start(self._number, order)
            self._awaited = dict(enumerate(cast(list[SubscriberConnection], order.members), 1))
            self._invited = self._is_cut_short = False
        try:
            self._transfer(order)
        except (OSError, ClosCastError) as error:
            self._warn("error", f"sending {desk.place.name!r} again, since: {error}")
            time.sleep(PATIENCE)
        self.is_sending = False
        if desk.keeper and self._number != FRONT:
            desk.keeper.want(self._number, ())
        with desk.changed:
            for peer in self._awaited.values():
                if self._invited:
                    peer.channel.send("stop")
                else:
                    peer.owes_report = False
            roster.finish(self._number)
            desk.announce()
        return True

    def _transfer(self, order: Shipment) -> None:
        terms = self._terms()
        with closing(ParcelSender(terms, order.members[0].interface)) as sender:
            with self._desk.changed:
                self._invite(order, terms, sender.port)
                ready = {rank: (g.channel.there, g.port) for rank, g in self._awaited.items()}
            if ready:
                sender.start(ready, self._frames(order))
                self._send(sender)

    def _terms(self) -> TransferTerms:
        desk, peers = self._desk, list(self._awaited.values())
        group, settings = desk.place.group, desk.place.settings
        if len(peers) == 1:
            group = None
        elif desk.keeper and not group:
            ips = [peer.channel.there for peer in peers]
            if self._number != FRONT:
                desk.keeper.want(self._number, ips)
            group = desk.keeper.address(self._number, ips, exactly=self._number != FRONT)
        with desk.changed:
            present = [peer for peer in peers if peer in desk.roster.members]
            mtus = [min(peer.mtu, desk.place.mtu(peer.channel)) for peer in present]
        if group:  # It goes out on the link, even to members on this host.
            mtus.append(interface_at(peers[0].interface).mtu)
        mtu = max(SMALLEST_MTU, min(mtus, default=0) - desk.site.headroom)
        return TransferTerms(
            secrets.randbits(32), len(peers), mtu, settings.rate or desk.site.rate, group
        )

    def _invite(self, order: Shipment, terms: TransferTerms, port: int) -> None:
        """Returns when all who are still awaited are ready."""
        desk, self._invited = self._desk, True
        invitation = {
            "number": desk.roster.number_of(order.parcel),
            "label": order.parcel.label,
            "terms": terms,
            "port": port,
            "stay": self._number == FRONT or bool(terms.group and desk.place.group),
        }
        for rank, peer in self._awaited.items():
            peer.port = 0
            peer.channel.send("invitation", rank=rank, **invitation)
        late: list[int] = []
        since = start = time.monotonic()
        self._answer_time /= 2
        while desk.is_open:
            self._excuse()
            was_late, late = late, [rank for rank, each in self._awaited.items() if not each.port]
            if late != was_late:
                since = time.monotonic()
                self._answer_time = max(self._answer_time, since - start)
            if not late or time.monotonic() > since + self._patience(late):
                break
            desk.changed.wait(TICK)
        for rank in late:
            self._leave_behind(rank)

    def _frames(self, order: Shipment) -> Iterator[bytes | memoryview]:
        for index in order.indices():
            yield from filter(None, order.parcel.frame(index))
            if self._is_cut_short:
                return

    def _send(self, sender: ParcelSender) -> None:
        desk, since, paused_at = self._desk, time.monotonic(), time.monotonic()
        standing: object = None
        while self._awaited and desk.is_open:
            now = time.monotonic()
            if not any(track.is_sending for track in self._earlier):
                paused_at = now
            elif (now - paused_at) % (PAUSE + TURN) < PAUSE:
                time.sleep(TICK)
                since = now
                continue
            self.is_sending = sender.has_more
            sender.run(TICK)
            self._learn(sender)
            with desk.changed:
                for rank in self._excuse():
                    sender.forget(rank)
                self._is_cut_short = self._is_cut_short or desk.roster.has_newcomers(self._number)
                late = sender.laggards() if sender.has_more else list(self._awaited)
                if standing != (standing := (sender.sent, late)):
                    since = now
                for rank in self._overdue(sender, late, since, now):
                    sender.forget(rank)
                    if _is_unreachable(peer := self._awaited[rank], now):
                        peer.channel.send("refusal", reason=_NO_UDP)
                        peer.channel.hang_up()
                    self._leave_behind(rank)

    def _learn(self, sender: ParcelSender) -> None:
        for rank, mtu in sender.narrow_paths():
            if peer := self._awaited.get(rank):
                peer.mtu = min(peer.mtu, mtu)
        for rank in sender.deaf & self._awaited.keys():
            ip = self._awaited[rank].channel.there
            self._warn("deaf", f"multicast does not reach the subscriber at {ip}; using unicast")

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("closcast: %s", message)

    def _overdue(
        self, sender: ParcelSender, late: list[int], since: float, now: float
    ) -> list[int]:
        """Of those for whom the stream has waited `since`, the ones to wait for no longer."""
        if now < since + PATIENCE:
            return []
        patience = self._patience(late)
        idle = [r for r in late if now > max(since, self._awaited[r].worked_at) + patience]
        if now > since + STANDSTILL:
            return idle
        return [rank for rank in idle if now > sender.heard_at(rank) + patience]

    def _patience(self, late: list[int]) -> float:
        """It is short only if that helps somebody, and has not already failed this member."""
        roster = self._desk.roster
        members = roster.running[self._number].members
        if members[0].fruitless >= SUSPECT:
            return STANDSTILL
        present = sum(each.track == self._number and each in roster.members for each in members)
        is_urgent = present > len(late) or roster.holds_others_up(self._number)
        short = min(STANDSTILL, PATIENCE + SLOWNESS * self._answer_time)
        return short if is_urgent or self._desk.is_leaving else STANDSTILL

    def _excuse(self) -> list[int]:
        """Stop waiting for those who have reported or gone."""
        members = self._desk.roster.members
        done = [
            r for r, each in self._awaited.items() if not each.owes_report or each not in members
        ]
        for rank in done:
            del self._awaited[rank]
        return done

    def _leave_behind(self, rank: int) -> None:
        peer = self._awaited.pop(rank)
        peer.channel.send("stop")
        peer.track = None
        peer.fruitless += 1  # Any progress in its report wipes this out.
        self._desk.changed.notify_all()


def _is_unreachable(peer: SubscriberConnection, now: float) -> bool:
    """It has been awake through a standstill of its own, so it is UDP that fails."""
    return peer.fruitless >= SUSPECT and peer.channel.heard_at > now - STANDSTILL / 2
