"""Runs pip for the Python version in the first argument, such as 3.11.2, and keeps it from running a package's code.

pip's own --python-version chooses wheels for that version, but still reads markers for the running one. Its
--only-binary does not cover a dependency that is given by URL, which it would fetch and build.
"""

import importlib
import os
import runpy
import sys
from typing import Any

STARTS_A_PROGRAM = {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.spawn", "os.system"}


def judge_markers_for(version: str) -> None:
    markers = importlib.import_module("pip._vendor.packaging.markers")
    target = {
        **markers.default_environment(),
        "implementation_name": "cpython",
        "implementation_version": version,
        "platform_machine": "x86_64",
        "platform_python_implementation": "CPython",
        "python_full_version": version,
        "python_version": version.rsplit(".", 1)[0],
    }
    vars(markers)["default_environment"] = lambda: dict(target)


def refuse_urls() -> None:
    """pip makes one of these for each dependency that applies, before it fetches anything for it."""
    requirement = importlib.import_module("pip._internal.req.req_install").InstallRequirement
    initialise = requirement.__init__

    def checked(self: Any, *arguments: Any, **named: Any) -> None:
        initialise(self, *arguments, **named)
        if self.req is not None and self.req.url:
            sys.exit(f"outside the index: {self.req.name} {getattr(self.comes_from, 'name', 'pip')}")

    requirement.__init__ = checked


def refuse_programs(event: str, arguments: Any) -> None:
    """pip builds in other processes, whatever has asked it to. The owner's keyring may hold the index's password."""
    if event in STARTS_A_PROGRAM and os.path.basename(str(arguments[0])) != "keyring":
        raise PermissionError("no program may run while packages are resolved")


try:
    judge_markers_for(sys.argv.pop(1))
except ImportError:
    sys.exit(f"{sys.executable} has no pip; install it, for example as the package python3-pip")
refuse_urls()
sys.addaudithook(refuse_programs)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
