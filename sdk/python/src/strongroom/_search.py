"""Finds the enclave for one request. It moves on only from an enclave that was sent nothing, or that declined."""

from __future__ import annotations

import hashlib
import queue
from collections.abc import Callable
from dataclasses import dataclass

from ._door import Pin
from ._errors import Error, Unavailable, UsageError
from ._fleet import Fleet, Member

PLACEMENT_HEADER, DECLINED_HEADER = "Strongroom-Placement", "Strongroom-Declined"
#: After this long the next address is tried too, and the first to answer gets the request.
PATIENCE_SECONDS = 0.3
#: A caller that moves loses its sessions, so its home gets longer.
PATIENCE_WITH_HOME_SECONDS = 5
#: An address may lead to a new enclave the next time, after a restart or behind a load balancer.
MAX_ROUNDS = 3
SPREAD, HOME = "spread", "home"


@dataclass(frozen=True)
class Found:
    member: Member
    pin: Pin
    #: None if there is no better place to go, so that the enclave takes the request if it can.
    placement: str | None


def rank(identity: str, address: str) -> bytes:
    """Where an address stands among a caller's homes, the lowest first."""
    return hashlib.sha256(f"{identity}\n{address}".encode(errors="replace")).digest()


def placement_for(path: str) -> str | None:
    """None if any enclave will do."""
    return {"tools": SPREAD, "caller": None, "secrets": None}.get(path.removeprefix("/").partition("/")[0], HOME)


class Search:
    def __init__(self, fleet: Fleet, path: str, placement: str | None, identify: Callable[[Pin], str]) -> None:
        self._fleet, self._path, self._identify = fleet, path, identify
        self._placement = HOME if path in fleet.stateful else placement
        #: In this round.
        self._tried: set[Member] = set()
        #: Those that would take the request if nobody else does, each with why it would rather not.
        self._reluctant: dict[Member, str] = {}
        #: An enclave lacked the tool, which is no reason for the caller's other sessions to move.
        self._is_visiting = False
        self._errors: list[Error] = []
        self._round, self._is_worth_another_round = 1, False

    def next(self) -> Found:
        """It blocks. If no address is left, a refusal is raised before an outage."""
        self._fleet.refresh()
        if holder := self._fleet.holder_of(self._path):
            return self._at_holder(*holder)
        while True:
            can_do_without = "retiring" in self._reluctant.values()
            if reached := self._first_to_answer(self._untried(), can_do_without):
                if not self._reluctant:
                    self._settle_at(reached[0])
                return Found(*reached, self._placement if len(self._fleet.members) > 1 else None)
            reluctant = sorted(self._reluctant, key=lambda member: self._reluctant[member] == "missing")
            if reached := self._first_to_answer(reluctant):
                return Found(*reached, None)
            if can_do_without:
                continue
            if not self._is_worth_another_round or self._round == MAX_ROUNDS:
                raise self._failure()
            self._tried, self._round, self._is_worth_another_round = set(), self._round + 1, False

    def taken(self, found: Found) -> None:
        if self._reluctant and not self._is_visiting:
            self._settle_at(found.member)

    def declined(self, found: Found, why: str) -> None:
        member = found.member
        if why == "stateful" and self._placement == SPREAD:
            self._fleet.stateful.add(self._path)
            self._placement, self._tried, self._reluctant, self._is_visiting = HOME, set(), {}, False
        elif why in ("retiring", "missing") and member not in self._reluctant:
            self._is_visiting |= why == "missing"
            self._tried.add(member)
            self._reluctant[member] = why
        else:
            self._is_worth_another_round |= why == "stopping"
            member.door.doubt(found.pin)
            member.shun()
            self._give_up_on(member)

    def unsent(self, found: Found, cause: Exception) -> None:
        """No byte of the request has left, as when the certificate is not the pinned one."""
        self._is_worth_another_round = True
        self._errors.append(Unavailable("connection", f"{found.member.address}: {cause!r}"))
        found.member.door.doubt(found.pin)
        self._give_up_on(found.member)

    def _at_holder(self, member: Member, key: str) -> Found:
        if self._round > MAX_ROUNDS:
            raise self._failure()
        self._round += 1
        pin = member.door.pin(self._fleet.connection)
        if pin.enclave.key != key:
            remedy = "fetch a receipt soon after its response"
            raise UsageError("no_receipt", f"the enclave that had this receipt has been replaced; {remedy}")
        return Found(member, pin, None)

    def _give_up_on(self, member: Member) -> None:
        self._reluctant.pop(member, None)
        self._tried.add(member)

    def _settle_at(self, member: Member) -> None:
        if self._placement == HOME:
            self._fleet.home = member

    def _untried(self) -> list[Member]:
        """The best first."""
        fleet = self._fleet
        members = [member for member in fleet.members if member not in self._tried]
        if len(members) < 2:
            return members
        if self._placement != HOME:
            return fleet.in_turn(members)
        if fleet.identity is None:
            # A person's token is not asked for until some enclave has been checked.
            fleet.identity = self._identify(Search(fleet, "", None, self._identify).next().pin)
        identity = fleet.identity
        return sorted(members, key=lambda member: (member is not fleet.home, rank(identity, member.address)))

    def _first_to_answer(self, members: list[Member], can_do_without: bool = False) -> tuple[Member, Pin] | None:
        """With `can_do_without`, it does not wait for those that are slow."""
        patience = PATIENCE_WITH_HOME_SECONDS if self._placement == HOME else PATIENCE_SECONDS
        answers: queue.SimpleQueue[tuple[Member, Pin | Exception]] = queue.SimpleQueue()
        waiting = 0
        while members or (waiting and not can_do_without):
            newest = members.pop(0) if members else None
            if newest:
                self._reach(newest, answers)
                waiting += 1
            try:
                member, outcome = answers.get(timeout=patience if newest else None)
            except queue.Empty:
                if newest:
                    newest.shun()
                continue
            if isinstance(outcome, Pin):
                self._fleet.note_turn(member)
                return member, outcome
            if not isinstance(outcome, Error):
                raise outcome
            waiting -= 1
            self._errors.append(outcome)
            self._give_up_on(member)
        return None

    def _reach(self, member: Member, answers: queue.SimpleQueue[tuple[Member, Pin | Exception]]) -> None:
        if len(self._fleet.members) > 1:
            self._fleet.reach(member, answers)
            return
        try:
            answers.put((member, member.door.pin(self._fleet.connection)))
        except Error as error:
            answers.put((member, error))

    def _failure(self) -> Error:
        # A refusal says more than another address's silence.
        for refusal in (error for error in self._errors if error.check != "connection"):
            return refusal
        causes = "; ".join(dict.fromkeys(error.message for error in self._errors))
        causes = causes or "the connection file has no address"
        remedy = "check the address, and that its launcher runs"
        return Unavailable("connection", f"no enclave answers, so nothing was sent: {causes}; {remedy}")
