"""The client for plain code."""

from __future__ import annotations

import io
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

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


class Enclave(BaseEnclave):
    """One caller's conversation with an enclave, which is checked before anything is sent. Threads may share one."""

    def _open(self) -> None:
        self._client = self.http_client()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def check(self) -> TrustedEnclave:
        """Checks the enclave now. Every request does so by itself when it must."""
        return self._session.fresh_pin().enclave

    def caller(self) -> CallerInfo:
        return self._run(_calls.caller())

    def tools(self) -> list[dict[str, Any]]:
        return self.caller().tools

    def call(self, tool: str, arguments: Mapping[str, object] | None = None, *, check: bool = True) -> CallResult:
        """With `check=False`, a call that ran and failed is returned and not raised."""
        return self._run(_calls.call(self.conversation, tool, arguments, check))

    def files(self, volume: str | None = None) -> Files:
        """`volume` may be left out if the caller has only one."""
        return Files(self, volume)

    def receipt(self, of: httpx2.Response | str) -> Receipt:
        """Fetches the receipt of an agent's response. It waits for that response to end, so read it first."""
        return self._run(_calls.receipt(self.conversation, of))

    def set_secret(self, name: str, value: str | bytes) -> None:
        """Sets this caller's value of a `per_caller` secret."""
        self._run(_calls.set_secret(name, value))

    def delete_secret(self, name: str) -> None:
        self._run(_calls.delete_secret(name))

    def end_sandbox(self, agent: str) -> None:
        """The next request to that agent begins afresh."""
        self._run(_calls.end_sandbox(agent))

    def delete_my_data(self) -> None:
        """Ends this caller's work, and deletes all that is held for them."""
        self._run(_calls.delete_my_data())

    def openai_options(self, agent: str, path: str = "/v1") -> dict[str, Any]:
        """The arguments of `openai.OpenAI`."""
        return self._openai_options(agent, path, self.http_client())

    def websocket(self, agent: str, path: str = "/") -> WebSocketTarget:
        """Checks the enclave, and gives what a WebSocket library needs. Ask again for each connection."""
        return self._websocket(agent, path)

    def _run(self, steps: Steps[T]) -> T:
        response = None
        while True:
            try:
                step = steps.send(response)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            except ValueError as error:
                raise _calls.malformed(error) from error
            if isinstance(step, Request):
                response = self._client.send(build(self._client, step))
            else:
                time.sleep(step)


class Files:
    """A caller's files in one volume."""

    def __init__(self, enclave: Enclave, volume: str | None) -> None:
        self._run = enclave._run
        self._place = partial(Place, enclave.conversation, volume)

    def put(self, path: str, data: bytes | str | BinaryIO) -> int:
        """All or nothing. Gives the file's size."""
        return self._run(self._place(path).put(data))

    def get(self, path: str) -> bytes:
        sink = io.BytesIO()
        self.get_into(path, sink)
        return sink.getvalue()

    def get_into(self, path: str, sink: BinaryIO) -> int:
        return self._run(self._place(path).get(sink))

    def list(self, path: str = "", *, recursive: bool = True) -> list[FileEntry]:
        return self._run(self._place(path).entries(recursive))

    def delete(self, path: str, *, recursive: bool = False) -> None:
        self._run(self._place(path).delete(recursive))
