"""Measures time, processor time and memory."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Does some work, and returns the seconds that each piece of it took.
Job = Callable[[], list[float]]
ROUNDS = 5


@dataclass
class Figures:
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: float = 0.0
    mib: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def p99(self) -> float:
        return sorted(self.seconds)[len(self.seconds) * 99 // 100]

    @property
    def cpu_each(self) -> float:
        return self.cpu_seconds / len(self.seconds)


def busy_seconds() -> float:
    """Of the whole machine, so that what the kernel puts off, such as ending a network namespace, counts too."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    idle, waiting, stolen = ticks[3], ticks[4], ticks[7]
    return time.monotonic() * (os.cpu_count() or 1) - (idle + waiting + stolen) / os.sysconf("SC_CLK_TCK")


def wait_for_quiet() -> None:
    """Gives up after half a minute, on a machine that is never quiet."""
    for _ in range(120):
        before = busy_seconds()
        time.sleep(0.25)
        if busy_seconds() - before < 0.1:
            return


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def paced(work: Callable[[], object], count: int, pause: float) -> Job:
    """The pause lets a pool refill, and a peer clean up."""

    def once() -> float:
        seconds = timed(work)
        time.sleep(pause)
        return seconds

    return lambda: [once() for _ in range(count)]


def in_turns(*jobs: Job) -> list[Figures]:
    """A first round fills caches and pools, and is not counted."""
    results = [Figures() for _ in jobs]
    for number in range(ROUNDS + 1):
        for job, figures in zip(jobs, results, strict=True):
            before = busy_seconds()
            seconds = job()
            time.sleep(0.2)
            if number > 0:
                figures.seconds += seconds
                figures.cpu_seconds += busy_seconds() - before
    return results


def family(pid: int) -> Iterator[int]:
    yield pid
    try:
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return
    for child in " ".join(lists).split():
        yield from family(int(child))


def family_mib(pid: int, file: str = "smaps_rollup", name: str = "Pss:") -> float:
    """By default a page that processes share counts once. Reading that of the enclave takes root."""

    def kib(member: int) -> int:
        try:
            words = Path(f"/proc/{member}/{file}").read_text().split()
        except (FileNotFoundError, ProcessLookupError):
            return 0
        return int(words[words.index(name) + 1]) if name in words else 0

    return sum(map(kib, family(pid))) / 1024


def peak_mib(command: list[str], stdin: bytes = b"") -> float:
    """Of the largest process that the command runs."""
    ran = subprocess.run(["/usr/bin/time", "--format=%M", *command], input=stdin, capture_output=True, check=True)
    return int(ran.stderr.split()[-1]) / 1024
