"""A copy of a project, whose manifest differs from the real one in `dial` and `ca` alone."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tomlkit

from .._errors import UsageError
from ._mock import Dial, Mock, serve

LEFT_OUT = {".git", ".strongroom", "__pycache__"}
#: These mark a virtual environment and a cache.
MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")


def copy(manifest: Path, root: Path, to: Path) -> Path:
    """Gives the path of the manifest's copy."""
    if not manifest.is_file() or not manifest.is_relative_to(root):
        raise UsageError("input", f"there is no manifest {manifest} inside {root}")

    def left_out(folder: str, names: list[str]) -> list[str]:
        marked = [name for name in names if any(os.path.exists(Path(folder, name, mark)) for mark in MARKS)]
        return [*marked, *LEFT_OUT, *(name for name in names if Path(folder, name) == to.parent)]

    shutil.copytree(root, to, symlinks=True, ignore=left_out)
    return to / manifest.relative_to(root)


def redirect(manifest: Path, mocks: Mapping[str, Mock | Dial], folder: Path, servers: ExitStack) -> None:
    try:
        document = tomlkit.parse(manifest.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError("manifest", f"{manifest.name}: {error}") from None
    for number, (name, mock) in enumerate(mocks.items()):
        table = _table(document, name)
        if isinstance(mock, Mock):
            url = table.get("url") or table.get("token_url") or table.get("resource") or "https://*"
            try:
                mock = servers.enter_context(serve(mock, str(url), folder / f"mock-{number}.pem"))
            except ValueError as error:
                raise UsageError("usage", f"`{name}`: {error}") from None
        table["dial"] = mock.address
        if mock.ca is not None:
            table["ca"] = os.path.abspath(mock.ca)
    manifest.write_text(tomlkit.dumps(document), encoding="utf-8")


def _table(document: Any, name: str) -> Any:
    """An upstream by its name, or any table by its dotted path."""
    table = document
    for key in ["upstreams", name] if name in document.get("upstreams", ()) else name.split("."):
        table = table.get(key)
        if not isinstance(table, dict):
            known = ", ".join(document.get("upstreams", ())) or "none"
            raise UsageError("usage", f"the manifest has no upstream or table `{name}`; its upstreams are: {known}")
    return table
