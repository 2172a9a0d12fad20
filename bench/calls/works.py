"""The work that is measured, each piece beside its peer."""

import json
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from meter import Job, family_mib, in_turns, paced, peak_mib, timed
from parts import (
    TOOLS,
    Agent,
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
            yield Comparison.of_time("`cat`, pool warm", ours, name, peer, 0.5 if name == "bubblewrap" else None)


def without_pause(agent: Agent, count: int, at_once: int) -> list[float]:
    started: dict[int, float] = {}
    seconds: list[float] = []
    while len(seconds) < count:
        if len(started) < min(at_once, count - len(seconds)):
            now = time.perf_counter()
            started[agent.begin_call("cat")] = now
        else:
            began = started.pop(agent.answer()["id"])
            seconds.append(time.perf_counter() - began)
    return seconds


def rate() -> Iterator[Row]:
    def with_rate(job: Job, rates: list[float]) -> list[float]:
        started, seconds = time.perf_counter(), job()
        rates.append(len(seconds) / (time.perf_counter() - started))
        return seconds

    def bubblewrap(count: int, at_once: int) -> list[float]:
        with ThreadPoolExecutor(at_once) as threads:
            return list(threads.map(timed, [partial(spawn, bubblewrap_cat())] * count))

    for at_once in (2, 8):
        with bridge(CAT) as agent:
            rates: tuple[list[float], list[float]] = ([], [])
            ours, peer = in_turns(
                partial(with_rate, partial(without_pause, agent, 600, at_once), rates[0]),
                partial(with_rate, partial(bubblewrap, 600, at_once), rates[1]),
            )
            ours.mib, peer.mib = family_mib(agent.server.pid), at_once * peak_mib(bubblewrap_cat())
        our_rate, their_rate = (sum(each[1:]) / len(each[1:]) for each in rates)
        ratio = our_rate / their_rate
        result = f"{ratio:.2f} times its rate ({our_rate:.0f} and {their_rate:.0f} a second)"
        work = f"`cat` without pause, {at_once} at once"
        yield Comparison(work, ours, "bubblewrap", peer, result, "at least 1.25", ratio >= 1.25)


def python() -> Iterator[Row]:
    code = "print(sum(range(100)))"
    command = ["/usr/bin/python3", "-c", code]
    with bridge("tools.python.builtin = 'python'") as agent:
        assert agent.call("python", code=code) == "4950\n"
        call = partial(agent.call, "python", code=code)
        ours, peer = in_turns(paced(call, 40, 0.06), paced(partial(spawn, command), 40, 0.06))
        ours.mib, peer.mib = family_mib(agent.server.pid), peak_mib(command)
    yield Comparison.of_time("A line of Python", ours, "`python3 -c`", peer, 0.3)


def time_server() -> Iterator[Row]:
    command = [str(TOOLS / "time-server/bin/mcp-server-time")]
    started: list[Agent] = []

    def start_and_call() -> None:
        started.append(Agent(command))
        started[-1].call("get_current_time", timezone="UTC")

    def direct() -> list[float]:
        seconds = timed(start_and_call)
        started.pop().server.communicate()
        return [seconds]

    with bridge("servers.time = { pypi = 'mcp-server-time', lifetime = 'call' }") as agent:
        call = partial(agent.call, "time__get_current_time", timezone="UTC")
        ours, peer = in_turns(paced(call, 2, 2.0), lambda: direct() + direct())
        ours.mib, peer.mib = family_mib(agent.server.pid), peak_mib(command)
    yield Comparison.of_time("mcp-server-time, fresh each call", ours, "starting and calling it", peer, 0.02)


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
