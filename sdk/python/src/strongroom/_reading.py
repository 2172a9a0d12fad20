"""Strict readers. Each raises ValueError, which its caller turns into the check that fits."""

import base64
import json
import os
from typing import TypeVar

T = TypeVar("T")
FilePath = str | os.PathLike[str]


def member(value: object, kind: type[T], *path: str) -> T:
    for name in path:
        if not isinstance(value, dict) or name not in value:
            raise ValueError(f"it lacks `{'.'.join(path)}`")
        value = value[name]
    # To Python a bool is an int.
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise ValueError(f"`{'.'.join(path) or 'a value'}` is not of type {kind.__name__}")
    return value


def optional(value: object, kind: type[T], name: str) -> T | None:
    return None if member(value, dict).get(name) is None else member(value, kind, name)


def parse_json(data: bytes) -> object:
    try:
        return json.loads(data.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_file(path: FilePath, limit: int) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > limit:
        raise ValueError(f"it has more than {limit} bytes")
    return data


def from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def to_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_base64url(text: str) -> bytes:
    data = base64.urlsafe_b64decode(text + "==")
    # Python's decoder skips what it does not know.
    if to_base64url(data) != text:
        raise ValueError("it is not base64url")
    return data
