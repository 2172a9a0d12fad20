"""Makes this interpreter a template: it is saved after its imports, and goes on from there in each new sandbox.

The sandbox's init looks for threads, connections and the like. This looks after what only Python can see.
"""

from __future__ import annotations

import contextlib
import gc
import operator
import os
import random
import signal
import stat
import sys
from typing import Any, NoReturn

MAX_SCRATCH_BYTES = 8 << 20
MAX_SCRATCH_FILES = 256
# They draw random bytes for whoever called them.
GO_BETWEENS = ("__runner__", "importlib", "random", "secrets", "uuid")
# What these draw as they are imported is drawn again in each copy.
RENEWED = ("multiprocessing.process", "numpy.random")
# These draw names that must differ only within one sandbox, and SciPy the examples in its documentation.
HARMLESS = ("opentelemetry.context", "rich.style", "tempfile", "scipy.stats._distribution_infrastructure")
# Each server of MCP's SDK draws a key here, and most are made as their module is imported.
MCP_KEYS = "mcp.server.request_state"
# Standard error, even if an import moves that.
REASONS = os.dup(2)


def refuse(reason: str) -> NoReturn:
    """The last line is the reason that `status` gives."""
    os.write(REASONS, f"\n{reason}\n".encode(errors="replace"))
    os._exit(1)


def refuse_draw(module: str) -> NoReturn:
    refuse(f"`{module}` draws a random value or sets a seed, which every copy would share")


def is_among(module: str, packages: tuple[str, ...]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def is_within(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def streams() -> list[tuple[int, bool]]:
    return [(os.fstat(stream).st_ino, os.get_blocking(stream)) for stream in range(3)]


def read_scratch() -> list[tuple[str, int, bytes]]:
    """Each path with its mode and contents. Libraries make folders and caches there as they are imported."""
    found: list[tuple[str, int, bytes]] = []
    room = MAX_SCRATCH_BYTES
    for folder, folders, files in os.walk("/tmp"):
        for path in (os.path.join(folder, name) for name in folders + files):
            facts, contents = os.lstat(path), b""
            room -= facts.st_size
            if room < 0 or len(found) == MAX_SCRATCH_FILES:
                refuse(f"it writes more than {MAX_SCRATCH_FILES} files or {MAX_SCRATCH_BYTES >> 20} MiB to /tmp")
            if stat.S_ISREG(facts.st_mode):
                with open(path, "rb") as file:
                    contents = file.read()
            elif not stat.S_ISDIR(facts.st_mode):
                refuse(f"it makes {path}, which is no file or folder")
            found.append((path, facts.st_mode, contents))
    return found


def write_scratch(saved: list[tuple[str, int, bytes]]) -> None:
    for path, mode, contents in saved:
        # A folder on the way to a volume is there already.
        if os.path.lexists(path):
            continue
        if stat.S_ISDIR(mode):
            os.mkdir(path, stat.S_IMODE(mode))
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(mode)), "wb") as file:
                file.write(contents)


def mcp_codec_with(key: bytes) -> Any:
    with contextlib.suppress(Exception):
        kind = sys.modules[MCP_KEYS].AESGCMRequestStateCodec
        token = kind([key]).seal(b"")
        for codec in (value for value in gc.get_objects() if type(value) is kind):
            with contextlib.suppress(Exception):
                codec.unseal(token)
                return codec
    refuse_draw(MCP_KEYS)


def unseeded_numpy() -> Any:
    """What NumPy's own functions draw from. One that an import has given a seed has no sequence of seeds."""
    module = sys.modules.get("numpy.random.mtrand")
    return module and module._rand._bit_generator._seed_seq and module._rand._bit_generator


def caller() -> str:
    frame = sys._getframe(1)
    while frame.f_back and is_among(frame.f_globals.get("__name__", ""), GO_BETWEENS):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", ""))


class Watched:
    """Stands in for a function that draws. A module may keep it, so like a built-in function it binds to no class."""

    def __init__(self, function: Any, randomness: Randomness) -> None:
        self.function, self.randomness = function, randomness

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        drawn = self.function(*arguments, **options)
        if self.randomness.is_watching:
            self.randomness.note_draw(drawn)
        return drawn

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.function,), 0)


class Randomness:
    """Watches the imports for random values, which every copy would have in common."""

    def __init__(self) -> None:
        self.is_watching = True
        # Those that were given no seed, each with the module that made it and its first state.
        self.generators: dict[int, tuple[random.Random, str, Any]] = {}
        self.mcp_keys: list[bytes] = []
        self.originals: list[tuple[Any, str, Any]] = [(random.Random, "seed", seed := random.Random.seed)]

        def watched_seed(generator: random.Random, a: Any = None, *arguments: Any, **options: Any) -> None:
            seed(generator, a, *arguments, **options)
            self.generators.pop(id(generator), None)
            if a is None:
                self.generators[id(generator)] = generator, caller(), random.Random.getstate(generator)

        random.Random.seed = watched_seed  # type: ignore[method-assign,assignment]
        self.watch(os, "urandom", "getrandom")
        self.watch(random, "_urandom", *(name for name in random.__all__ if name.islower() and name != "getstate"))
        sys.meta_path.insert(0, self)

    def watch(self, module: Any, *names: str) -> None:
        for name in filter(vars(module).__contains__, names):
            self.originals.append((module, name, getattr(module, name)))
            setattr(module, name, Watched(getattr(module, name), self))

    def find_spec(self, name: str, *_: Any) -> None:
        """As one of `sys.meta_path`, so that a program without OpenSSL need not load it."""
        if name == "ssl":
            self.watch(__import__("_ssl"), "RAND_bytes")

    def note_draw(self, drawn: Any) -> None:
        if (module := caller()) == MCP_KEYS:
            self.mcp_keys.append(drawn)
        elif not is_among(module, RENEWED + HARMLESS):
            refuse_draw(module)

    def stop_watching(self) -> None:
        self.is_watching = False
        sys.meta_path.remove(self)
        for owner, name, original in self.originals:
            setattr(owner, name, original)
        self.mcp_codecs = [mcp_codec_with(key) for key in self.mcp_keys]
        for generator, module, state in self.generators.values():
            if random.Random.getstate(generator) != state and not is_among(module, HARMLESS):
                refuse_draw(module)
        if bits := unseeded_numpy():
            now, first = bits.state["state"], type(bits)(bits._seed_seq).state["state"]
            if now["pos"] != first["pos"] or (now["key"] != first["key"]).any():
                refuse("it draws a value from `numpy.random`, which every copy would share")

    def renew(self) -> None:
        """`random` itself and OpenSSL notice the fork."""
        for generator, _, _ in self.generators.values():
            generator.seed()
        for codec in self.mcp_codecs:
            type(codec).__init__(codec, [os.urandom(32)])
        if process := sys.modules.get("multiprocessing.process"):
            process.current_process().authkey = os.urandom(32)
        if unseeded_numpy():
            sys.modules["numpy.random"].seed(memoryview(os.urandom(32)).cast("I").tolist())


class Template:
    """Make it before the imports."""

    def __init__(self, mount_points: list[str]) -> None:
        self.mount_points, self.first_scratch = mount_points, read_scratch()
        self.streams, self.randomness = streams(), Randomness()

    def become_copy(self) -> None:
        """Returns once in each copy, and never in the template."""
        self.randomness.stop_watching()
        if streams() != self.streams:
            refuse("it changes its standard streams")
        if any(signal.getitimer(timer)[0] for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)):
            refuse("it sets a timer")
        sys.stdout.flush()
        sys.stderr.flush()
        scratch, folder, mask = read_scratch(), os.getcwd(), os.umask(0)
        scratch = [entry for entry in scratch if entry not in self.first_scratch]
        if any(is_within(path, self.mount_points) for path, _, _ in scratch):
            refuse("it writes to a volume")
        # These remember what was in folders that differ from copy to copy.
        for path in list(sys.path_importer_cache):
            if is_within(os.path.realpath(path), ["/tmp", *self.mount_points]):
                del sys.path_importer_cache[path]
        # A collection writes to every object that it looks at, and a copy pays for each page that it writes to.
        gc.collect()
        gc.freeze()

        os.close(REASONS)
        os.kill(os.getpid(), signal.SIGSTOP)
        if os.fork():
            os._exit(1)

        self.randomness.renew()
        write_scratch(scratch)
        os.umask(mask)
        os.chdir(folder)
        os.write(1, b"\0")
