"""Runs the code on standard input as `python3 -c` would, or serves a notebook.

The arguments are the source of template.py (or an empty one), the mount points, the modules to preload, the source of
figures.py, the source of notebook.py and its two settings (or three empty ones), and the modules that the code may not
import.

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
# Follows the output, before each figure.
FIGURE_MARK = b"\0strongroom-figure\0"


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


def load(source: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": "__runner__"}
    exec(compile(source, "<strongroom>", "exec", dont_inherit=True), names)  # noqa: S102 (our own source)
    return names


def import_ahead(modules: list[str]) -> None:
    """What a module prints as it is imported is no part of a call, and nobody is reading yet."""
    import ctypes

    kept = [os.dup(stream) for stream in (1, 2)]
    with open(os.devnull, "wb") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
    try:
        for name in modules:
            __import__(name)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        ctypes.CDLL(None).fflush(None)
        for stream, copy in enumerate(kept, start=1):
            os.dup2(copy, stream)
            os.close(copy)


class Runner:
    def __init__(self, namespace: dict[str, Any], figures_source: str) -> None:
        self.namespace, self.figures_source = namespace, figures_source
        self.figures: Any = None
        self.images: list[bytes] = []
        self.sources: dict[str, str] = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        """As one of `sys.meta_path`, this takes over pyplot's figures once it is imported."""
        if name != "matplotlib.pyplot":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec:
            import_pyplot = spec.loader.exec_module

            def exec_module(pyplot: Any) -> None:
                import_pyplot(pyplot)
                self.figures = load(self.figures_source)["Figures"](pyplot, self.images)

            spec.loader.exec_module = exec_module
        return spec

    def keep_figures(self, saved_too: bool) -> None:
        if self.figures:
            self.figures.keep_open(saved_too)

    def remember(self, source: str, name: str) -> None:
        self.sources[name] = source

    def show(self, error: BaseException) -> None:
        import linecache
        import traceback

        for name, source in self.sources.items():
            if name not in linecache.cache:
                linecache.cache[name] = (len(source), None, io.StringIO(source + "\n", None).readlines(), name)
        report = traceback.TracebackException.from_exception(error)
        pending: list[TracebackException | None] = [report]
        while pending:
            if part := pending.pop():
                part.stack[:] = [frame for frame in part.stack if frame.filename in self.sources]
                pending += [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        os.write(2, "".join(report.format()).encode(errors="backslashreplace"))

    def attempt(self, work: Callable[[], object]) -> int:
        """Returns the status that a program would exit with."""
        try:
            work()
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return (request.code or 0) & 0xFF
            print(request.code, file=sys.stderr)
            return 1
        except BaseException as error:  # noqa: BLE001 (whatever it raises is its result)
            self.flush()
            self.show(error)
            return 1
        return 0

    def flush(self) -> None:
        value: Any
        for value in (sys.stdout, sys.__stdout__, *self.namespace.values(), sys.stderr, sys.__stderr__):
            if value is sys.stdout or issubclass(type(value), io.IOBase):
                try:
                    value.flush()
                except (AttributeError, OSError, ValueError):
                    pass  # The code closed or replaced it.

    def run_once(self) -> None:
        os.write(1, b"\0")
        source = sys.stdin.buffer.read().decode()
        self.remember(source, FILE_NAME)
        status = self.attempt(lambda: exec(compile(source, FILE_NAME, "exec", dont_inherit=True), self.namespace))  # noqa: S102
        status = status or self.attempt(lambda: self.keep_figures(saved_too=False))
        # What can be seen of an interpreter's shutdown. The rest frees memory, and takes longer than most calls.
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        self.flush()
        if self.images and status == 0:
            from binascii import b2a_base64

            with open(1, "wb") as output:
                output.writelines(FIGURE_MARK + b2a_base64(image, newline=False) for image in self.images)
        os._exit(status)


def main() -> None:
    template_source, mount_points, preload, figures, notebook_source, output_limit, streams, *denied = sys.argv[1:]
    del sys.argv[1:]
    template = template_source and load(template_source)["Template"](mount_points.splitlines())
    sys.modules["__runner__"] = sys.modules["__main__"]
    module = sys.modules["__main__"] = type(sys)("__main__")
    runner = Runner(vars(module), figures)
    runner.namespace["__builtins__"] = builtins
    sys.meta_path.insert(0, runner)
    notebook = notebook_source and load(notebook_source)["Notebook"]
    if os.path.isdir("/tool"):
        sys.path.insert(1, "/tool")
    if preload:
        import_ahead(preload.split())
    if denied:
        guard_imports(denied, runner.namespace)
    # The compiler sets itself up on first use.
    load("print(f'{[n * 1.5 for n in range(2)]}'[:0], end='')")
    if template:
        template.become_copy()
    if notebook:
        notebook(runner, int(output_limit), streams == "true").serve()
    else:
        runner.run_once()


main()
