"""Writes a tar archive of bytecode for the sources in TOP/FOLDER to standard output, with names from TOP."""

import importlib.util
import marshal
import os
import shutil
import sys
import tarfile
import tempfile
from typing import IO

# PEP 552: keyed by the source's hash and never checked, so file times do not matter.
UNCHECKED_HASH = (1).to_bytes(4, "little")
# The same on every machine, as what a process has compiled before can change the bytes that it writes.
PROCESSES = 8


def write_entries(top: str, sources: "list[str]", output: IO[bytes]) -> None:
    for path in sources:
        try:
            with open(path, "rb") as file:
                source = file.read()
            code = compile(source, path, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue  # Packages ship templates and test data under this ending.
        data = importlib.util.MAGIC_NUMBER + UNCHECKED_HASH + importlib.util.source_hash(source) + marshal.dumps(code)
        entry = tarfile.TarInfo(os.path.relpath(importlib.util.cache_from_source(path), top))
        entry.size = len(data)
        output.write(entry.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE))
    output.flush()


def main(top: str, folder: str) -> None:
    walk = os.walk(os.path.join(top, folder))
    sources = sorted(os.path.join(parent, name) for parent, _, names in walk for name in names if name.endswith(".py"))
    outputs = [tempfile.TemporaryFile() for _ in range(PROCESSES)]  # noqa: SIM115
    for index, output in enumerate(outputs):
        if os.fork() == 0:
            write_entries(top, sources[index::PROCESSES], output)
            os._exit(0)
    if any(os.wait()[1] for _ in outputs):
        sys.exit("Python could not compile these files")
    for output in outputs:
        output.seek(0)
        shutil.copyfileobj(output, sys.stdout.buffer)


main(*sys.argv[1:])
