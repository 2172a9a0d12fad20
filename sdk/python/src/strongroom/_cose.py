"""The one form of COSE_Sign1 message (RFC 9052) that an enclave signs."""

from dataclasses import dataclass
from typing import Any

import cbor2

from ._keys import has_signed
from ._reading import member

SIGN1_TAG, ALGORITHM, CONTENT_TYPE, EDDSA = 18, 1, 3, -8
PROTECTED = cbor2.dumps({ALGORITHM: EDDSA, CONTENT_TYPE: "application/vnd.strongroom.receipt+cbor"})
SIGNATURE_BYTES = 64
BYTE_STRING = 2


def _encode(payload: bytes, signature: bytes) -> bytes:
    return cbor2.dumps(cbor2.CBORTag(SIGN1_TAG, [PROTECTED, {}, payload, signature]))


PAYLOAD_START = len(_encode(b"", b"")) - 2
PAYLOAD_END = -len(cbor2.dumps(bytes(SIGNATURE_BYTES)))


@dataclass(frozen=True)
class Message:
    payload: bytes
    signature: bytes

    def is_signed_by(self, key: str) -> bool:
        return has_signed(key, cbor2.dumps(["Signature1", PROTECTED, b"", self.payload]), self.signature)

    def claims(self) -> dict[str, Any]:
        return member(_decode(self.payload), dict)


def parse(signed: bytes) -> Message:
    """Takes only the shortest spelling, as a parent signs its child's whole message.

    Of a stranger's bytes the decoder gets one byte string, since it would run code of its own for a tag.
    """
    wrapped = signed[PAYLOAD_START:PAYLOAD_END]
    if wrapped and wrapped[0] >> 5 == BYTE_STRING:
        message = Message(member(_decode(wrapped), bytes), signed[-SIGNATURE_BYTES:])
        if _encode(message.payload, message.signature) == signed:
            return message
    raise ValueError("it is not a COSE_Sign1 message with a Strongroom receipt in it")


def _decode(data: bytes) -> object:
    try:
        return cbor2.loads(data)
    except (cbor2.CBORDecodeError, OverflowError, MemoryError):
        raise ValueError("its CBOR is damaged") from None
