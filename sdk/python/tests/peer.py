"""A TLS server with a key of its own, which records every byte that it is sent. It plays relays and false enclaves."""

import base64
import datetime
import json
import socket
import socketserver
import ssl
import threading
import time

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from strongroom import Connection

BROKER = Ed25519PrivateKey.generate()
GREETING = b"GET /.well-known/strongroom HTTP/1.1\r\n"
PROBE = b"HEAD /.well-known/strongroom HTTP/1.1\r\n"
NO_CONTENT = b"HTTP/1.1 204 No Content\r\n\r\n"


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def key_text(key):
    return "ed25519:" + encode(key.public_key().public_bytes_raw())


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form)


def certificate(key, *extensions):
    """Its dates are long past, as they mean nothing."""
    name = x509.Name.from_rfc4514_string("CN=strongroom")
    start, end = (datetime.datetime(year, 1, 1, tzinfo=datetime.timezone.utc) for year in (2001, 2002))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(key, None)


def token(key, broker=BROKER, age=0, name="sdk", mode="hardware"):
    issued = int(time.time()) - age
    verdict = {"ear_status": "affirming", "ear_verifier_claims": {"name": name, "deployment": "0" * 64, "mode": mode}}
    claims = {"eat_profile": "tag:ietf.org,2026:rats/ear#04", "iat": issued, "exp": issued + 3600}
    claims |= {"cnf": {"jwk": {"x": key_text(key).removeprefix("ed25519:")}}, "submods": {"enclave": verdict}}
    signed = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "EdDSA", "typ": "JWT", "kid": ""}, claims))
    return f"{signed}.{encode(broker.sign(signed.encode()))}"


def connection(*addresses):
    return Connection(addresses, (key_text(BROKER),), "sdk", "hardware")


class Peer(socketserver.ThreadingTCPServer):
    """It answers one request on each connection: a greeting with `greeting()`, and any other with `answer`."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), None)
        self.address, self.folder = f"127.0.0.1:{self.server_address[1]}", folder
        self.heads, self.answer = [], NO_CONTENT
        self.greeting = lambda: {"version": 1, "token": token(self.key)}
        self.change_key()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def change_key(self, *extensions):
        self.key = Ed25519PrivateKey.generate()
        path = self.folder / f"{self.server_address[1]}.pem"
        path.write_bytes(pem(self.key) + certificate(self.key, *extensions).public_bytes(serialization.Encoding.PEM))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(path)

    @property
    def requests(self):
        """All that it was sent, but for greetings that say nothing of the caller."""
        bare = f"Host: {self.address}\r\nAccept-Encoding: identity\r\n\r\n".encode()
        return [head for head in self.heads if head not in (GREETING + bare, PROBE + bare)]

    def finish_request(self, request, _):
        try:
            with self.context.wrap_socket(request, server_side=True) as stream:
                if head := stream.recv(1 << 16):
                    self.heads.append(head)
                    stream.sendall(self._answer_to(head))
                    stream.shutdown(socket.SHUT_WR)
                    while stream.recv(1 << 16):
                        pass
        except OSError:
            pass

    def _answer_to(self, head):
        if head.startswith(GREETING):
            return self._introduction()
        if head.startswith(PROBE):
            return self._closing(b"HTTP/1.1 200 OK\r\n\r\n")
        return self._closing(self.answer(head) if callable(self.answer) else self.answer)

    def _introduction(self):
        body = json.dumps(self.greeting()).encode()
        return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)

    def _closing(self, answer):
        return answer.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
