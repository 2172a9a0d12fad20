"""httpx2 transports that send to checked enclaves, and to nothing else."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread
import httpx2

from ._conversation import Unfinished
from ._door import Pin
from ._errors import Error
from ._pools import Pools
from ._search import DECLINED_HEADER, Found, Search
from ._session import NOT_CONNECTED, Session, add_piece, final_errors

T = TypeVar("T")


class Transport(httpx2.BaseTransport):
    def __init__(self, session: Session) -> None:
        self._session, self._pools = session, Pools(httpx2.HTTPTransport)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        search, body = self._session.search(request), bytearray()
        assert isinstance(request.stream, httpx2.SyncByteStream)
        for piece in request.stream:
            add_piece(body, piece)
        declined = None
        while True:
            try:
                found = search.next()
            except Error:
                if declined is None:
                    raise
                return declined
            response = self._offer(request, bytes(body), search, found)
            if response is None:
                continue
            if (why := response.headers.get(DECLINED_HEADER)) is None:
                search.taken(found)
                return response
            search.declined(found, why)
            declined = httpx2.Response(response.status_code, headers=response.headers, content=response.read())

    def _offer(self, request: httpx2.Request, body: bytes, search: Search, found: Found) -> httpx2.Response | None:
        """None if nothing was sent."""
        session, pin = self._session, found.pin
        for other in session.unfinished_elsewhere(pin):
            self._catch_up(other)
        prepared = session.prepare(request, body, pin, found.placement)
        self._pools.keep(pin, session.fleet.connection.addresses)
        with final_errors():
            try:
                response = self._send(pin, prepared)
            except NOT_CONNECTED as error:
                search.unsent(found, error)
                return None
        assert isinstance(response.stream, httpx2.SyncByteStream)
        done = partial(self._finish, pin, session.begin(found, response))
        response.stream = Body(response.stream, session.receive(request, response), done)
        return response

    def _finish(self, pin: Pin, unfinished: Unfinished | None) -> None:
        try:
            if unfinished:
                self._catch_up(unfinished)
                self._session.end(unfinished)
        finally:
            self._release(pin)

    def _catch_up(self, unfinished: Unfinished) -> None:
        answer = None
        if question := self._session.labels_request(unfinished):
            with suppress(httpx2.TransportError, OSError):
                answer = self._send(unfinished.pin, question)
                try:
                    answer.read()
                finally:
                    self._release(unfinished.pin)
        self._session.catch_up(unfinished, answer)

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


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await anyio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)


class AsyncTransport(httpx2.AsyncBaseTransport):
    def __init__(self, session: Session) -> None:
        self._session, self._pools = session, Pools(httpx2.AsyncHTTPTransport)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        search, body = self._session.search(request), bytearray()
        assert isinstance(request.stream, httpx2.AsyncByteStream)
        async for piece in request.stream:
            add_piece(body, piece)
        declined = None
        while True:
            try:
                found = await _in_thread(search.next)
            except Error:
                if declined is None:
                    raise
                return declined
            response = await self._offer(request, bytes(body), search, found)
            if response is None:
                continue
            if (why := response.headers.get(DECLINED_HEADER)) is None:
                search.taken(found)
                return response
            search.declined(found, why)
            declined = httpx2.Response(response.status_code, headers=response.headers, content=await response.aread())

    async def _offer(
        self, request: httpx2.Request, body: bytes, search: Search, found: Found
    ) -> httpx2.Response | None:
        """None if nothing was sent."""
        session, pin = self._session, found.pin
        for other in session.unfinished_elsewhere(pin):
            await self._catch_up(other)
        prepared = await _in_thread(session.prepare, request, body, pin, found.placement)
        self._pools.keep(pin, session.fleet.connection.addresses)
        with final_errors():
            try:
                response = await self._send(pin, prepared)
            except NOT_CONNECTED as error:
                search.unsent(found, error)
                return None
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        done = partial(self._finish, pin, session.begin(found, response))
        response.stream = AsyncBody(response.stream, session.receive(request, response), done)
        return response

    async def _finish(self, pin: Pin, unfinished: Unfinished | None) -> None:
        try:
            if unfinished:
                await self._catch_up(unfinished)
                self._session.end(unfinished)
        finally:
            await self._release(pin)

    async def _catch_up(self, unfinished: Unfinished) -> None:
        answer = None
        if question := await _in_thread(self._session.labels_request, unfinished):
            with suppress(httpx2.TransportError, OSError):
                answer = await self._send(unfinished.pin, question)
                try:
                    await answer.aread()
                finally:
                    await self._release(unfinished.pin)
        self._session.catch_up(unfinished, answer)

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
