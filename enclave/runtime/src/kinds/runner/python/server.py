"""The template of a server from PyPI: it does the imports of the package's program, and each copy then runs that.

The arguments are the source of template.py, the modules to preload, and then the program with its own arguments.
"""

from __future__ import annotations

import os
import sys
from typing import Any

# What programs with these packages import only once they run, which would be in each copy.
LATE_IMPORTS = {
    "anyio": ("anyio._backends._asyncio",),
    "asyncio": ("concurrent.futures.thread",),
    "mcp": ("argparse", "locale", "shutil", "encodings.ascii"),
    "zoneinfo": ("importlib.resources.readers",),
}


def main() -> None:
    source, preload, *sys.argv = sys.argv[1:]
    names: dict[str, Any] = {"__name__": "__runner__"}
    exec(compile(source, "<strongroom>", "exec", dont_inherit=True), names)  # noqa: S102 (our own source)
    path = sys.argv[0]
    with open(path, "rb") as file:
        script = file.read(4096)
    # Any other script may serve as it is read, and so has no point at which its imports are done.
    lines = script.splitlines()
    if len(lines) != 5 or lines[:2] != [b"#!" + os.fsencode(sys.executable), b"import sys"]:
        names["refuse"]("its program is not an entry point of the package")
    program = compile(script, path, "exec", dont_inherit=True)

    sys.modules["__runner__"] = sys.modules["__main__"]
    module = sys.modules["__main__"] = type(sys)("__main__")
    module.__file__, sys.path[0] = path, os.path.dirname(path)
    template = names["Template"]([])
    exec(lines[2], vars(module))  # noqa: S102 (the entry point's import)
    for name in preload.split():
        __import__(name)
    for late in [late for package, modules in LATE_IMPORTS.items() if package in sys.modules for late in modules]:
        try:
            __import__(late)
        except ImportError:
            pass  # Another version has no such module.
    template.become_copy()
    exec(program, vars(module))  # noqa: S102 (the package's program)


main()
