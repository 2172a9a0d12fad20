"""Calls the build backend of the source in /packages/source, as PEP 517 says.

With `requires` it writes what else the backend needs to standard output, as JSON. With `wheel` it writes the wheel.
"""

import functools
import importlib
import json
import os
import shutil
import sys


def main(task: str, backend_name: str, *backend_path: str) -> None:
    # Backends print their progress.
    result = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # With no compiler, a package that can do without its extension builds the same in every root.
    os.environ.update(CC="false", CXX="false", SOURCE_DATE_EPOCH="315532800", PATH="/packages/bin:" + os.environ["PATH"])
    shutil.copytree("/packages/source", "/tmp/source", copy_function=shutil.copy)
    os.chdir("/tmp/source")
    sys.path[:0] = map(os.path.abspath, backend_path)
    module, _, inner = backend_name.partition(":")
    backend = functools.reduce(getattr, filter(None, inner.split(".")), importlib.import_module(module))
    with result:
        if task == "requires":
            result.write(json.dumps(getattr(backend, "get_requires_for_build_wheel", list)()).encode())
        else:
            os.mkdir("/tmp/wheel")
            with open(os.path.join("/tmp/wheel", backend.build_wheel("/tmp/wheel")), "rb") as wheel:
                shutil.copyfileobj(wheel, result)


main(*sys.argv[1:])
