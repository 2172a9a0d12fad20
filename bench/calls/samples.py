"""Sorts perf's samples of the whole machine by what they were for."""

import os
import signal
import subprocess
import tempfile
import time
from collections import Counter

from parts import bridge, run
from rates import PANDAS, PANDAS_CODE, STANDARD, STANDARD_CODE, Call, without_pause
from works import CAT

SAMPLES_A_SECOND = 2000
# A sample belongs to the first of these that has a function on its stack.
IN_KERNEL = {
    "Making the network namespace": ("copy_net_ns", "inet_ioctl"),
    "Ending the network namespace": ("cleanup_net",),
    "The other namespaces, and mounts": ("copy_namespaces", "create_user_ns", "path_mount", "free_nsproxy", "cleanup_mnt"),
    "seccomp, Landlock and capabilities": ("do_seccomp", "landlock", "security_task_prctl", "bpf_prog_free_deferred"),
    "Forking": ("kernel_clone",),
    "Executing": ("do_execveat_common",),
    "Ending processes": ("do_exit",),
    "Mapping files and images": ("vm_mmap_pgoff",),
}
FAULTS, TOOL, OURS = "Page faults in sandboxes", "The program's other work", "The bridge, relay, runtime and broker"
SPAWNER, KERNEL, CLIENT = "The rest of making a sandbox", "The kernel's other clean-up", "The benchmark's own client"


def purpose(name: str, stack: str, is_client: bool) -> str | None:
    if name == "swapper" and "handle_softirqs" not in stack or name == "perf":
        return None
    for what, functions in IN_KERNEL.items():
        if any(function in stack for function in functions):
            return what
    if is_client:
        return CLIENT
    # Until its loader has run, a copy has the name of a descriptor.
    if name in ("exe", "cat", "python", "python3") or name.isdigit():
        return FAULTS if "exc_page_fault" in stack else SPAWNER if name == "exe" else TOOL
    return KERNEL if name.startswith(("swapper", "k", "rcu", "migration")) else OURS


def sample(manifest: str, call: Call, count: int) -> dict[str, float]:
    """Milliseconds for each call."""
    with bridge(manifest) as agent, tempfile.TemporaryDirectory() as folder:
        without_pause(agent, call, count // 4)
        record = ["perf", "record", "--quiet", "-a", "-g", f"--freq={SAMPLES_A_SECOND}", f"--output={folder}/data"]
        with subprocess.Popen(record) as perf:
            time.sleep(1)
            without_pause(agent, call, count)
            perf.send_signal(signal.SIGINT)
        text = run(["perf", "script", f"--input={folder}/data", "--fields=comm,pid,ip,sym"]).decode(errors="replace")
    counts: Counter[str] = Counter()
    for head, _, stack in (each.partition("\n") for each in text.split("\n\n") if each.strip()):
        name, pid = head.strip().rsplit(maxsplit=1)
        if what := purpose(name, stack, int(pid) == os.getpid()):
            counts[what] += 1
    return {what: samples * 1000 / SAMPLES_A_SECOND / count for what, samples in counts.items()}


def main() -> None:
    python = "tools.python = {{ builtin = 'python', {} }}"
    columns = {
        "`cat`": sample(CAT, ("cat", {}), 2000),
        "Nine modules": sample(python.format(STANDARD), ("python", {"code": STANDARD_CODE}), 1000),
        "pandas": sample(python.format(PANDAS), ("python", {"code": PANDAS_CODE}), 500),
    }
    print(f"| CPU for one call, ms | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for what in (*IN_KERNEL, FAULTS, SPAWNER, TOOL, KERNEL, OURS, CLIENT):
        print(f"| {what} | {' | '.join(f'{column.get(what, 0):.2f}' for column in columns.values())} |")
    print(f"| All | {' | '.join(f'{sum(column.values()):.2f}' for column in columns.values())} |")


main()
