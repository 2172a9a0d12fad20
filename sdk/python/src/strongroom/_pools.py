"""Keeps connections apart by the key that they are pinned to."""

import threading
from collections import Counter
from collections.abc import Container
from typing import Generic, TypeVar

import httpx2

from ._door import Pin

#: The enclave closes a connection after 120 idle seconds, and a request must not meet that on its way.
LIMITS = httpx2.Limits(max_connections=100, max_keepalive_connections=20, keepalive_expiry=60)

Pool = TypeVar("Pool", httpx2.HTTPTransport, httpx2.AsyncHTTPTransport)


class Pools(Generic[Pool]):
    """Connections to the newest key at each address. Those to an earlier one stay until their responses have ended."""

    def __init__(self, kind: type[Pool]) -> None:
        self._kind: type[Pool] = kind
        self._pools: dict[bytes, Pool] = {}
        self._responses: Counter[bytes] = Counter()
        self._newest: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def keep(self, pin: Pin, addresses: Container[str]) -> None:
        """This pin is now the newest at its address, and only these addresses are still in use."""
        with self._lock:
            self._newest = {address: newest for address, newest in self._newest.items() if address in addresses}
            self._newest[pin.address] = pin.certificate

    def take(self, pin: Pin) -> Pool:
        with self._lock:
            if pin.certificate not in self._pools:
                self._pools[pin.certificate] = self._kind(verify=pin.context(), trust_env=False, limits=LIMITS)
            self._responses[pin.certificate] += 1
            return self._pools[pin.certificate]

    def give_back(self, pin: Pin) -> list[Pool]:
        """Returns the pools to close."""
        with self._lock:
            self._responses -= Counter([pin.certificate])
            spent = self._pools.keys() - self._responses.keys() - set(self._newest.values())
            return [self._pools.pop(certificate) for certificate in spent]

    def drain(self) -> list[Pool]:
        with self._lock:
            pools, self._pools = self._pools, {}
            return list(pools.values())
