"""The client for async code."""

from __future__ import annotations

import io
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import anyio
import anyio.to_thread
import httpx2

from . import _calls
from ._base import BaseEnclave, WebSocketTarget, build
from ._calls import CallerInfo, CallResult, Request, Steps
from ._files import FileEntry, Place
from ._receipt import Receipt
from ._token import TrustedEnclave

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class AsyncEnclave(BaseEnclave):
    """As `Enclave`, whose methods say what each of these does. Tasks of one event loop may share one."""

    def _open(self) -> None:
        self._client = self.async_http_client()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._client.aclose()

    async def check(self) -> TrustedEnclave:
        return (await anyio.to_thread.run_sync(self._session.fresh_pin, abandon_on_cancel=True)).enclave

    async def caller(self) -> CallerInfo:
        return await self._run(_calls.caller())

    async def tools(self) -> list[dict[str, Any]]:
        return (await self.caller()).tools

    async def call(self, tool: str, arguments: Mapping[str, object] | None = None, *, check: bool = True) -> CallResult:
        return await self._run(_calls.call(self.conversation, tool, arguments, check))

    def files(self, volume: str | None = None) -> AsyncFiles:
        return AsyncFiles(self, volume)

    async def receipt(self, of: httpx2.Response | str) -> Receipt:
        return await self._run(_calls.receipt(self.conversation, of))

    async def set_secret(self, name: str, value: str | bytes) -> None:
        await self._run(_calls.set_secret(name, value))

    async def delete_secret(self, name: str) -> None:
        await self._run(_calls.delete_secret(name))

    async def end_sandbox(self, agent: str) -> None:
        await self._run(_calls.end_sandbox(agent))

    async def delete_my_data(self) -> None:
        await self._run(_calls.delete_my_data())

    def openai_options(self, agent: str, path: str = "/v1") -> dict[str, Any]:
        """The arguments of `openai.AsyncOpenAI`."""
        return self._openai_options(agent, path, self.async_http_client())

    async def websocket(self, agent: str, path: str = "/") -> WebSocketTarget:
        return await anyio.to_thread.run_sync(self._websocket, agent, path, abandon_on_cancel=True)

    async def _run(self, steps: Steps[T]) -> T:
        response = None
        while True:
            try:
                step = steps.send(response)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            except ValueError as error:
                raise _calls.malformed(error) from error
            if isinstance(step, Request):
                response = await self._client.send(build(self._client, step))
            else:
                await anyio.sleep(step)


class AsyncFiles:
    """A caller's files in one volume."""

    def __init__(self, enclave: AsyncEnclave, volume: str | None) -> None:
        self._run = enclave._run
        self._place = partial(Place, enclave.conversation, volume)

    async def put(self, path: str, data: bytes | str | BinaryIO) -> int:
        return await self._run(self._place(path).put(data))

    async def get(self, path: str) -> bytes:
        sink = io.BytesIO()
        await self.get_into(path, sink)
        return sink.getvalue()

    async def get_into(self, path: str, sink: BinaryIO) -> int:
        return await self._run(self._place(path).get(sink))

    async def list(self, path: str = "", *, recursive: bool = True) -> list[FileEntry]:
        return await self._run(self._place(path).entries(recursive))

    async def delete(self, path: str, *, recursive: bool = False) -> None:
        await self._run(self._place(path).delete(recursive))
