"""The bearer token that says who calls. It is made for a checked enclave only."""

import json
import os
import re
import time
from collections.abc import Callable

import ecdsa
from ecdsa import der

from ._errors import UsageError
from ._keys import key_text
from ._reading import FilePath, from_base64url, member, parse_json, read_file, to_base64url
from ._token import TrustedEnclave

IdToken = str | Callable[[], str]

MAX_KEY_BYTES = 64 << 10
HEADER = {"alg": "EdDSA", "typ": "strongroom-caller+jwt"}
#: The enclave takes up to 10 minutes. This leaves room for a clock that is off in either direction.
LIFE_SECONDS = 300
RENEW_SECONDS = 60
JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
MAX_ID_TOKEN_BYTES = 32 << 10


class KeyCaller:
    def __init__(self, path: FilePath) -> None:
        if "PRIVATE KEY" in os.fspath(path):
            raise UsageError("usage", "`key` is the path of a key file, and not its content")
        try:
            self._key = _parse_key(read_file(path, MAX_KEY_BYTES))
        except ValueError as error:
            raise UsageError("input", f"{os.fspath(path)} cannot be read as a caller's key: {error}") from None
        self._last = ("", 0.0, "")

    def identity(self, enclave: TrustedEnclave) -> str:
        return key_text(bytes(self._key.verifying_key.to_string()))

    def bearer(self, enclave: TrustedEnclave) -> str:
        now, (audience, made, token) = time.time(), self._last
        if audience != enclave.key or not made <= now < made + RENEW_SECONDS:
            claims = {"iss": self.identity(enclave), "aud": enclave.key, "exp": int(now) + LIFE_SECONDS}
            signed = ".".join(to_base64url(json.dumps(part).encode()) for part in (HEADER, claims))
            token = f"{signed}.{to_base64url(self._key.sign(signed.encode()))}"
            self._last = (enclave.key, now, token)
        return token


class Person:
    def __init__(self, id_token: IdToken) -> None:
        self._source = id_token

    def identity(self, enclave: TrustedEnclave) -> str:
        """The `sub` that the token claims. The enclave judges the token."""
        try:
            return member(parse_json(from_base64url(self.bearer(enclave).split(".")[1])), str, "sub")
        except ValueError:
            return ""

    def bearer(self, enclave: TrustedEnclave) -> str:
        token = self._source() if callable(self._source) else self._source
        # An HTTP library would quote a bad header in its error.
        if not isinstance(token, str) or len(token) > MAX_ID_TOKEN_BYTES or not JWT.fullmatch(token.strip()):
            raise UsageError("usage", "`id_token` must be a JWT of at most 32 KiB, or a plain function that gives one")
        return token.strip()


def credentials(key: FilePath | None, id_token: IdToken | None) -> KeyCaller | Person:
    if key is not None and id_token is None:
        return KeyCaller(key)
    if id_token is not None and key is None:
        return Person(id_token)
    raise UsageError("usage", "say who calls with either `key` or `id_token`")


def _parse_key(data: bytes) -> ecdsa.SigningKey:
    if b"PUBLIC KEY" in data:
        raise ValueError("it is a public key; use its .key file")
    try:
        key = ecdsa.SigningKey.from_pem(data) if b"-----BEGIN" in data else ecdsa.SigningKey.from_der(data)
    except (ValueError, IndexError, der.UnexpectedDER, ecdsa.MalformedPointError, ecdsa.curves.UnknownCurveError):
        # The library's message may quote the file.
        key = None
    if key is None or key.curve != ecdsa.Ed25519:
        raise ValueError("it is no Ed25519 private key; make one with `strongroom keygen`")
    return key
