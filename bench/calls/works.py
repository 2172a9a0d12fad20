"""The work that is measured, each piece beside its peer."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from meter import Job, family_mib, in_turns, paced, peak_mib
from parts import (
    TOOLS,
    bridge,
    bubblewrap_cat,
    container_cat,
    https_server,
    project,
    run,
    spawn,
)
from report import Comparison, Row

CAT = "tools.cat.command = ['cat']"


def warm_call() -> Iterator[Row]:
    with bridge(CAT) as agent, ExitStack() as bundles:
        peers = [
            ("bubblewrap", bubblewrap_cat(), 200),
            ("runc", bundles.enter_context(container_cat(["/usr/sbin/runc"])), 10),
            ("gVisor", bundles.enter_context(container_cat(["/usr/bin/runsc", "--network=none"])), 4),
        ]
        jobs = [paced(partial(spawn, command), count, 0.01) for _, command, count in peers]
        ours, *theirs = in_turns(paced(partial(agent.call, "cat"), 200, 0.01), *jobs)
        ours.mib = family_mib(agent.server.pid)
        for (name, command, _), peer in zip(peers, theirs, strict=True):
            peer.mib = peak_mib(command)
            yield Comparison.of_time("`cat`, pool warm", ours, name, peer, 0.25 if name == "bubblewrap" else None)


def gateway() -> Iterator[Row]:
    def curl(path: str, *options: str) -> list[str]:
        return ["/usr/bin/curl", "-sSf", "-o", os.devnull, "-w", "%{time_total} ", *options, f"https://api.test/{path}"]

    def job(output: "partial[str] | partial[bytes]", skipped: int) -> Job:
        return lambda: [float(word) for word in output().split()[skipped:]]

    os.environ["BENCH_TOKEN"] = "ghp_" + os.urandom(18).hex()
    small = "small?[0-1000]"
    with https_server(large_mib=1024) as (port, ca):
        directly = ("--cacert", str(ca), "--connect-to", f"::127.0.0.1:{port}", "--noproxy", "*")
        manifest = f"""secrets.token.from = 'env:BENCH_TOKEN'
            tools.small = {{ command = {json.dumps(curl(small))}, uses = ['api'] }}
            tools.large = {{ command = {json.dumps(curl("large"))}, uses = ['api'] }}
            [upstreams.api]
            url = 'https://api.test'
            dial = '127.0.0.1:{port}'
            ca = '{ca}'
            auth = {{ type = 'bearer', secret = 'token' }}
            allow = ['GET /**']"""
        with bridge(manifest) as agent:
            # The first request of each run opens the connection.
            ours, peer = in_turns(job(partial(agent.call, "small"), 1), job(partial(run, curl(small, *directly)), 1))
            ours.mib, peer.mib = family_mib(agent.server.pid), peak_mib(curl(small, *directly))
            more = (ours.median - peer.median) * 1000
            result = f"{more:.2f} ms more"
            yield Comparison("A kept-alive HTTPS request", ours, "direct", peer, result, "at most 0.5", more <= 0.5)

            ours, peer = in_turns(job(partial(agent.call, "large"), 0), job(partial(run, curl("large", *directly)), 0))
            before, download = family_mib(agent.server.pid), threading.Thread(target=agent.call, args=["large"])
            download.start()
            while download.is_alive():
                ours.mib = max(ours.mib, family_mib(agent.server.pid))
                download.join(0.05)
            peer.mib = peak_mib(curl("large", *directly))
    ratio, more = peer.median / ours.median, ours.mib - before
    result, target = f"{ratio:.2f} of its rate, {more:.0f} MiB more", "at least 0.4, under 32"
    yield Comparison("A 1 GiB download, scrubbed", ours, "direct", peer, result, target, ratio >= 0.4 and more < 32)


def cold_start() -> Iterator[Row]:
    command = [str(TOOLS / "sandbox-runtime/node_modules/.bin/srt"), "true"]
    with project("tools.true.command = ['true']") as strongroom:
        call = [*strongroom, "call", "true"]
        ours, peer = in_turns(paced(partial(run, call), 10, 0.05), paced(partial(run, command), 3, 0.05))
        ours.mib, peer.mib = peak_mib(call), peak_mib(command)
    yield Comparison.of_time("Cold start, attestation included", ours, "sandbox-runtime", peer, 0.5)
