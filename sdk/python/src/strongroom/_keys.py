"""Ed25519 public keys, which are written as `ed25519:` and 32 bytes in base64url."""

import ecdsa
from ecdsa import der

from ._reading import from_base64url, to_base64url

PREFIX = "ed25519:"
KEY_BYTES = 32
#: The content of an Ed25519 SubjectPublicKeyInfo, up to the key itself (RFC 8410, section 4).
KEY_INFO = bytes.fromhex("300506032b6570032100")


def key_text(key: bytes) -> str:
    return PREFIX + to_base64url(key)


def key_bytes(text: str) -> bytes:
    key = from_base64url(text.removeprefix(PREFIX)) if text.startswith(PREFIX) else b""
    if len(key) != KEY_BYTES:
        raise ValueError("a key is `ed25519:` and 32 bytes in base64url")
    return key


def has_signed(key: str, message: bytes, signature: bytes) -> bool:
    try:
        return bool(ecdsa.VerifyingKey.from_string(key_bytes(key), ecdsa.Ed25519).verify(signature, message))
    except (ValueError, ecdsa.BadSignatureError, ecdsa.MalformedPointError):
        return False


def key_of_certificate(certificate: bytes) -> str | None:
    """None unless it is an X.509 v3 certificate for an Ed25519 key.

    The key is taken from its place and never searched for, as a stranger's certificate may quote any key elsewhere.
    """
    try:
        rest = der.remove_sequence(der.remove_sequence(certificate)[0])[0]
        rest = der.remove_integer(der.remove_constructed(rest)[2])[1]
        for _ in ("signature", "issuer", "validity", "subject"):
            rest = der.remove_sequence(rest)[1]
        info = bytes(der.remove_sequence(rest)[0])
    except (der.UnexpectedDER, IndexError):
        return None
    return key_text(info[-KEY_BYTES:]) if info[:-KEY_BYTES] == KEY_INFO else None
