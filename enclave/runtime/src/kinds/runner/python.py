"""Runs the code on standard input as `python3 -c` would. The arguments name modules that the code may not import.

Every call pays for what this imports, so whatever only a failure needs is imported when one happens.
"""

from __future__ import annotations

import atexit
import builtins
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from traceback import TracebackException
    from typing import Any

FILE_NAME = "<code>"


def guard_imports(denied: list[str], namespace: dict[str, Any]) -> None:
    """Holds only the code's own imports to the list, so that libraries go on working."""
    import importlib

    def check(name: str, members: Sequence[str] | None) -> None:
        if sys._getframe(2).f_globals is not namespace:
            return
        for wanted in (name, *(f"{name}.{member}" for member in members or ())):
            if any(f"{wanted}.".startswith(f"{module}.") for module in denied):
                raise ImportError(f"this tool's `deny_imports` does not allow `{wanted}`", name=wanted)

    real_import, real_import_module = builtins.__import__, importlib.import_module

    def guarded_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        check(name, fromlist)
        return real_import(name, globals, locals, fromlist, level)

    def guarded_import_module(name: str, package: str | None = None) -> Any:
        check(name, ())
        return real_import_module(name, package)

    builtins.__import__ = guarded_import
    importlib.import_module = guarded_import_module


def show(error: BaseException, source: str) -> None:
    import linecache
    import traceback

    linecache.cache[FILE_NAME] = (len(source), None, io.StringIO(source + "\n", None).readlines(), FILE_NAME)
    report = traceback.TracebackException.from_exception(error)
    pending: list[TracebackException | None] = [report]
    while pending:
        if part := pending.pop():
            part.stack[:] = [frame for frame in part.stack if frame.filename == FILE_NAME]
            pending += [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
    sys.stderr.writelines(report.format())


def execute(source: str, namespace: dict[str, Any]) -> int:
    try:
        exec(compile(source, FILE_NAME, "exec", dont_inherit=True), namespace)  # noqa: S102 (running it is the job)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:  # noqa: BLE001 (whatever it raises is its result)
        show(error, source)
        return 1
    return 0


def finish(namespace: dict[str, Any]) -> None:
    """What can be seen of an interpreter's shutdown. The rest frees memory, and takes longer than most calls."""
    steps: list[Callable[[], object]] = [atexit._run_exitfuncs]
    if threading := sys.modules.get("threading"):
        steps.insert(0, threading._shutdown)
    for step in steps:
        step()
    for value in (sys.stdout, sys.__stdout__, *namespace.values(), sys.stderr, sys.__stderr__):
        if value is sys.stdout or isinstance(value, io.IOBase):
            try:
                value.flush()
            except (AttributeError, OSError, ValueError):
                pass  # The code closed or replaced it.


def main() -> None:
    denied, sys.argv[1:] = sys.argv[1:], []
    sys.modules["__runner__"] = sys.modules["__main__"]
    module = sys.modules["__main__"] = type(sys)("__main__")
    namespace = vars(module)
    namespace["__builtins__"] = builtins
    if os.path.isdir("/tool"):
        sys.path.insert(1, "/tool")
    if denied:
        guard_imports(denied, namespace)
    # The compiler sets itself up on first use.
    execute("print(f'{[n * 1.5 for n in range(2)]}'[:0], end='')", {})
    os.write(1, b"\0")
    status = execute(sys.stdin.buffer.read().decode(), namespace)
    finish(namespace)
    os._exit(status)


main()
