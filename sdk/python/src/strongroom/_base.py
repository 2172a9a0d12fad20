"""What `Enclave` and `AsyncEnclave` share."""

from __future__ import annotations

import copy
import dataclasses
import ssl
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import httpx2

from ._calls import Request, segment
from ._connection import Connection
from ._conversation import Conversation
from ._credentials import IdToken, credentials
from ._door import CONNECT_SECONDS
from ._fleet import Fleet
from ._reading import FilePath
from ._search import HOME
from ._session import ORIGIN, Session
from ._transport import AsyncTransport, Transport

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass(frozen=True)
class WebSocketTarget:
    """Send `headers` only over a connection that is made with `ssl`."""

    url: str
    ssl: ssl.SSLContext
    headers: dict[str, str] = field(repr=False)


class BaseEnclave:
    #: The URL of the enclave's tools, for an MCP client that is given `async_http_client()`.
    mcp_url = f"{ORIGIN}/mcp"

    def __init__(
        self,
        connection: Connection | FilePath,
        *,
        key: FilePath | None = None,
        id_token: IdToken | None = None,
        conversation: Conversation | None = None,
        timeout: float | None = 900,
    ) -> None:
        """Sends nothing yet. `timeout` is the longest silence, in seconds, while an answer is awaited."""
        self._session = Session(Fleet(connection), credentials(key, id_token), conversation or Conversation())
        self._timeout = httpx2.Timeout(timeout, connect=CONNECT_SECONDS)
        self._open()

    def _open(self) -> None:
        """Makes the client that this object's own methods use."""
        raise NotImplementedError

    @property
    def connection(self) -> Connection:
        return self._session.fleet.connection

    @property
    def conversation(self) -> Conversation:
        return self._session.conversation

    def new_conversation(self) -> Self:
        """Another object for the same caller, with no labels. Close each by itself."""
        other = copy.copy(self)
        other._session = dataclasses.replace(self._session, conversation=Conversation())
        other._open()
        return other

    def agent_url(self, agent: str, path: str = "/") -> str:
        """It means something only to this object's clients."""
        return ORIGIN + _agent_path(agent, path)

    def http_client(self) -> httpx2.Client:
        """A new client that reaches only the checked enclave, as this caller and in this conversation."""
        transport = Transport(self._session)
        return httpx2.Client(base_url=ORIGIN, transport=transport, timeout=self._timeout, trust_env=False)

    def async_http_client(self) -> httpx2.AsyncClient:
        """As `http_client`."""
        transport = AsyncTransport(self._session)
        return httpx2.AsyncClient(base_url=ORIGIN, transport=transport, timeout=self._timeout, trust_env=False)

    def _openai_options(self, agent: str, path: str, client: httpx2.Client | httpx2.AsyncClient) -> dict[str, Any]:
        # The library wants a key, and would read the user's real one. The transport replaces it.
        return {"base_url": self.agent_url(agent, path), "api_key": "unused", "http_client": client, "max_retries": 0}

    def _websocket(self, agent: str, path: str) -> WebSocketTarget:
        # The library that connects cannot come back for another check if it meets a new key.
        pin = self._session.fresh_pin(HOME)
        self.conversation._has_had_socket = True
        url = f"wss://{pin.address}{_agent_path(agent, path)}"
        return WebSocketTarget(url, pin.context(), self._session.headers(pin))


def build(client: httpx2.Client | httpx2.AsyncClient, request: Request) -> httpx2.Request:
    headers = {"Content-Type": request.content_type} if request.body else {}
    return client.build_request(request.method, request.path, content=request.body, headers=headers)


def _agent_path(agent: str, path: str) -> str:
    return f"/agents/{segment(agent)}/{path.removeprefix('/')}"
