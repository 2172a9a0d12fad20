"""Checks the enclave at one address, and keeps the means to connect to its key alone."""

from __future__ import annotations

import contextlib
import copy
import http.client
import socket
import ssl
import threading
import time
from dataclasses import dataclass

from ._connection import Connection, host_and_port
from ._errors import Error, Refused, Unavailable
from ._keys import key_of_certificate
from ._reading import member, parse_json
from ._token import TrustedEnclave

VERSION = 1
WELL_KNOWN = "/.well-known/strongroom"
MAX_GREETING_BYTES = 1 << 20
CONNECT_SECONDS = 10
#: OpenSSL's X509_V_FLAG_NO_CHECK_TIME. The token says how long the key is good for, and the certificate does not.
IGNORE_DATES = 0x200000


@dataclass(frozen=True)
class Pin:
    """A checked enclave, and where it was found."""

    enclave: TrustedEnclave
    address: str
    certificate: bytes

    def context(self) -> ssl.SSLContext:
        """Trusts this one certificate, and no authority."""
        context = _context()
        context.load_verify_locations(cadata=self.certificate)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | IGNORE_DATES
        return context


class Door:
    """One address. Threads may share one."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._pin: Pin | None = None
        #: A connection to the pinned key, kept for asking whether it takes requests.
        self._probe: http.client.HTTPSConnection | None = None
        #: When the last question that it answered was put.
        self._heard = 0.0
        #: The last failure, and when it came. Those who were waiting by then share it.
        self._failed: tuple[float, Error] | None = None
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._close_probe()

    def pin(self, expected: Connection, *, must_answer: bool = False) -> Pin:
        """Checks the enclave, unless its pin is current.

        With `must_answer` it is heard from first, as a request that is sent to a frozen one could go nowhere else.
        """
        wanted = time.monotonic()
        with self._lock:
            pin = self._pin if self._pin and self._pin.enclave.is_current(time.time()) else None
            if pin and (not must_answer or self._heard >= wanted):
                return pin
            if self._failed and self._failed[0] > wanted:
                raise copy.copy(self._failed[1])
            asked = time.monotonic()
            try:
                if pin is None or not self._takes_requests(pin):
                    self._close_probe()
                    self._pin = pin = _check(self.address, expected)
            except Error as error:
                self._close_probe()
                self._pin, self._failed = None, (time.monotonic(), copy.copy(error))
                raise
            self._heard = asked
            return pin

    def doubt(self, pin: Pin | None = None) -> None:
        """The next request checks afresh, unless this pin has been replaced already."""
        if pin is None or self._pin is pin:
            self._pin = None

    def _takes_requests(self, pin: Pin) -> bool:
        host, port = host_and_port(self.address)
        try:
            if self._probe is None:
                self._probe = http.client.HTTPSConnection(host, port, timeout=CONNECT_SECONDS, context=pin.context())
            self._probe.request("HEAD", WELL_KNOWN)
            with self._probe.getresponse() as response:
                return response.status == http.HTTPStatus.OK
        except TimeoutError:
            raise Unavailable("connection", f"{self.address}: it does not answer") from None
        except (OSError, ValueError, http.client.HTTPException):
            return False

    def _close_probe(self) -> None:
        if self._probe is not None:
            self._probe.close()
        self._probe = None


def _check(address: str, connection: Connection) -> Pin:
    try:
        certificate, body = _greet(address)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Unavailable("connection", f"{address}: {str(error)[:200]}") from None
    try:
        greeting = parse_json(body)
        if (version := member(greeting, int, "version")) != VERSION:
            remedy = "use the same release at both ends"
            raise Unavailable("version", f"{address} speaks version {version}, and this SDK {VERSION}; {remedy}")
        token = member(greeting, str, "token")
    except ValueError as error:
        raise Refused("token_format", f"{address} sent no token: {error}; check the address") from None
    # The certificate in the body proves nothing. This one's key has signed the handshake.
    enclave = TrustedEnclave.check(token, connection, key_of_certificate(certificate), time.time())
    return Pin(enclave, address, certificate)


def _greet(address: str) -> tuple[bytes, bytes]:
    """Gives the certificate that ended the connection, and the body. It sends nothing about the caller."""
    context = _context()
    context.verify_mode = ssl.CERT_NONE
    client = http.client.HTTPSConnection(*host_and_port(address), timeout=CONNECT_SECONDS, context=context)
    with contextlib.closing(client):
        client.connect()
        sock = client.sock
        certificate = member(sock, ssl.SSLSocket).getpeercert(binary_form=True) or b""
        # A peer that sends a byte now and then must not keep us from the next address.
        was_cut = threading.Event()
        deadline = threading.Timer(CONNECT_SECONDS, _cut, [sock, was_cut])
        deadline.start()
        try:
            client.request("GET", WELL_KNOWN)
            with client.getresponse() as response:
                body = response.read(MAX_GREETING_BYTES + 1)
        finally:
            deadline.cancel()
    if was_cut.is_set():
        raise TimeoutError(f"its answer takes more than {CONNECT_SECONDS} s")
    if response.status != http.HTTPStatus.OK:
        raise ValueError(f"it answers {response.status} {response.getheader('Strongroom-Check', '')}".strip())
    if len(body) > MAX_GREETING_BYTES:
        raise ValueError("its answer has more than 1 MiB")
    return certificate, body


def _cut(sock: ssl.SSLSocket, was_cut: threading.Event) -> None:
    was_cut.set()
    with contextlib.suppress(OSError):
        # SSLSocket's own method would drop TLS first, and let the reader take plain bytes for the enclave's.
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.set_alpn_protocols(["http/1.1"])
    return context
