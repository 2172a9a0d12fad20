"""What the benchmarks start: an MCP client, projects, an HTTPS server and the peers."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

STRONGROOM = os.environ["STRONGROOM"]
TOOLS = Path(os.environ["STRONGROOM_TOOLS"])
USR_LINKS = ("bin", "lib", "lib64")


class Agent:
    """An MCP client of a server on standard input and output."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.server = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self.last_id = 0
        client = {"name": "bench", "version": "1"}
        self.begin("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        self.answer()
        self.send({"method": "notifications/initialized"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server.communicate()

    def send(self, message: dict[str, Any]) -> None:
        assert self.server.stdin
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.server.stdin.flush()

    def begin(self, method: str, params: dict[str, Any]) -> int:
        self.last_id += 1
        self.send({"id": self.last_id, "method": method, "params": params})
        return self.last_id

    def begin_call(self, tool: str, **arguments: object) -> int:
        return self.begin("tools/call", {"name": tool, "arguments": arguments})

    def answer(self, may_fail: bool = False) -> dict[str, Any]:
        assert self.server.stdout
        message: dict[str, Any] = {}
        while "id" not in message:
            message = json.loads(self.server.stdout.readline())
        assert may_fail or not message["result"].get("isError"), message
        return message

    def call(self, tool: str, **arguments: object) -> str:
        self.begin_call(tool, **arguments)
        return str(self.answer()["result"]["content"][0]["text"])


@contextmanager
def project(manifest: str) -> Iterator[list[str]]:
    """Gives the start of a command line that works on it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "strongroom.toml")
        path.write_text(f'version = 1\nname = "bench"\n{manifest}')
        yield [STRONGROOM, "--manifest", str(path)]


@contextmanager
def bridge(manifest: str) -> Iterator[Agent]:
    """The bridge's process is the ancestor of the whole stack."""
    with project(manifest) as strongroom, Agent([*strongroom, "mcp"]) as agent:
        yield agent


def run(command: list[str], stdin: bytes = b"") -> bytes:
    ran = subprocess.run(command, input=stdin, capture_output=True, check=False)
    assert ran.returncode == 0, ran
    return ran.stdout


def spawn(command: list[str]) -> None:
    """Costs less than `run`, which matters for the quickest peers."""
    quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1)]
    _, status = os.waitpid(os.posix_spawn(command[0], command, {"PATH": "/usr/bin"}, file_actions=quiet), 0)
    assert status == 0, command


def bubblewrap_cat() -> list[str]:
    links = " ".join(f"--symlink usr/{name} /{name}" for name in USR_LINKS)
    return f"/usr/bin/bwrap --unshare-all --ro-bind /usr /usr {links} --proc /proc --dev /dev --tmpfs /tmp cat".split()


@contextmanager
def container_cat(runtime: list[str]) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        run(["/usr/sbin/runc", "spec", "--bundle", folder])
        path = Path(folder, "config.json")
        config = json.loads(path.read_text())
        config["process"] |= {"args": ["cat"], "terminal": False}
        config["mounts"].append({"destination": "/usr", "type": "bind", "source": "/usr", "options": ["rbind", "ro"]})
        path.write_text(json.dumps(config))
        Path(folder, "rootfs").mkdir()
        for name in USR_LINKS:
            Path(folder, "rootfs", name).symlink_to(f"usr/{name}")
        yield [*runtime, "--root", f"{folder}/state", "run", "--bundle", folder, Path(folder).name]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def https_server(large_mib: int) -> Iterator[tuple[int, Path]]:
    """nginx as api.test, with `/small`, and JSON-like text at `/large`. Gives its port and its CA."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o755)
        issue = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        run(f"{issue} -subj /CN=bench -keyout {name}/ca.key -out {name}/ca.pem".split())
        leaf = "-subj /CN=api.test -addext subjectAltName=DNS:api.test -addext basicConstraints=CA:FALSE"
        run(f"{issue} {leaf} -CA {name}/ca.pem -CAkey {name}/ca.key -keyout {name}/key -out {name}/leaf".split())
        rows = (f'{{"id": {n}, "sha": "{os.urandom(20).hex()}", "title": "Fix the build"}}\n' for n in range(20_000))
        mebibyte = "".join(rows).encode()[: 1 << 20]
        with (folder / "large").open("wb") as large:
            large.writelines([mebibyte] * large_mib)
            os.fsync(large.fileno())
        (folder / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid {name}/pid; error_log stderr; events {{}}
            http {{ access_log off; keepalive_requests 1000000; server {{
                listen 127.0.0.1:{port} ssl; ssl_protocols TLSv1.3; root {name};
                ssl_certificate {name}/leaf; ssl_certificate_key {name}/key;
                location /small {{ return 200 "ok\\n"; }} }} }}"""
        )
        with subprocess.Popen(["/usr/sbin/nginx", "-c", f"{name}/nginx.conf"]) as nginx:
            try:
                time.sleep(0.5)
                yield port, folder / "ca.pem"
            finally:
                nginx.terminate()
