"""What the plain and the async transport both do to a request and to its response."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2

from . import _transcript
from ._calls import MAX_BODY_BYTES, RECEIPT_HEADER
from ._connection import host_and_port
from ._conversation import LABELS_HEADER, Conversation, Unfinished
from ._credentials import KeyCaller, Person
from ._door import Door, Pin
from ._errors import Error, Unavailable, UsageError
from ._fleet import Fleet
from ._search import HOME, PLACEMENT_HEADER, SPREAD, Found, Search, placement_for

#: No resolver knows this name, so a library that is given a URL but not the pinned client reaches nothing.
HOST = "strongroom.invalid"
ORIGIN = f"https://{HOST}"
AT_MOST_HEADER = "Strongroom-Labels-At-Most"
ASKING_SECONDS = 5
#: Raised before a byte of the request has left, as when the certificate is not the pinned one.
NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout)


@dataclass(frozen=True, repr=False)
class Session:
    fleet: Fleet
    caller: KeyCaller | Person
    conversation: Conversation

    def headers(self, pin: Pin) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.caller.bearer(pin.enclave)}"} | self.conversation.headers()

    def learn_labels(self, headers: httpx2.Headers) -> None:
        self.conversation.add_labels(headers.get_list(LABELS_HEADER, split_commas=True))

    def fresh_pin(self, placement: str | None = None) -> Pin:
        """Checks an enclave now. It blocks."""
        for member in self.fleet.members:
            member.door.doubt()
        return self._search("", placement).next().pin

    def search(self, request: httpx2.Request) -> Search:
        url = request.url
        if url.scheme not in ("https", "wss") or url.host != HOST or url.port is not None:
            raise UsageError("usage", f"this client reaches only the enclave, at {ORIGIN}, and not {url.host!r}")
        self.learn_labels(request.headers)
        placement = placement_for(url.path)
        if placement == SPREAD and self.conversation._has_had_socket:
            placement = HOME
        return self._search(url.raw_path.decode(), placement)

    def _search(self, path: str, placement: str | None) -> Search:
        return Search(self.fleet, path, placement, lambda pin: self.caller.identity(pin.enclave))

    def prepare(self, request: httpx2.Request, body: bytes, pin: Pin, placement: str | None) -> httpx2.Request:
        """Gives a copy to send, so that the token is in nothing that a library can log or redirect. It may block."""
        headers = request.headers.copy()
        headers.pop(PLACEMENT_HEADER, None)
        headers.update(self.headers(pin) | ({PLACEMENT_HEADER: placement} if placement else {}))
        host, port = host_and_port(pin.address)
        url = request.url.copy_with(scheme="https", host=host, port=port)
        stream = httpx2.ByteStream(body)
        return httpx2.Request(request.method, url, headers=headers, stream=stream, extensions=request.extensions)

    def begin(self, found: Found, response: httpx2.Response) -> Unfinished | None:
        """Notes what must later be asked of this very enclave."""
        if path := response.headers.get(RECEIPT_HEADER):
            self.fleet.note_receipt(path, found.member, found.pin)
        if not (at_most := frozenset(response.headers.get_list(AT_MOST_HEADER, split_commas=True))):
            return None
        unfinished = Unfinished(found.pin, at_most)
        self.conversation._unfinished.add(unfinished)
        return unfinished

    def unfinished_elsewhere(self, pin: Pin) -> list[Unfinished]:
        """One for each other enclave that may know labels which this one must be told."""
        others = {it.pin.enclave.key: it for it in self.conversation._unfinished.copy()}
        return [it for key, it in others.items() if key != pin.enclave.key]

    def labels_request(self, unfinished: Unfinished) -> httpx2.Request | None:
        """None if there is nothing to learn, or if the enclave cannot be asked. It may block."""
        if unfinished.at_most <= self.conversation.labels:
            return None
        extensions = {"timeout": httpx2.Timeout(ASKING_SECONDS).as_dict()}
        question = httpx2.Request("HEAD", f"{ORIGIN}/caller", extensions=extensions)
        try:
            pin = unfinished.pin
            if not pin.enclave.is_current(time.time()):
                pin = Door(pin.address).pin(self.fleet.connection)
            return self.prepare(question, b"", pin, None) if pin.enclave.key == unfinished.pin.enclave.key else None
        except Error:
            return None

    def catch_up(self, unfinished: Unfinished, answer: httpx2.Response | None) -> None:
        """If the enclave cannot say, the conversation takes on all that it could have read there."""
        if answer is not None and LABELS_HEADER in answer.headers:
            self.learn_labels(answer.headers)
        else:
            self.conversation.add_labels(unfinished.at_most)

    def end(self, unfinished: Unfinished) -> None:
        self.conversation._unfinished.discard(unfinished)

    def receive(self, request: httpx2.Request, response: httpx2.Response) -> list[bytes] | None:
        """Gives the list that is to keep the body, if one is."""
        self.learn_labels(response.headers)
        if response.is_error:
            # OpenAI's and Anthropic's libraries would otherwise send it again.
            response.headers["X-Should-Retry"] = "false"
        if transcript := _transcript.begin(request):
            response.extensions[_transcript.EXTENSION] = transcript
        return transcript.pieces if transcript else None


def add_piece(body: bytearray, piece: bytes) -> None:
    """A request's body is read whole first, so that another enclave can have it if one declines."""
    body += piece
    if len(body) > MAX_BODY_BYTES:
        raise UsageError("input", "a request may have up to 16 MiB; put larger data in a volume")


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
