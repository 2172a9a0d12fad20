"""Calls into a guest. Ours are timed from outside, links and all, and each peer is timed inside a guest."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from meter import paced, wait_for_quiet
from parts import USR_LINKS, Agent, bubblewrap_cat, project, run
from rates import (
    PANDAS,
    PANDAS_CODE,
    STANDARD,
    STANDARD_CODE,
    UNTIMED_CALLS,
    ratio_of,
    without_pause,
)

ROUNDS = 3
# A sandbox cannot make namespaces, so bubblewrap gets a guest of its own. Both guests must then have the same processor.
ACCELERATOR = os.environ.setdefault("STRONGROOM_ACCEL", "tcg")
MANIFEST = f"""
machine.memory = '3GiB'
tools.cat = {{ command = ['cat'], root.debian = [] }}
tools.standard = {{ builtin = 'python', limits = {{ time = '10m', cpu = 2 }}, {STANDARD} }}
tools.pandas = {{ builtin = 'python', limits = {{ time = '10m', cpu = 2, memory = '1GiB' }}, {PANDAS} }}
"""
AFRESH = """import subprocess, sys, time
started = time.perf_counter()
for _ in range({count}):
    subprocess.run([sys.executable, "-c", {code!r}], check=True, stdout=subprocess.DEVNULL)
print({count} / (time.perf_counter() - started))"""


def bubblewrap_seconds(build: Path) -> list[float]:
    """On the build's kernel, with as many processors."""
    with tempfile.TemporaryDirectory() as name:
        root, programs = Path(name, "root"), ["/usr/bin/bwrap", "/usr/bin/cat"]
        for path in {*programs, *re.findall(r"(/\S+) \(0x", run(["ldd", *programs]).decode())}:
            copy = root / "usr" / path.removeprefix("/usr").lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        for link in USR_LINKS:
            (root / link).symlink_to(f"usr/{link}")
        for folder in ("dev", "proc", "tmp"):
            (root / folder).mkdir()
        run(["cc", "-static", "-O2", "-o", f"{root}/init", "bench/guest/repeat.c"])
        run(["sh", "-c", 'cd "$0" && find . | cpio --quiet --create --format=newc >../initrd', str(root)])
        machine = f"-nodefaults -nic none -display none -no-reboot -serial stdio -M q35 -accel {ACCELERATOR} -cpu max,la57=off -smp 2 -m 1G"
        line = f"console=ttyS0 quiet panic=-1 -- {' '.join(bubblewrap_cat())}"
        boot = ["-kernel", f"{build}/kernel", "-initrd", f"{name}/initrd", "-append", line]
        console = run(["timeout", "600", "qemu-system-x86_64", *machine.split(), *boot]).decode(errors="replace")
    seconds = [float(word) for word in re.findall(r"took (\S+)", console)]
    assert seconds, console
    return seconds


def rate(agent: Agent, tool: str, count: int, **arguments: object) -> float:
    seconds = without_pause(agent, (tool, arguments), UNTIMED_CALLS + count)[UNTIMED_CALLS:]
    wait_for_quiet()
    return count / sum(seconds)


def wait_for_templates(strongroom: list[str]) -> None:
    for _ in range(600):
        [enclave] = json.loads(run([*strongroom, "status", "--json"]))["deployments"][0]["enclaves"]
        if len(enclave["templates"]) == 2:
            assert all(template["used"] for template in enclave["templates"].values()), enclave
            return
        time.sleep(1)
    sys.exit("the guest made no templates")


def rows(agent: Agent, build: Path) -> Iterator[tuple[str, str, str, bool]]:
    for work, tool, code, counts, least in (
        ("Python with pandas preloaded", "pandas", PANDAS_CODE, (40, 1), 20),
        ("Python with nine standard modules preloaded", "standard", STANDARD_CODE, (60, 3), 10),
    ):
        afresh = partial(agent.call, tool, code=AFRESH.format(count=counts[1], code=code))
        pairs = [(rate(agent, tool, counts[0], code=code), float(afresh())) for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        yield f"{work}, without pause | starting it afresh", ratio_of(ours, theirs), f"at least {least}", ours >= least * theirs

    ours = statistics.median(rate(agent, "cat", 60) for _ in range(ROUNDS))
    warm = statistics.median(paced(partial(agent.call, "cat"), 40, 0.25)())
    peer = statistics.median(bubblewrap_seconds(build))
    yield "`cat` without pause | bubblewrap", ratio_of(ours, 1 / peer), "at least 2", ours * peer >= 2
    result = f"{warm / peer:.2f} of its time ({warm * 1000:.0f} and {peer * 1000:.0f} ms)"
    yield "`cat`, pool warm | bubblewrap", result, "at most 0.25", warm <= 0.25 * peer


def main() -> int:
    with project(MANIFEST) as strongroom, tempfile.TemporaryDirectory() as folder:
        build, all_met = Path(folder, "build"), True
        run([*strongroom, "build", "--mode", "vm", "--out", str(build)])
        with subprocess.Popen([*strongroom, "up", "--mode", "vm"], stdout=subprocess.PIPE) as up:
            try:
                assert up.stdout and b"ready" in up.stdout.readline()
                wait_for_templates(strongroom)
                print("| In a guest | Beside | Result | Target |\n|---|---|---|---|")
                with Agent([*strongroom, "mcp", "--mode", "vm"]) as agent:
                    for work, result, target, met in rows(agent, build):
                        print(f"| {work} | {result} | {target}{'' if met else ': **missed**'} |", flush=True)
                        all_met &= met
            finally:
                up.terminate()
    return 0 if all_met else 1


sys.exit(main())
