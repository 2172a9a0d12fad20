"""The connection file: what a caller needs to find an enclave and to know it. It holds no secret."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from ._errors import UsageError
from ._keys import key_bytes
from ._reading import FilePath, member, optional, parse_json, read_file

VERSION = 1
MAX_BYTES = 1 << 20
MODES = ("process", "vm", "hardware")
MEMBERS = {"version", "addresses", "broker_keys", "name", "mode", "digest"}
ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]{1,253})):([0-9]{1,5})", re.ASCII)


@dataclass(frozen=True)
class Connection:
    #: Launchers, as `host:port`. Their order does not count.
    addresses: tuple[str, ...]
    broker_keys: tuple[str, ...]
    #: The deployment's name.
    name: str
    mode: str
    #: When set, only this very build is accepted.
    digest: str | None = None

    @staticmethod
    def load(path: FilePath) -> Connection:
        try:
            return _parse(parse_json(read_file(path, MAX_BYTES)))
        except ValueError as error:
            raise _unreadable(os.fspath(path), error) from None

    @staticmethod
    def from_json(value: object) -> Connection:
        """Takes the file's content, as `json.load` gives it."""
        try:
            return _parse(value)
        except ValueError as error:
            raise _unreadable("this", error) from None


def host_and_port(address: str) -> tuple[str, int]:
    match = ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[3]) < 1 << 16:
        raise ValueError(f"the address {address[:300]!r} is not HOST:PORT")
    return match[1] or match[2], int(match[3])


def _parse(value: object) -> Connection:
    if (version := member(value, int, "version")) != VERSION:
        raise ValueError(f"it has version {version}, and this release reads version {VERSION}")
    # A member of a later release may narrow what is to be trusted.
    if unknown := member(value, dict).keys() - MEMBERS:
        raise ValueError(f"it has the unknown member {unknown.pop()!r}")
    addresses = tuple(member(address, str) for address in member(value, list, "addresses"))
    keys = tuple(member(key, str) for key in member(value, list, "broker_keys"))
    for address in addresses:
        host_and_port(address)
    for key in keys:
        key_bytes(key)
    mode, digest = member(value, str, "mode"), optional(value, str, "digest")
    if mode not in MODES:
        raise ValueError(f"`mode` is none of {', '.join(MODES)}")
    if digest is not None and not re.fullmatch("[0-9a-fA-F]{64}", digest):
        raise ValueError("`digest` is not 64 hexadecimal digits")
    return Connection(addresses, keys, member(value, str, "name"), mode, digest and digest.lower())


def _unreadable(what: str, cause: ValueError) -> UsageError:
    return UsageError("input", f"{what} cannot be read as a connection file: {cause}; `strongroom push` writes one")
