"""Receipts, and their check back to the broker's key."""

from __future__ import annotations

import copy
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import InitVar, dataclass, field
from typing import Any

from . import _cose
from ._connection import Connection
from ._errors import Refused, UsageError
from ._reading import FilePath, from_base64, member, optional, parse_json, read_file
from ._token import CHECKED, TrustedEnclave, admitted, require_checked, require_deployment

VERSION = 1
SIGNED_VERSIONS = (1, 2)
SALT_BYTES = 32
MAX_FILE_BYTES = 256 << 20
MAX_DEPTH = 32
MCP_META = "strongroom/receipt"


class Receipt:
    """A receipt as it came. Nothing in it is to be believed before `verify`."""

    def __init__(self, value: object) -> None:
        """Takes the JSON of a receipt, of a call that has one, or of an MCP result's `_meta`."""
        try:
            holder = member(value, dict)
            self._json: dict[str, Any] = member(holder.get("receipt") or holder.get(MCP_META) or holder, dict)
            if (version := member(self._json, int, "version")) != VERSION:
                raise ValueError(f"it has version {version}, and this release reads version {VERSION}")
            self._token = member(self._json, str, "token")
            self._key = member(self._json, str, "proof", "binding", "enclave_key")
            self._root = _node(self._json, MAX_DEPTH)
        except ValueError as error:
            raise _malformed(error) from None

    @staticmethod
    def load(path: FilePath) -> Receipt:
        try:
            return Receipt(parse_json(read_file(path, MAX_FILE_BYTES)))
        except ValueError as error:
            raise UsageError("input", f"{os.fspath(path)} cannot be read as a receipt: {error}") from None

    def to_json(self) -> dict[str, Any]:
        return copy.deepcopy(self._json)

    def save(self, path: FilePath) -> None:
        """Writes what `strongroom verify receipt` takes. A new file is private, as its salts open the digests."""
        with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump(self._json, file)

    def verify(
        self, connection: Connection | FilePath, *, input: bytes | None = None, output: bytes | None = None
    ) -> VerifiedReceipt:
        """Checks the whole tree offline. It trusts the broker's token, and does not check AMD's chain."""
        expected = connection if isinstance(connection, Connection) else Connection.load(connection)
        # A receipt outlives its token, so the token's time is not judged.
        enclave = admitted(self._token, expected, self._key)
        try:
            verified = _verify(self._root, enclave)
        except ValueError as error:
            raise _malformed(error) from None
        if input is not None:
            verified.check_input(input)
        if output is not None:
            verified.check_output(output)
        return verified


@dataclass(frozen=True)
class VerifiedReceipt:
    """What an admitted enclave signed about one call, or one request to an agent."""

    checked: InitVar[object]
    enclave: TrustedEnclave = field(repr=False)
    caller: str
    tool: str
    call: int | None
    #: The check that failed the call, if one did.
    failure: str | None
    #: Its upstream requests, each with `upstream`, `method`, `host`, `path` and `status`.
    requests: tuple[dict[str, Any], ...]
    secrets: frozenset[str]
    labels: frozenset[str]
    children: tuple[VerifiedReceipt, ...]
    #: All that is signed.
    claims: dict[str, Any] = field(repr=False)
    _salt: bytes = field(repr=False)

    def __post_init__(self, checked: object) -> None:
        require_checked(checked, "Receipt.verify")

    def walk(self) -> Iterator[VerifiedReceipt]:
        """This receipt, and all below it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def check_input(self, data: bytes) -> None:
        self._open("input", data)

    def check_output(self, data: bytes) -> None:
        self._open("output", data)

    def _open(self, what: str, data: bytes) -> None:
        # The salt is not signed, so one of another length could move bytes between it and the data.
        if len(self._salt) != SALT_BYTES or hashlib.sha256(self._salt + data).hexdigest() != self.claims.get(what):
            raise Refused(f"receipt_{what}", f"that is not this call's {what}; every byte counts")


@dataclass(frozen=True)
class _Node:
    signed: bytes
    salt: bytes = field(repr=False)
    children: tuple[_Node, ...]


def unverified_labels(receipt: Receipt) -> frozenset[str]:
    """For a receipt that has just come from the checked enclave."""
    return _names(member(_cose.parse(receipt._root.signed).claims(), dict, "activity"), "labels")


def _node(value: object, depth: int) -> _Node:
    if depth == 0:
        raise ValueError(f"it is more than {MAX_DEPTH} calls deep")
    children = tuple(_node(child, depth - 1) for child in optional(value, list, "children") or ())
    return _Node(from_base64(member(value, str, "signed")), from_base64(member(value, str, "salt")), children)


def _verify(node: _Node, enclave: TrustedEnclave) -> VerifiedReceipt:
    message = _cose.parse(node.signed)
    if not message.is_signed_by(enclave.key):
        raise Refused("receipt_signature", "the enclave's key did not sign this receipt")
    claims = message.claims()
    if (version := member(claims, int, "version")) not in SIGNED_VERSIONS:
        raise ValueError(f"what is signed has version {version}; use a newer release")
    require_deployment(enclave, *(member(claims, str, name) for name in ("name", "deployment", "mode")))
    activity = member(claims, dict, "activity")
    return VerifiedReceipt(
        CHECKED,
        enclave,
        caller=member(claims, str, "caller"),
        tool=member(claims, str, "tool"),
        call=optional(claims, int, "call"),
        failure=optional(claims, str, "failure"),
        requests=tuple(member(activity, list, "requests")),
        secrets=_names(activity, "secrets"),
        labels=_names(activity, "labels"),
        children=_verify_children(node, optional(activity, list, "children") or [], enclave),
        claims=claims,
        _salt=node.salt,
    )


def _verify_children(parent: _Node, listed: list[object], enclave: TrustedEnclave) -> tuple[VerifiedReceipt, ...]:
    digests = [hashlib.sha256(child.signed).hexdigest() for child in parent.children]
    if digests == [member(entry, str, "digest") for entry in listed]:
        children = tuple(_verify(child, enclave) for child in parent.children)
        names = [(member(entry, int, "call"), member(entry, str, "tool")) for entry in listed]
        if [(child.call, child.tool) for child in children] == names:
            return children
    raise Refused("receipt_tree", "the receipts in `children` are not those that their parent signed")


def _names(activity: object, name: str) -> frozenset[str]:
    return frozenset(member(item, str) for item in optional(activity, list, name) or ())


def _malformed(cause: ValueError) -> Refused:
    return Refused("receipt_format", f"the receipt is malformed: {cause}")
