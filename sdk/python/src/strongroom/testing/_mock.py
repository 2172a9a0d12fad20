"""A function that stands in for an upstream, served on loopback under the upstream's own name."""

from __future__ import annotations

import http.server
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import trustme

from .._reading import FilePath


@dataclass(frozen=True)
class Dial:
    """A server that the test runs itself. `ca` is the file of certificates to trust for it."""

    address: str
    ca: FilePath | None = None


class Mock:
    """Answers over HTTP/1.1 with what `handler` returns, and keeps what it was asked in `requests`.

    A response whose content is an iterator is streamed. If `handler` raises, so does stopping the stack.
    """

    def __init__(self, handler: Callable[[httpx2.Request], httpx2.Response]) -> None:
        self.handler = handler
        self.requests: list[httpx2.Request] = []


@contextmanager
def serve(mock: Mock, url: str, ca: Path) -> Iterator[Dial]:
    scheme, _, rest = url.partition("://")
    if scheme not in ("http", "https"):
        raise ValueError(f"a Mock speaks HTTP, and {scheme} is another protocol; run a server and give a Dial")
    with _Server(mock, scheme, ca) as server:
        server.use_name(rest.partition("/")[0].partition(":")[0])
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield Dial(f"127.0.0.1:{server.server_port}", ca if scheme == "https" else None)
        finally:
            server.shutdown()
    for error in server.errors:
        raise error


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, mock: Mock, scheme: str, ca: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.mock, self.scheme = mock, scheme
        self.errors: list[BaseException] = []
        self._authority = trustme.CA()
        self._authority.cert_pem.write_to_path(str(ca))

    def use_name(self, host: str) -> None:
        """An upstream's host may have wildcards, so a name that the gateway asks for gets its own certificate."""
        if self.scheme == "https":
            context = self._context("mock.invalid" if "*" in host else host.strip("[]"))
            context.set_servername_callback(self._choose)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def _choose(self, sock: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        if name:
            sock.context = self._context(name)

    def _context(self, name: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(name).configure_cert(context)
        return context

    def handle_error(self, request: object, client_address: object) -> None:
        """The gateway may hang up at any time. The handler's own errors are in `errors`."""


class _Handler(http.server.BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        url = f"{self.server.scheme}://{self.headers['Host']}{self.path}"
        request = httpx2.Request(self.command, url, headers=self.headers.items(), content=self._body())
        self.server.mock.requests.append(request)
        try:
            response = self.server.mock.handler(request)
            self._send(response)
        except (ConnectionError, ssl.SSLError):
            raise
        except BaseException as error:  # noqa: BLE001 - `pytest.fail` raises no Exception.
            self.server.errors.append(error)
            self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

    def _body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def _send(self, response: httpx2.Response) -> None:
        has_body = self.command != "HEAD" and response.status_code not in (204, 304)
        is_chunked = has_body and "Content-Length" not in response.headers
        if is_chunked:
            response.headers["Transfer-Encoding"] = "chunked"
        self.send_response_only(response.status_code)
        for name, value in response.headers.multi_items():
            self.send_header(name, value)
        self.end_headers()
        assert isinstance(response.stream, httpx2.SyncByteStream)
        for piece in filter(None, response.stream if has_body else ()):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")
