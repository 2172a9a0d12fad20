"""The added cost of a recorded write: a POST beside a GET, through a deployment whose broker is on SQLite."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import partial

from meter import ROUNDS, in_turns, timed
from parts import STRONGROOM, Agent, free_port, https_server, run
from report import milliseconds

REQUESTS = 200
PAGE_BYTES = 4096
TARGET_SECONDS = 0.002


def strongroom(line: str) -> bytes:
    return run([STRONGROOM, *line.split()])


@contextmanager
def daemon(line: str) -> Iterator[None]:
    with subprocess.Popen([STRONGROOM, *line.split()], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            assert any(b"ready" in printed for printed in process.stdout), f"`{line}` ended"
            yield
        finally:
            process.terminate()


def tool(method: str) -> str:
    url = f"https://api.test/small?[0-{REQUESTS}]"
    command = ["/usr/bin/curl", "-sSf", "-X", method, "-o", os.devnull, "-w", "%{time_total} ", url]
    return f"tools.{method.lower()} = {{ command = {json.dumps(command)}, uses = ['api'] }}"


@contextmanager
def deployment() -> Iterator[Agent]:
    """Made in the current folder."""
    admission, owner, launcher = (f"127.0.0.1:{free_port()}" for _ in range(3))
    os.environ["BENCH_TOKEN"] = "ghp_" + os.urandom(18).hex()
    os.environ.update(STRONGROOM_BROKER=owner, STRONGROOM_OWNER_KEY="owner.key")
    strongroom("keygen owner")
    strongroom("keygen agent")
    listeners = f"--listen {admission} --listen-owner {owner} --listen-operations 127.0.0.1:0"
    strongroom(f"broker init --emulated --owner owner.pub {listeners}")
    with https_server(large_mib=0) as (port, ca), daemon("broker serve"):
        with open("strongroom.toml", "w") as manifest:
            manifest.write(f"""version = 1
                name = 'bench'
                broker = {{ urls = ['{admission}'], keys = ['broker/broker.pub'] }}
                callers.agent = {{ key = 'agent.pub', tools = ['*'] }}
                secrets.token.from = 'env:BENCH_TOKEN'
                {tool("GET")}
                {tool("POST")}
                [upstreams.api]
                url = 'https://api.test'
                dial = '127.0.0.1:{port}'
                ca = '{ca}'
                auth = {{ type = 'bearer', secret = 'token' }}
                allow = ['GET /small', 'POST /small']""")
        strongroom("build --mode process --out dist")
        strongroom(f"push dist --address {launcher}")
        bridge = [STRONGROOM, "mcp", "--connect", "bench.connection.json", "--key", "agent.key"]
        with daemon(f"launch dist --listen {launcher}"), Agent(bridge) as agent:
            yield agent


def requests(agent: Agent, name: str) -> list[float]:
    """The first opens the connection, and is left out."""
    return [float(word) for word in agent.call(name).split()[1:]]


def fsyncs() -> list[float]:
    """Of one page, written over an old one, which is the least that a commit can cost."""
    with open("broker/probe", "wb", buffering=0) as file:

        def write_page() -> None:
            os.pwrite(file.fileno(), os.urandom(PAGE_BYTES), 0)
            os.fsync(file.fileno())

        return [timed(write_page) for _ in range(REQUESTS + 1)][1:]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), deployment() as agent:
        write, read, fsync = in_turns(partial(requests, agent, "post"), partial(requests, agent, "get"), fsyncs)
        logged = sum(json.loads(line)["kind"] == "write" for line in strongroom("audit export").splitlines())
    assert logged == (ROUNDS + 1) * (REQUESTS + 1), f"the log has {logged} writes"

    print("| Work | Median, ms | 99th, ms |\n|---|---|---|")
    for work, figures in ("A recorded POST", write), ("A GET, which does not wait", read), ("One fsync", fsync):
        print(f"| {work} | {milliseconds(figures.median)} | {milliseconds(figures.p99)} |")
    added = write.median - read.median - fsync.median
    target = f"at most {TARGET_SECONDS * 1000:g} ms" + ("" if added <= TARGET_SECONDS else ": **missed**")
    print(f"\nRecording adds {added * 1000:.2f} ms beyond one fsync. The target is {target}.")
    return int(added > TARGET_SECONDS)


sys.exit(main())
