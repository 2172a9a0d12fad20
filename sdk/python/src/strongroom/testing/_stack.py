"""Runs `strongroom up` on a copy of a project."""

from __future__ import annotations

import json
import os
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._async_enclave import AsyncEnclave
from .._enclave import Enclave
from .._errors import Error, Refused, ToolError, Unavailable, UsageError
from .._reading import FilePath
from . import _project
from ._mock import Dial, Mock

if TYPE_CHECKING:
    from typing_extensions import Self

EXIT_CODES: dict[int, type[Error]] = {1: ToolError, 2: UsageError, 3: Refused}
#: A first start may fetch packages and build a guest.
START_SECONDS = 1200
STOP_SECONDS = 30


class Stack:
    """A broker, a launcher and an enclave, which run inside a `with` block.

    `mocks` is by an upstream's name, or by a table's path such as `callers.staff.oidc`. `env` adds to the environment
    that secrets are read from. With a `fault`, the broker refuses the enclave, and entering raises that refusal.
    `root` is the folder to copy, if the manifest names files outside its own.
    """

    #: The copy of the manifest.
    manifest: Path

    def __init__(
        self,
        manifest: FilePath = "strongroom.toml",
        *,
        mocks: Mapping[str, Mock | Dial] | None = None,
        env: Mapping[str, str] | None = None,
        fault: str | None = None,
        mode: str = "process",
        root: FilePath | None = None,
    ) -> None:
        self._original = Path(manifest).resolve()
        self._root = Path(root).resolve() if root else self._original.parent
        self._mocks, self._fault, self._mode = mocks or {}, fault, mode
        # These would send the owner's commands to a real broker.
        owners = ("STRONGROOM_BROKER", "STRONGROOM_OWNER_KEY", "STRONGROOM_BROKER_KEY")
        self._env = {name: value for name, value in os.environ.items() if name not in owners} | dict(env or {})
        program = shutil.which(self._env.get("STRONGROOM", "strongroom"))
        if program is None:
            raise Unavailable("usage", "there is no `strongroom` command; put it on the PATH, or set $STRONGROOM")
        self._program = os.path.abspath(program)
        self._cleanup = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="strongroom-"))).resolve()
            # A test must not use up the logins that its user has made.
            self._env["XDG_STATE_HOME"] = str(self._folder / "state")
            self.manifest = _project.copy(self._original, self._root, self._folder / "project")
            _project.redirect(self.manifest, self._mocks, self._folder, cleanup)
            cleanup.callback(self.stop)
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def connection_file(self) -> Path:
        return self.manifest.with_name(".strongroom") / "local.connection.json"

    @property
    def key_file(self) -> Path:
        """The key of the caller `local`, which has every tool and agent."""
        return self.manifest.with_name(".strongroom") / "caller.key"

    @property
    def emulated_root(self) -> Path:
        """What `strongroom verify` takes as `--emulated-root`."""
        caches = Path(self._env.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return Path(self._env.get("STRONGROOM_CACHE") or caches / "strongroom", "emulator", "root.pem")

    @property
    def log(self) -> str:
        """What `up` has written to standard error."""
        return (self._folder / "log").read_text(errors="replace")

    def enclave(self, **options: Any) -> Enclave:
        """Takes `Enclave`'s options. The caller is `local` by default. It is closed with the stack."""
        return self._cleanup.enter_context(Enclave(self.connection_file, **self._as_caller(options)))

    def async_enclave(self, **options: Any) -> AsyncEnclave:
        """As `enclave`, but you close it."""
        return AsyncEnclave(self.connection_file, **self._as_caller(options))

    def run(self, *arguments: FilePath) -> Any:
        """Runs a command in the project, such as `revoke`, and gives its JSON. A failure is raised."""
        command = [self._program, "--json", "--manifest", self.manifest, *arguments]
        ran = subprocess.run(command, cwd=self.manifest.parent, env=self._env, capture_output=True, check=False)
        if ran.returncode != 0:
            raise _failure(ran.returncode, ran.stdout, ran.stderr.decode(errors="replace"))
        return json.loads(ran.stdout)

    def faults(self) -> dict[str, str]:
        """The faults that apply to this project, each with the check that refuses it."""
        return {fault["name"]: fault["check"] for fault in self.run("faults", "--mode", self._mode)["faults"]}

    def start(self) -> None:
        """After `stop`, starts a new enclave with a new key. Clients find it by the connection file."""
        self.stop()
        command = [self._program, "up", "--json", "--manifest", str(self.manifest), "--mode", self._mode]
        command += ["--fault", self._fault] if self._fault else []
        with open(self._folder / "log", "ab") as log:
            self._process = process = subprocess.Popen(
                command, cwd=self._folder, env=self._env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            )
        assert process.stdout is not None
        said, deadline = b"", time.monotonic() + START_SECONDS
        while _object(said).get("status") != "ready":
            if not select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                raise Unavailable("enclave", f"the stack did not start in {START_SECONDS} s:\n{self.log[-2000:]}")
            if not (more := os.read(process.stdout.fileno(), 1 << 16)):
                raise _failure(process.wait(), said, self.log)
            said += more

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with process:
                process.terminate()
                try:
                    process.wait(STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()

    def _as_caller(self, options: dict[str, Any]) -> dict[str, Any]:
        return options if "id_token" in options else {"key": self.key_file} | options


def _object(output: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(output))
    except (TypeError, ValueError):
        return {}


def _failure(code: int, output: bytes, log: str) -> Error:
    said = _object(output)
    message = said.get("message", f"`strongroom` ended with code {code}:\n{log[-2000:]}")
    return EXIT_CODES.get(code, Unavailable)(said.get("check", "enclave"), message)
