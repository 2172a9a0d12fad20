"""What a burst, an overload and ten times the usual size cost."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from meter import ROUNDS, family_mib, paced, timed
from parts import STRONGROOM, Agent, bridge, project, run
from rates import without_pause
from report import Finding, Row
from works import CAT

BURST = 64


def burst() -> Iterator[Row]:
    for warm in (BURST, 4):
        with bridge(f"{CAT}\ntools.cat.warm = {warm}") as agent:
            bursts = paced(partial(without_pause, agent, ("cat", {}), BURST, BURST), ROUNDS + 1, 1.0)()[1:]
        result = f"all answered in {statistics.median(bursts) * 1000:.0f} ms"
        yield Finding(f"{BURST} calls of `cat` at once, {warm} sandboxes ready", result)


def overload() -> Iterator[Row]:
    manifest = "tools.sleep.command = ['sleep', '2']\ncallers.c = { key = 'c.pub', tools = ['*'], concurrency = 8 }"
    with project(manifest) as strongroom:
        key = Path(strongroom[-1]).with_name("c")
        run([STRONGROOM, "keygen", str(key)])
        with Agent([*strongroom, "mcp", "--key", f"{key}.key"]) as agent:

            def refused() -> None:
                agent.begin_call("sleep")
                assert "[concurrency]" in str(agent.answer(may_fail=True))

            for _ in range(8):
                agent.begin_call("sleep")
            time.sleep(0.5)
            seconds = statistics.median(timed(refused) for _ in range(200))
    yield Finding("A call past its caller's concurrency", f"refused in {seconds * 1000:.2f} ms")


def with_tools(count: int) -> tuple[float, float]:
    manifest = "".join(f"tools.t{number}.command = ['cat']\n" for number in range(count))
    with project(manifest) as strongroom:
        started = time.perf_counter()
        with Agent([*strongroom, "mcp"]) as agent:
            for number in range(count):
                agent.call(f"t{number}")
            seconds = time.perf_counter() - started
            time.sleep(1)
            return seconds, family_mib(agent.server.pid)


def with_callers(count: int) -> tuple[float, float]:
    names = [f"c{number}" for number in range(count)]
    manifest = "".join(f"\ncallers.{name} = {{ key = '{name}.pub', tools = ['cat'] }}" for name in names)
    with project(CAT + manifest) as strongroom, ExitStack() as running:
        keys = [Path(strongroom[-1]).with_name(name) for name in names]
        for key in keys:
            run([STRONGROOM, "keygen", str(key)])
        up = running.enter_context(subprocess.Popen([*strongroom, "up"], stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        running.callback(up.terminate)
        assert up.stdout and b"ready" in up.stdout.readline()
        started = time.perf_counter()
        agents = [running.enter_context(Agent([*strongroom, "mcp", "--key", f"{key}.key"])) for key in keys]
        for agent in agents * 10:
            agent.call("cat")
        return time.perf_counter() - started, family_mib(up.pid)


def with_payload(kib: int) -> tuple[float, float]:
    with bridge(f"{CAT}\ntools.cat.limits.output = '32MiB'") as agent:
        seconds = paced(partial(agent.call, "cat", text="x" * (kib << 10)), ROUNDS, 0.1)()
        return statistics.median(seconds), family_mib(agent.server.pid, "status", "VmHWM:")


def scaling() -> Iterator[Row]:
    works: list[tuple[str, Callable[[int], tuple[float, float]], int]] = [
        ("tools, started and each called", with_tools, 10),
        ("callers, each making 10 calls", with_callers, 10),
        ("KiB in and out of a call", with_payload, 100),
    ]
    for name, work, usual in works:
        runs = [(work(usual), work(10 * usual)) for _ in range(ROUNDS)]
        slower, larger = (statistics.median(many[part] / few[part] for few, many in runs) for part in (0, 1))
        result = f"{slower:.1f} times the time, {larger:.1f} times the memory"
        yield Finding(f"{10 * usual:,} in place of {usual} {name}", result, max(slower, larger) <= 10)
