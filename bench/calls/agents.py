"""What hosting an agent costs: the time to a streamed answer's first byte, and the memory of a user who is idle."""

import base64
import http.client
import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from parts import STRONGROOM, free_port, run

REQUESTS = 1000
WARM_USERS, USERS = 200, 1000
TARGET_MS, TARGET_KIB = 2.0, 64.0
ISSUER = "https://login.test"

MANIFEST = """version = 1
name = 'bench'
tools.echo.command = ['cat']

[agents.kept]
command = ['/usr/bin/python3', '-IS', '/tool/agent.py']
files = 'agent'

[agents.brief]
command = ['/usr/bin/python3', '-IS', '/tool/agent.py']
files = 'agent'
lifetime = 'request'

[callers.staff]
oidc = {{ url = '{issuer}', audience = 'bench', keys = '{issuer}/keys', dial = '127.0.0.1:{port}', ca = 'issuer.pem' }}
agents = ['kept', 'brief']
tools = ['echo']
"""

AGENT = r"""
import asyncio, os
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
EVENT = b"b\r\ndata: one\n\n\r\n"
class Agent(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.seen = transport, b""
    def data_received(self, data):
        self.seen += data
        if self.seen.endswith(b"{}"):
            self.seen = b""
            self.transport.write(HEAD + EVENT)
            loop.call_later(0.002, self.transport.write, EVENT + b"0\r\n\r\n")
loop = asyncio.new_event_loop()
loop.run_until_complete(loop.create_server(Agent, "127.0.0.1", int(os.environ["PORT"])))
loop.run_forever()
"""


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def token(subject: str) -> str:
    claims = {"iss": ISSUER, "aud": "bench", "sub": subject, "exp": int(time.time()) + 3600}
    signed = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
    sign = ["openssl", "dgst", "-sha256", "-sign", "issuer.key"]
    return f"{signed}.{encode(subprocess.check_output(sign, input=signed.encode()))}"


@contextmanager
def issuer() -> Iterator[int]:
    """Serves its keys, and gives its port."""
    issue = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=bench -keyout issuer.key -out issuer.pem"
    run(f"{issue} -addext subjectAltName=DNS:login.test".split())
    modulus = run(["openssl", "rsa", "-in", "issuer.key", "-noout", "-modulus"]).decode().strip().split("=")[1]
    keys = json.dumps({"keys": [{"kty": "RSA", "n": encode(bytes.fromhex(modulus)), "e": "AQAB"}]}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(keys), keys))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("issuer.pem", "issuer.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def running(command: list[str], **env: str) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def front_door() -> http.client.HTTPSConnection:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    address = json.loads(Path(".strongroom/local.connection.json").read_text())["addresses"][0]
    return http.client.HTTPSConnection(address, context=context)


def first_byte(connection: http.client.HTTPConnection, path: str, bearer: str) -> float:
    started = time.perf_counter()
    connection.request("POST", path, b"{}", {"Authorization": f"Bearer {bearer}", "Strongroom-Conversation": "one"})
    response = connection.getresponse()
    response.read(1)
    taken = time.perf_counter() - started
    rest = response.read()
    if response.status != 200:
        raise SystemExit(f"{path} answered {response.status}: {rest!r}")
    return taken * 1000


def enclave_kib(parent: int) -> int:
    """The resident memory of the runtime below this process."""
    for child in " ".join(path.read_text() for path in Path(f"/proc/{parent}/task").glob("*/children")).split():
        if Path(f"/proc/{child}/cmdline").read_bytes().split(b"\0")[1:2] == [b"enclave"]:
            return int(Path(f"/proc/{child}/statm").read_text().split()[1]) * 4
        if found := enclave_kib(int(child)):
            return found
    return 0


def visit(users: range) -> None:
    """Each asks an agent and calls a tool, and then goes away."""
    for number in users:
        connection, bearer = front_door(), token(f"user-{number}")
        first_byte(connection, "/agents/brief/", bearer)
        first_byte(connection, "/tools/echo", bearer)
        connection.close()


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), issuer() as issuer_port:
        Path("agent").mkdir()
        Path("agent/agent.py").write_text(AGENT)
        Path("strongroom.toml").write_text(MANIFEST.format(issuer=ISSUER, port=issuer_port))
        port, bearer = free_port(), token("first")
        alone = ["/usr/bin/python3", "-IS", "agent/agent.py"]
        with running(alone, PORT=str(port)), running([STRONGROOM, "up"]) as up:
            assert up.stdout is not None and b"ready" in up.stdout.readline()
            time.sleep(1)
            ways = [(front_door(), "/agents/kept/"), (http.client.HTTPConnection("127.0.0.1", port), "/")]
            turns = [[first_byte(*way, bearer) for way in ways] for _ in range(REQUESTS + 20)][20:]
            visit(range(WARM_USERS))
            before = enclave_kib(up.pid)
            visit(range(WARM_USERS, WARM_USERS + USERS))
            each = (enclave_kib(up.pid) - before) / USERS
    hosted, direct = (statistics.quantiles(times, n=100) for times in zip(*turns, strict=True))
    print("| The first byte of a streamed answer | Median, ms | 99th, ms |\n|---|---|---|")
    for name, cuts in (("Hosted, at the front door", hosted), ("The same server, directly", direct)):
        print(f"| {name} | {cuts[49]:.2f} | {cuts[98]:.2f} |")
    later = hosted[49] - direct[49]
    print(f"It comes {later:.2f} ms later. The target is at most {TARGET_MS:.0f} ms.")
    print(f"An idle user costs {each:.1f} KiB of a runtime of {before / 1024:.0f} MiB. The target is under {TARGET_KIB:.0f} KiB.")
    return int(later > TARGET_MS or each >= TARGET_KIB or not before)


if __name__ == "__main__":
    sys.exit(main())
