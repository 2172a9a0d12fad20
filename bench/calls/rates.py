"""Calls without pause, as an agent makes them. A pool can hide nothing here, as it is used as fast as it fills."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from meter import (
    ROUNDS,
    Figures,
    busy_seconds,
    family_mib,
    peak_mib,
    timed,
    wait_for_quiet,
)
from parts import TOOLS, Agent, bridge, bubblewrap_cat, spawn
from report import Comparison, Row
from works import CAT

# A tool, and its arguments.
Call = tuple[str, dict[str, object]]
# Does something that often, and returns the seconds that each time took.
Work = Callable[[int], list[float]]


class Peer(NamedTuple):
    name: str
    work: Work
    times: int
    mib: float


# A pool has filled during the peer's turn, to 32 at most. These use that head start up.
UNTIMED_CALLS = 64
PANDAS = "packages = ['pandas==2.3.3'], preload = ['pandas']"
PANDAS_CODE = "import pandas; print(pandas.Series([1, 2]).sum())"
MODULES = ["json", "re", "csv", "datetime", "decimal", "statistics", "pathlib", "hashlib", "urllib.request"]
STANDARD = f"preload = {json.dumps(MODULES)}"
STANDARD_CODE = f"import {', '.join(MODULES)}; print(json.dumps(statistics.median([1, 2, 4])))"


def without_pause(agent: Agent, call: Call, count: int, at_once: int = 1) -> list[float]:
    started: dict[int, float] = {}
    seconds: list[float] = []
    while len(seconds) < count:
        if len(started) < min(at_once, count - len(seconds)):
            now = time.perf_counter()
            started[agent.begin_call(call[0], **call[1])] = now
        else:
            began = started.pop(agent.answer()["id"])
            seconds.append(time.perf_counter() - began)
    return seconds


def repeated(work: Callable[[], object], count: int, at_once: int = 1) -> list[float]:
    with ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(timed, [work] * count))


def rates_in_turns(*sides: tuple[Work, int, int]) -> list[tuple[Figures, float]]:
    """A side is its work, how often to do that untimed, and how often timed. Gives the median of the rounds' rates."""
    results: list[tuple[Figures, list[float]]] = [(Figures(), []) for _ in sides]
    for _ in range(ROUNDS):
        for (work, untimed, count), (figures, rates) in zip(sides, results, strict=True):
            # A pool goes on filling after its turn, which would slow the peer.
            wait_for_quiet()
            work(untimed)
            before, started = busy_seconds(), time.perf_counter()
            figures.seconds += work(count)
            rates.append(count / (time.perf_counter() - started))
            figures.cpu_seconds += busy_seconds() - before
    return [(figures, statistics.median(rates)) for figures, rates in results]


def ratio_of(ours: float, theirs: float) -> str:
    def rate(value: float) -> str:
        return f"{value:.{0 if value >= 20 else 1 if value >= 1 else 2}f}"

    return f"{ours / theirs:.{1 if ours >= 3 * theirs else 2}f} times its rate ({rate(ours)} and {rate(theirs)} a second)"


def compare(work: str, manifest: str, calls: tuple[Callable[..., list[float]], int], peer: Peer, least: int) -> Row:
    with bridge(manifest) as agent:
        sides = (partial(calls[0], agent), UNTIMED_CALLS, calls[1]), (peer.work, 1, peer.times)
        (ours, our_rate), (theirs, their_rate) = rates_in_turns(*sides)
        ours.mib, theirs.mib = family_mib(agent.server.pid), peer.mib
    result, met = ratio_of(our_rate, their_rate), our_rate >= least * their_rate
    return Comparison(work, ours, peer.name, theirs, result, f"at least {least}", met)


def calling(call: Call, at_once: int = 1) -> Callable[[Agent, int], list[float]]:
    return lambda agent, count: without_pause(agent, call, count, at_once)


def python(work: str, keys: str, command: list[str], counts: tuple[int, int], least: int) -> Row:
    calls = calling(("python", {"code": command[-1]})), counts[0]
    peer = Peer("starting it afresh", partial(repeated, partial(spawn, command)), counts[1], peak_mib(command))
    return compare(work, f"tools.python = {{ builtin = 'python', {keys} }}", calls, peer, least)


def pandas() -> Iterator[Row]:
    command = [str(TOOLS / "pandas/bin/python"), "-c", PANDAS_CODE]
    yield python("Python with pandas preloaded, without pause", PANDAS, command, (200, 3), 20)


def standard_modules() -> Iterator[Row]:
    command = ["/usr/bin/python3", "-c", STANDARD_CODE]
    yield python("Python with nine standard modules preloaded, without pause", STANDARD, command, (400, 20), 10)


def server(work: str, source: str, command: list[str], call: Call, count: int, least: int) -> Row:
    def start_and_call() -> None:
        with Agent(command) as direct:
            direct.call(call[0], **call[1])
            # A sandbox is killed too, and so neither side pays for an orderly exit.
            direct.server.kill()

    calls = calling((f"server__{call[0]}", call[1])), count
    peer = Peer("starting and calling it", partial(repeated, start_and_call), 3, peak_mib(command))
    return compare(work, f"servers.server = {{ {source} }}", calls, peer, least)


def time_server() -> Iterator[Row]:
    work, command = "mcp-server-time, fresh each call, without pause", [str(TOOLS / "time-server/bin/mcp-server-time")]
    yield server(work, "pypi = 'mcp-server-time'", command, ("get_current_time", {"timezone": "UTC"}), 80, 15)


def node_server() -> Iterator[Row]:
    work, source = "server-everything, fresh each call, without pause", "npm = '@modelcontextprotocol/server-everything'"
    command = [str(TOOLS / "everything-server/node_modules/.bin/mcp-server-everything")]
    yield server(work, source, command, ("echo", {"message": "hello"}), 30, 2)


def cat() -> Iterator[Row]:
    for at_once in (1, 2, 8):
        work = partial(repeated, partial(spawn, bubblewrap_cat()), at_once=at_once)
        peer = Peer("bubblewrap", work, 300, at_once * peak_mib(bubblewrap_cat()))
        yield compare(f"`cat` without pause, {at_once} at once", CAT, (calling(("cat", {}), at_once), 600), peer, 2)
