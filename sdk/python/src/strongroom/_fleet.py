"""The enclaves of a connection file: which of them answer, whose turn it is, and where the caller's sessions are."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import random
import threading
import time

from ._connection import Connection
from ._door import Door, Pin
from ._errors import UsageError
from ._reading import FilePath

#: An address that is passed over is tried again this often, beside the calls.
REVISIT_SECONDS = 1
MAX_RECEIPTS = 4096


class Member:
    def __init__(self, address: str) -> None:
        self.address, self.door = address, Door(address)
        #: Below every real turn, and random, so that short programs do not all begin at one address.
        self.last_turn = -random.SystemRandom().random()
        #: It has failed, declined or been slow, so it comes last.
        self.is_shunned = False
        #: Attempts to reach it that are under way.
        self.attempts = 0
        self.last_attempt = 0.0

    def shun(self) -> None:
        self.is_shunned, self.last_attempt = True, time.monotonic()


class Fleet:
    """Threads may share one."""

    def __init__(self, source: Connection | FilePath) -> None:
        self._path = None if isinstance(source, Connection) else os.path.abspath(source)
        self._stamp = self._stamp_of_file()
        self.connection = source if isinstance(source, Connection) else Connection.load(source)
        self.members: list[Member] = []
        self._list_members()
        #: Where the caller's sessions are, once a request has needed one.
        self.home: Member | None = None
        #: What ranks the caller's homes.
        self.identity: str | None = None
        #: The paths of the tools that an enclave has said belong at home.
        self.stateful: set[str] = set()
        self._receipts: dict[str, tuple[Member, str]] = {}
        self._turns = itertools.count(1)
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Follows the file, and tries the shunned members again without waiting for them."""
        with self._lock:
            self._follow_file()
            rested = time.monotonic() - REVISIT_SECONDS
            due = [it for it in self.members if it.is_shunned and not it.attempts and it.last_attempt <= rested]
        for member in due if len(self.members) > 1 else ():
            self.reach(member, queue.SimpleQueue())

    def reach(self, member: Member, answers: queue.SimpleQueue[tuple[Member, Pin | Exception]]) -> None:
        """In a thread of its own, so that a slow member's health is learnt though another has got the request."""

        def attempt() -> None:
            outcome: Pin | Exception
            try:
                outcome = member.door.pin(self.connection, must_answer=True)
            except Exception as error:  # noqa: BLE001 - the thread that waits raises it
                outcome = error
            with self._lock:
                member.attempts -= 1
                member.is_shunned, member.last_attempt = not isinstance(outcome, Pin), time.monotonic()
            answers.put((member, outcome))

        with self._lock:
            member.attempts += 1
        threading.Thread(target=attempt, name=f"strongroom {member.address}", daemon=True).start()

    def in_turn(self, members: list[Member]) -> list[Member]:
        """The longest unused first. Requests that come together take different turns."""
        with self._lock:
            members = sorted(members, key=lambda member: (member.is_shunned, member.last_turn))
            self.note_turn(members[0])
        return members

    def note_turn(self, member: Member) -> None:
        member.last_turn = next(self._turns)

    def note_receipt(self, path: str, member: Member, pin: Pin) -> None:
        """Each enclave numbers its receipts from 1, so one must be fetched where it was promised."""
        with self._lock:
            self._receipts.pop(path, None)
            self._receipts[path] = member, pin.enclave.key
            if len(self._receipts) > MAX_RECEIPTS:
                del self._receipts[next(iter(self._receipts))]

    def holder_of(self, receipt: str) -> tuple[Member, str] | None:
        """With the enclave's key."""
        return self._receipts.get(receipt)

    def _list_members(self) -> None:
        known = {member.address: member for member in self.members}
        self.members = [known.get(address) or Member(address) for address in dict.fromkeys(self.connection.addresses)]

    def _stamp_of_file(self) -> tuple[int, int, int] | None:
        if self._path is not None:
            with contextlib.suppress(OSError, ValueError):
                found = os.stat(self._path)
                return found.st_ino, found.st_size, found.st_mtime_ns
        return None

    def _follow_file(self) -> None:
        """`push` and `up` rewrite the file. It never leads into another mode or deployment."""
        stamp = self._stamp_of_file()
        if self._path is None or stamp == self._stamp or not os.path.isfile(self._path):
            return
        try:
            newer = Connection.load(self._path)
        except UsageError:
            return
        self._stamp = stamp
        if (newer.mode, newer.name) == (self.connection.mode, self.connection.name):
            has_dropped_a_key = not set(self.connection.broker_keys) <= set(newer.broker_keys)
            self.connection = newer
            for member in self.members if has_dropped_a_key else ():
                member.door.doubt()
            self._list_members()
