"""The name that requests share, and the labels that the enclave has given them."""

import re
import secrets
import threading
from collections.abc import Iterable
from dataclasses import dataclass

from ._door import Pin
from ._errors import UsageError

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
NAME_HEADER, LABELS_HEADER = "Strongroom-Conversation", "Strongroom-Labels"


@dataclass(frozen=True, eq=False)
class Unfinished:
    """An agent goes on reading after its response's head has left, and only its enclave knows the labels of that."""

    pin: Pin
    #: All that the enclave's build can give.
    at_most: frozenset[str]


class Conversation:
    """Labels are only ever added. To go on in another process, store `name` and `labels` and give them here."""

    def __init__(self, name: str | None = None, labels: Iterable[str] = ()) -> None:
        self._name = secrets.token_urlsafe(16) if name is None else name
        self._labels = frozenset(labels)
        self._lock = threading.Lock()
        self._unfinished: set[Unfinished] = set()
        #: Nothing tells when a WebSocket ends, or what was read on it, so from then on every call stays at its enclave.
        self._has_had_socket = False
        if isinstance(labels, str) or not all(NAME.fullmatch(text) for text in (self._name, *self._labels)):
            rule = "up to 64 letters, digits, `-` and `_`"
            raise UsageError("usage", f"a conversation takes a name and a list of labels, each of {rule}")

    @property
    def name(self) -> str:
        return self._name

    @property
    def labels(self) -> frozenset[str]:
        return self._labels

    def add_labels(self, labels: Iterable[str]) -> None:
        """Text that is no label's name is left out, as it could not be sent."""
        with self._lock:
            self._labels |= {label for label in map(str.strip, labels) if NAME.fullmatch(label)}

    def headers(self) -> dict[str, str]:
        labels = ",".join(sorted(self._labels))
        return {NAME_HEADER: self._name} | ({LABELS_HEADER: labels} if labels else {})

    def __repr__(self) -> str:
        return f"Conversation({self._name!r}, {sorted(self._labels)!r})"
