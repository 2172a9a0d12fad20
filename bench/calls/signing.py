"""What signing for AWS costs."""

import hashlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from meter import Job, family_mib, in_turns, peak_mib
from parts import TOOLS, bridge, free_port, https_server, run
from report import Comparison, Row

KEY_ID, KEY = "AKIA" + os.urandom(8).hex().upper(), os.urandom(20).hex()
SECRETS = "secrets = { id.from = 'env:BENCH_KEY_ID', key.from = 'env:BENCH_KEY' }"
SIGV4 = "{ type = 'sigv4', key_id = 'id', secret = 'key' }"
STAND_IN = "Authorization: AWS4-HMAC-SHA256 Credential=any/20200101/us-east-1/s3/aws4_request, Signature=0"
CURL = ["/usr/bin/curl", "-sSf", "-o", os.devnull, "-w", "%{time_total} "]
CHUNK, CHUNKS = 64 << 10, 16 << 10
# A tool's files are copied into memory, so it makes its gibibyte as it sends.
FEED = """import sys
chunk = bytes(range(256)) * 256
is_signed = sys.argv[1] == "chunks"
line = b";chunk-signature=" + b"0" * 64 + b"\\r\\n"
piece = b"10000" + line + chunk + b"\\r\\n" if is_signed else chunk
sys.stdout.buffer.writelines([piece] * 16384 + [b"0" + line + b"\\r\\n"] * is_signed)"""
SIGN = """import sys
from botocore import auth, awsrequest, credentials
key_id, key, path, payload = sys.argv[1:]
request = awsrequest.AWSRequest("PUT", "https://s3.test/" + path, {"x-amz-content-sha256": payload})
auth.SigV4Auth(credentials.Credentials(key_id, key), "s3", "us-east-1").add_auth(request)
for name, value in request.headers.items():
    print(f"-H{name}: {value}")"""


def job(output: "partial[str] | partial[bytes]", skipped: int = 0) -> Job:
    return lambda: [float(word) for word in output().split()[skipped:]]


def upstream(name: str, host: str, port: int, ca: Path, auth: str) -> str:
    table = f"url = 'https://{host}', dial = '127.0.0.1:{port}', ca = '{ca}', auth = {auth}, allow = ['* /**']"
    return f"upstreams.{name} = {{ {table} }}"


def tool(name: str, command: list[str], uses: str) -> str:
    limits = "{ time = '5m', cpu = 2.0 }"
    return f"tools.{name} = {{ command = {json.dumps(command)}, uses = ['{uses}'], limits = {limits} }}"


@contextmanager
def minio() -> Iterator[tuple[int, Path]]:
    """As s3.test, with its data in memory so that no disk hides the gateway's cost. Gives its port and certificate."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        port = free_port()
        issue = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=bench"
        run(f"{issue} -addext subjectAltName=DNS:s3.test -keyout {name}/private.key -out {name}/public.crt".split())
        settings = {"ROOT_USER": KEY_ID, "ROOT_PASSWORD": KEY, "UPDATE": "off", "BROWSER": "off", "CI_CD": "on"}
        env = {f"MINIO_{setting}": value for setting, value in settings.items()} | {"HOME": name}
        command = f"{TOOLS}/bin/minio server {name}/data --certs-dir {name} --address 127.0.0.1:{port}".split()
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                time.sleep(5)
                yield port, Path(name, "public.crt")
            finally:
                server.terminate()


def signature(path: str, payload: str) -> list[str]:
    """curl's options for a PUT that botocore has signed."""
    return run([f"{TOOLS}/boto3/bin/python", "-c", SIGN, KEY_ID, KEY, path, payload]).decode().splitlines()


def upload(form: str, *options: str) -> list[str]:
    length = CHUNK * CHUNKS
    sent = length if form == "whole" else length + (len("10000;chunk-signature=") + 68) * CHUNKS + 86
    headers = [f"Content-Length: {sent}", "Transfer-Encoding:", "Expect:"]
    headers += [f"x-amz-decoded-content-length: {length}"] * (form == "chunks")
    curl = [*CURL, "--http1.1", "-T", "-", *(f"-H{header}" for header in headers), *options]
    return ["/bin/sh", "-c", f'/usr/bin/python3 -c "$0" {form} | "$@"', FEED, *curl, "https://s3.test/bench/large"]


def signed_request() -> Iterator[Row]:
    os.environ.update(BENCH_KEY_ID=KEY_ID, BENCH_KEY=KEY)
    command = [*CURL, "-H", STAND_IN, "https://api.test/small?[0-1000]"]
    with https_server(large_mib=0) as (port, ca):
        lines = [SECRETS, tool("signed", command, "signed"), tool("bearer", command, "bearer")]
        lines.append(upstream("signed", "api.test", port, ca, SIGV4))
        lines.append(upstream("bearer", "api.test", port, ca, "{ type = 'bearer', secret = 'key' }"))
        with bridge("\n".join(lines)) as agent:
            ours, peer = in_turns(*(job(partial(agent.call, name), 1) for name in ("signed", "bearer")))
            ours.mib = peer.mib = family_mib(agent.server.pid)
    more = (ours.median - peer.median) * 1000
    result = f"{more:.2f} ms more"
    yield Comparison("A request signed for AWS", ours, "one with a bearer token", peer, result, "at most 0.2", more <= 0.2)


def signed_upload() -> Iterator[Row]:
    os.environ.update(BENCH_KEY_ID=KEY_ID, BENCH_KEY=KEY)
    digest = hashlib.sha256()
    for _ in range(CHUNKS):
        digest.update(bytes(range(256)) * 256)
    works = {
        "whole": ("A 1 GiB signed upload", digest.hexdigest()),
        "chunks": ("The same in signed chunks", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"),
    }
    with minio() as (port, ca):
        directly = ["--cacert", str(ca), "--connect-to", f"::127.0.0.1:{port}", "--noproxy", "*"]
        run([*CURL, *directly, "-XPUT", *signature("bench", hashlib.sha256().hexdigest()), "https://s3.test/bench"])
        direct = upload("whole", *directly, *signature("bench/large", digest.hexdigest()))
        stand_ins = {form: [f"-H{STAND_IN}", f"-Hx-amz-content-sha256: {work[1]}"] for form, work in works.items()}
        lines = [tool(form, upload(form, *options), "s3") for form, options in stand_ins.items()]
        with bridge("\n".join([SECRETS, *lines, upstream("s3", "s3.test", port, ca, SIGV4)])) as agent:
            *figures, peer = in_turns(*(job(partial(agent.call, form)) for form in works), job(partial(run, direct)))
            peer.mib = peak_mib(direct)
            for (form, (work, _)), ours in zip(works.items(), figures, strict=True):
                before, call = family_mib(agent.server.pid), threading.Thread(target=agent.call, args=[form])
                call.start()
                while call.is_alive():
                    ours.mib = max(ours.mib, family_mib(agent.server.pid))
                    call.join(0.05)
                ratio, more = peer.median / ours.median, ours.mib - before
                result, is_met = f"{ratio:.2f} of its rate, {more:.0f} MiB more", ratio >= 0.5 and more < 32
                yield Comparison(work, ours, "direct", peer, result, "at least 0.5, under 32", is_met)
