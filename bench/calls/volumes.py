"""What a commit costs: changing 1 KiB of a lasting volume beside writing all of it, as one file and as many."""

import itertools
import os
import statistics
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from meter import timed
from parts import STRONGROOM, Agent
from report import milliseconds

VOLUME_BYTES = 256 << 20
FILE_COUNTS = (1, 256, 16384)
FULL_WRITES = 3
SMALL_WRITES = 15
TARGET_RATIO = 0.1

MANIFEST = """version = 1
name = 'bench'
volumes.data = { lifetime = 'lasting', size = '384MiB' }

[tools.write]
command = ['/usr/bin/python3', '-IS', '/tool/write.py']
files = 'tool'
mounts = { '/data' = 'data' }
limits = { time = '10m', memory = '1GiB', cpu = 2.0 }
"""

# The bytes are cheap to make, so that making them does not flatter the ratio, and no two pieces of them are the same.
TOOL = """
import json, os, sys
asked = json.load(sys.stdin)
files, size = asked["files"], asked["bytes"] // asked["files"]
if "turn" in asked:
    with open(f"/data/{asked['turn'] * 7919 % files}", "r+b") as file:
        file.seek(asked["turn"] * 104729 * 1024 % size)
        file.write(os.urandom(1024))
else:
    filler = os.urandom(16384 - 16)
    for number in range(files):
        with open(f"/data/{number}", "wb") as file:
            for _ in range(size // 16384):
                file.write(os.urandom(16) + filler)
print("done")
"""


def plain_write() -> None:
    with open("plain", "wb") as file:
        piece = os.urandom(1 << 20)
        file.writelines(itertools.repeat(piece, VOLUME_BYTES // len(piece)))
        file.flush()
        os.fsync(file.fileno())
    os.remove("plain")


def measure(files: int) -> tuple[float, float, float]:
    """The medians of a plain write to the same disk, of writing it all, and of changing 1 KiB."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("tool").mkdir()
        Path("tool/write.py").write_text(TOOL)
        Path("strongroom.toml").write_text(MANIFEST)
        plain = [timed(plain_write) for _ in range(FULL_WRITES)]
        with Agent([STRONGROOM, "mcp"]) as agent:
            write = partial(agent.call, "write", files=files, bytes=VOLUME_BYTES)
            # The first waits for the enclave too.
            full = [timed(write) for _ in range(FULL_WRITES + 1)][1:]
            small = [timed(partial(write, turn=turn)) for turn in range(SMALL_WRITES)]
    return statistics.median(plain), statistics.median(full), statistics.median(small)


def main() -> int:
    print("| 256 MiB as | Plain write and fsync | Writing it all | Changing 1 KiB | Ratio |\n|---|---|---|---|---|")
    ratios = []
    for files in FILE_COUNTS:
        plain, full, small = measure(files)
        ratios.append(small / full)
        times = " | ".join(f"{milliseconds(seconds)} ms" for seconds in (plain, full, small))
        print(f"| {files:,} file{'s' * (files > 1)} | {times} | {small / full:.3f} |", flush=True)
    print(f"The target is a ratio under {TARGET_RATIO}.")
    return int(max(ratios) >= TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
