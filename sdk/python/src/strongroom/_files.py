"""The calls that move a file, a piece at a time."""

import base64
import io
from dataclasses import dataclass
from typing import Any, BinaryIO

from . import _calls
from ._calls import Steps
from ._conversation import Conversation
from ._errors import ToolError, Unavailable
from ._reading import from_base64, member, optional

PIECE_BYTES = 2 << 20
PAGE_ENTRIES = 10_000
#: A caller's `rate` is per second.
RATE_PAUSE_SECONDS, MAX_PAUSES = 0.25, 20


@dataclass(frozen=True)
class FileEntry:
    path: str
    #: `file`, `folder`, `link` or `other`.
    type: str
    size: int
    #: In seconds since 1970.
    modified: int


@dataclass(frozen=True)
class Place:
    conversation: Conversation
    volume: str | None
    path: str

    def put(self, data: bytes | str | BinaryIO) -> Steps[int]:
        data = data.encode() if isinstance(data, str) else data
        source = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
        offset, piece = 0, source.read(PIECE_BYTES)
        while True:
            # A pipe may give a short piece before its end.
            following = source.read(PIECE_BYTES) if piece else b""
            encoded = base64.b64encode(piece).decode()
            yield from self._call("put_file", base64=encoded, offset=offset, more=bool(following))
            offset, piece = offset + len(piece), following
            if not piece:
                return offset

    def get(self, sink: BinaryIO) -> Steps[int]:
        offset, first = 0, None
        while True:
            result = yield from self._call("get_file", offset=offset, length=PIECE_BYTES)
            facts, piece = member(result, dict, "_meta", "strongroom/file"), _content(result)
            size, most, first = member(facts, int, "size"), optional(facts, int, "most"), first or facts
            if facts != first or (not piece and offset < size):
                raise Unavailable("volume", f"{self.path} changed while it was read; get it again")
            if most is not None and size > most:
                cause = f"{self.path} is mostly holes: it is {size} bytes long, in a volume of {most}"
                raise ToolError("volume_size", f"{cause}; have a tool pack it")
            sink.write(piece)
            offset += len(piece)
            if offset >= size:
                return offset

    def entries(self, recursive: bool) -> Steps[list[FileEntry]]:
        entries: list[FileEntry] = []
        after = None
        while True:
            result = yield from self._call("list_files", recursive=recursive, limit=PAGE_ENTRIES, after=after)
            page = member(result, dict, "structuredContent")
            entries += map(_entry, member(page, list, "files"))
            if (after := page.get("next")) is None:
                return entries

    def delete(self, recursive: bool) -> Steps[object]:
        return self._call("delete_file", recursive=recursive)

    def _call(self, tool: str, **arguments: object) -> Steps[Any]:
        arguments |= {"volume": self.volume, "path": self.path}
        given = {name: value for name, value in arguments.items() if value is not None}
        pauses = 0
        while True:
            try:
                return (yield from _calls.call(self.conversation, f"strongroom__{tool}", given, True)).json()
            except Unavailable as error:
                # Such a call was turned away before it ran.
                if error.check != "rate" or pauses == MAX_PAUSES:
                    raise
            pauses += 1
            yield RATE_PAUSE_SECONDS


def _content(result: object) -> bytes:
    [block, *_] = member(result, list, "content")
    resource = optional(block, dict, "resource")
    if resource is None:
        return from_base64(member(block, str, "data"))
    text = optional(resource, str, "text")
    return from_base64(member(resource, str, "blob")) if text is None else text.encode()


def _entry(value: object) -> FileEntry:
    size, modified = member(value, int, "size"), member(value, int, "modified")
    return FileEntry(member(value, str, "path"), member(value, str, "type"), size, modified)
