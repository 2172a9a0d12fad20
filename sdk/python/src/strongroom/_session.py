"""What the plain and the async transport both do to a request and to its response."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2

from . import _transcript
from ._calls import RECEIPT_HEADER
from ._connection import host_and_port
from ._conversation import LABELS_HEADER, NAME_HEADER, Conversation
from ._credentials import KeyCaller, Person
from ._door import CONNECT_SECONDS, Door, Pin
from ._errors import Unavailable, UsageError

#: No resolver knows this name, so a library that is given a URL but not the pinned client reaches nothing.
HOST = "strongroom.invalid"
ORIGIN = f"https://{HOST}"
#: Raised before a byte of the request has left, as when the certificate is not the pinned one.
NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout)


@dataclass(frozen=True, repr=False)
class Session:
    door: Door
    caller: KeyCaller | Person
    conversation: Conversation

    def headers(self, pin: Pin) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.caller.bearer(pin.enclave)}"} | self.conversation.headers()

    def learn_labels(self, headers: httpx2.Headers) -> None:
        self.conversation.add_labels(headers.get_list(LABELS_HEADER, split_commas=True))

    def prepare(self, request: httpx2.Request, failed: Pin | None) -> tuple[Pin, httpx2.Request]:
        """Gives a copy to send, so that the token is in nothing that a library can log or redirect. It may block."""
        url = request.url
        if url.scheme not in ("https", "wss") or url.host != HOST or url.port is not None:
            raise UsageError("usage", f"this client reaches only the enclave, at {ORIGIN}, and not {url.host!r}")
        pin = self.door.pin(failed)
        self.learn_labels(request.headers)
        headers = request.headers.copy()
        headers.update(self.headers(pin))
        host, port = host_and_port(pin.address)
        url = url.copy_with(scheme="https", host=host, port=port)
        return pin, httpx2.Request(
            request.method, url, headers=headers, stream=request.stream, extensions=request.extensions
        )

    def receive(self, request: httpx2.Request, response: httpx2.Response) -> list[bytes] | None:
        """Gives the list that is to keep the body, if one is."""
        self.learn_labels(response.headers)
        if response.is_error:
            # OpenAI's and Anthropic's libraries would otherwise send it again.
            response.headers["X-Should-Retry"] = "false"
        if transcript := _transcript.begin(request):
            response.extensions[_transcript.EXTENSION] = transcript
        return transcript.pieces if transcript else None


def labels_request(sent: httpx2.Request, response: httpx2.Response) -> httpx2.Request | None:
    """What to ask once an agent's response has ended, as its head left before the agent had read all that it would."""
    if RECEIPT_HEADER not in response.headers:
        return None
    headers = {name: sent.headers[name] for name in ("Authorization", NAME_HEADER)}
    extensions = {"timeout": httpx2.Timeout(CONNECT_SECONDS).as_dict()}
    return httpx2.Request("GET", sent.url.copy_with(raw_path=b"/caller"), headers=headers, extensions=extensions)


@contextmanager
def final_errors() -> Iterator[None]:
    """Libraries take httpx2's errors as leave to send a request again, so they get ours."""
    try:
        yield
    except (*NOT_CONNECTED, httpx2.PoolTimeout) as error:
        raise Unavailable("connection", f"no connection to the enclave: {error!r}; nothing was sent") from error
    except httpx2.LocalProtocolError as error:
        raise UsageError("usage", f"the request is not valid HTTP: {error}") from error
    except (httpx2.TransportError, OSError) as error:
        cause = f"the connection to the enclave failed: {error!r}"
        raise Unavailable("connection", f"{cause}; the request may have run, so it was not sent again") from error
