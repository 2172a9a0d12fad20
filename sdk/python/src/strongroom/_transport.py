"""httpx2 transports that send to the checked enclave, and to nothing else."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

import anyio
import anyio.to_thread
import httpx2

from ._door import Pin
from ._pools import Pools
from ._session import NOT_CONNECTED, Session, final_errors, labels_request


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
        done = partial(self._finish, pin, labels_request(prepared, response))
        response.stream = Body(response.stream, self._session.receive(request, response), done)
        return response

    def _finish(self, pin: Pin, question: httpx2.Request | None) -> None:
        try:
            if question and (pool := self._pools.get(pin)):
                with suppress(httpx2.TransportError, OSError):
                    answer = pool.handle_request(question)
                    self._session.learn_labels(answer.headers)
                    answer.read()
        finally:
            self._release(pin)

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
        done = partial(self._finish, pin, labels_request(prepared, response))
        response.stream = AsyncBody(response.stream, self._session.receive(request, response), done)
        return response

    async def _finish(self, pin: Pin, question: httpx2.Request | None) -> None:
        try:
            if question and (pool := self._pools.get(pin)):
                with suppress(httpx2.TransportError, OSError):
                    answer = await pool.handle_async_request(question)
                    self._session.learn_labels(answer.headers)
                    await answer.aread()
        finally:
            await self._release(pin)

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
