"""httpx2 transports that send to the checked enclave, and to nothing else."""

import threading
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Generic, TypeVar

import anyio
import anyio.to_thread
import httpx2

from ._door import Pin
from ._session import NOT_CONNECTED, Session, final_errors

#: The enclave closes a connection after 120 idle seconds, and a request must not meet that on its way.
LIMITS = httpx2.Limits(max_connections=100, max_keepalive_connections=20, keepalive_expiry=60)

Pool = TypeVar("Pool", httpx2.HTTPTransport, httpx2.AsyncHTTPTransport)


class Pools(Generic[Pool]):
    """Connections to the newest key. Those to an earlier one stay until their responses have ended."""

    def __init__(self, kind: type[Pool]) -> None:
        self._kind: type[Pool] = kind
        self._pools: dict[bytes, Pool] = {}
        self._responses: Counter[bytes] = Counter()
        self._newest = b""
        self._lock = threading.Lock()

    def take(self, pin: Pin) -> Pool:
        with self._lock:
            if pin.certificate not in self._pools:
                self._pools[pin.certificate] = self._kind(verify=pin.context(), trust_env=False, limits=LIMITS)
            self._newest = pin.certificate
            self._responses[pin.certificate] += 1
            return self._pools[pin.certificate]

    def give_back(self, pin: Pin) -> list[Pool]:
        """Returns the pools to close."""
        with self._lock:
            self._responses -= Counter([pin.certificate])
            spent = self._pools.keys() - self._responses.keys() - {self._newest}
            return [self._pools.pop(certificate) for certificate in spent]

    def drain(self) -> list[Pool]:
        with self._lock:
            pools, self._pools = self._pools, {}
            return list(pools.values())


class Transport(httpx2.BaseTransport):
    def __init__(self, session: Session) -> None:
        self._session, self._pools = session, Pools(httpx2.HTTPTransport)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        pin, prepared = self._session.prepare(request, None)
        with final_errors():
            try:
                response = self._send(pin, prepared)
            except NOT_CONNECTED:
                pin, prepared = self._session.prepare(request, pin)
                response = self._send(pin, prepared)
        assert isinstance(response.stream, httpx2.SyncByteStream)
        response.stream = Body(response.stream, self._session.receive(request, response), lambda: self._release(pin))
        return response

    def _send(self, pin: Pin, request: httpx2.Request) -> httpx2.Response:
        pool = self._pools.take(pin)
        try:
            return pool.handle_request(request)
        except BaseException:
            self._release(pin)
            raise

    def _release(self, pin: Pin) -> None:
        for pool in self._pools.give_back(pin):
            pool.close()

    def close(self) -> None:
        for pool in self._pools.drain():
            pool.close()


class AsyncTransport(httpx2.AsyncBaseTransport):
    def __init__(self, session: Session) -> None:
        self._session, self._pools = session, Pools(httpx2.AsyncHTTPTransport)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        pin, prepared = await self._prepare(request, None)
        with final_errors():
            try:
                response = await self._send(pin, prepared)
            except NOT_CONNECTED:
                pin, prepared = await self._prepare(request, pin)
                response = await self._send(pin, prepared)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        kept = self._session.receive(request, response)
        response.stream = AsyncBody(response.stream, kept, lambda: self._release(pin))
        return response

    async def _prepare(self, request: httpx2.Request, failed: Pin | None) -> tuple[Pin, httpx2.Request]:
        return await anyio.to_thread.run_sync(self._session.prepare, request, failed, abandon_on_cancel=True)

    async def _send(self, pin: Pin, request: httpx2.Request) -> httpx2.Response:
        pool = self._pools.take(pin)
        try:
            return await pool.handle_async_request(request)
        except BaseException:
            await self._release(pin)
            raise

    async def _release(self, pin: Pin) -> None:
        for pool in self._pools.give_back(pin):
            with anyio.CancelScope(shield=True):
                await pool.aclose()

    async def aclose(self) -> None:
        for pool in self._pools.drain():
            await pool.aclose()


class Body(httpx2.SyncByteStream):
    def __init__(self, stream: httpx2.SyncByteStream, kept: list[bytes] | None, done: Callable[[], None]) -> None:
        self._stream, self._kept, self._done = stream, kept, done

    def __iter__(self) -> Iterator[bytes]:
        with final_errors():
            for piece in self._stream:
                if self._kept is not None:
                    self._kept.append(piece)
                yield piece

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._done()


class AsyncBody(httpx2.AsyncByteStream):
    def __init__(
        self, stream: httpx2.AsyncByteStream, kept: list[bytes] | None, done: Callable[[], Awaitable[None]]
    ) -> None:
        self._stream, self._kept, self._done = stream, kept, done

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with final_errors():
            async for piece in self._stream:
                if self._kept is not None:
                    self._kept.append(piece)
                yield piece

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await self._done()
