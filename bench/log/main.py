"""One `broker serve` on SQLite with a long log. The argument is the number of entries."""

import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from history import lengthen

DAY = "2026-01-20"
MANIFEST = """version = 1
name = "acme"
[broker]
urls = ["{address}"]
keys = ["{key}"]
[tools.hello]
command = ["echo", "hello"]
"""
QUESTIONS = [
    ("all of one day", f"--on {DAY}", f"""grep -F '"time":"{DAY}'"""),
    ("one secret on that day", f"--on {DAY} --secret secret3", f"""grep -F '"time":"{DAY}' | grep -F '"secret3"'"""),
    ("one caller in the whole month", "--caller caller7", """grep -F '"caller":"caller7"'"""),
]


def shell(line: str) -> str:
    line = line.replace("strongroom ", '"$STRONGROOM" ')
    return subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True, stdout=subprocess.PIPE, text=True).stdout


def seconds(line: str) -> float:
    started = time.monotonic()
    shell(line)
    return time.monotonic() - started


@contextmanager
def serving() -> Iterator[int]:
    command = [os.environ["STRONGROOM"], "broker", "serve", "--log", "error"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as broker:
        try:
            if not broker.stdout or "ready" not in broker.stdout.readline():
                sys.exit("the broker did not start")
            yield broker.pid
        finally:
            broker.terminate()


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM:")) / 1024


def ask_store(statement: str) -> int:
    with closing(sqlite3.connect("broker/long.db", timeout=60)) as store:
        return int(store.execute(statement).fetchone()[0])


def fill(entries: int) -> None:
    ip = f"127.{random.randrange(1, 255)}.{random.randrange(255)}.{random.randrange(1, 255)}"
    os.environ.update(STRONGROOM_BROKER=f"{ip}:17441", STRONGROOM_OWNER_KEY="owner.key")
    listen = f"--listen {ip}:17440 --listen-owner {ip}:17441 --listen-operations {ip}:17442"
    shell("strongroom keygen owner")
    key = json.loads(shell(f"strongroom broker init --emulated --owner owner.pub {listen} --json"))["key"]
    Path("strongroom.toml").write_text(MANIFEST.format(address=f"{ip}:17440", key=key))
    with serving():
        shell(
            "strongroom build --mode process --out dist && strongroom push dist && strongroom broker backup short.jsonl"
        )
    started = time.monotonic()
    lengthen(
        Path("short.jsonl"), Path("long.jsonl"), bytes.fromhex(Path("broker/storage.key").read_text()), "acme", entries
    )
    made = time.monotonic() - started
    restored = seconds("sed -i s/broker.db/long.db/ broker/broker.toml && strongroom broker restore long.jsonl")
    Path("long.jsonl").unlink()
    print(f"{entries:,} entries over 30 days: made in {made:.0f} s, and restored from a backup in {restored:.0f} s")


def ask(name: str, question: str, peer: str) -> float:
    ours = statistics.median(seconds(f"strongroom audit export {question} >ours") for _ in range(5))
    theirs = seconds(f"strongroom audit export | {peer} >theirs")
    found = Path("ours").read_text().splitlines()[:-1]
    if found != Path("theirs").read_text().splitlines():
        sys.exit(f"{name}: the answer is not what grep finds")
    print(f"{name:<30}{len(found):>7,} entries in {ours:.3f} s: {ours / theirs:.3f} of export | grep ({theirs:.2f} s)")
    return ours


def archive() -> None:
    used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    before, text = ask_store(used), ask_store("SELECT SUM(size) FROM log")
    taken = seconds(f"strongroom audit archive --before {DAY} --to old")
    text -= ask_store("SELECT SUM(size) FROM log")
    packed = sum(file.stat().st_size for file in Path("old").iterdir())
    print(f"archiving 19 days took {taken:.1f} s, and made {packed / 1e6:.0f} MB of {text / 1e6:.0f} MB of entries")
    print(f"the store then used {ask_store(used) / 1e6:.0f} MB, down from {before / 1e6:.0f} MB")
    print(f"verifying the archive and the log took {seconds('strongroom audit verify --archives old'):.1f} s")


def verdict(what: str, met: bool) -> bool:
    print("met:   " if met else "MISSED:", what)
    return met


def measure(entries: int) -> bool:
    fill(entries)
    started = time.monotonic()
    with serving() as broker:
        ready = time.monotonic() - started
        while ask_store("SELECT COUNT(*) FROM log_blocks") < entries // 256:
            if time.monotonic() - started > 600:
                sys.exit("the broker did not index its log")
            time.sleep(0.1)
        print(f"the broker was ready in {ready:.2f} s, and had indexed them after {time.monotonic() - started:.1f} s")
        one_day = max([ask(*question) for question in QUESTIONS][:2])
        archive()
        peak = peak_mib(broker)
    print(f"the broker's memory at its peak, through all of this: {peak:.0f} MiB")
    fast = verdict(f"a question about one day of {entries:,} entries answers in under 1 s", one_day < 1)
    return verdict("the broker stays under 256 MiB", peak < 256) and fast


with TemporaryDirectory() as folder:
    os.chdir(folder)
    sys.exit(0 if measure(int(sys.argv[1])) else 1)
