"""Lengthens a broker's backup by a month of made-up calls, which is much faster than making them."""

import base64
import hashlib
import json
import os
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

DAYS = 30
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
# As in broker/src/store/sealing.rs: one byte of format, then the salt.
SALT = slice(1, 33)
NONCE = bytes(12)
encode = json.JSONEncoder(separators=(",", ":")).encode


def cipher(storage_key: bytes, salt: bytes) -> AESGCM:
    return AESGCM(HKDF(SHA256(), 32, salt, b"strongroom store 1").derive(storage_key))


def calls(deployment: str) -> Iterator[dict[str, Any]]:
    """The entries of 200 callers' calls, which have the members and the sizes of real ones. Half of them write."""
    chance = random.Random(17)
    for call in count(1):
        caller, tool, secret = (
            f"{what}{chance.randrange(n)}" for what, n in [("caller", 200), ("tool", 12), ("secret", 8)]
        )
        enclave = {"deployment": deployment, "enclave": "5f2b9c1d0a7e4c33"}
        origin = {**enclave, "call": call, "caller": caller, "tool": tool}
        request = {"upstream": "api", "method": ["GET", "POST"][call % 2], "host": "api.test", "path": f"/items/{call}"}
        yield {"kind": "sandbox_started", **origin}
        if call % 2:
            yield {"kind": "write", **origin, "number": call // 2 + 1, **request, "secret": secret}
        activity = {"requests": [{**request, "status": 200}], "unlisted_requests": 0, "secrets": [secret]}
        receipt = {
            "version": 2,
            "mode": "process",
            "name": deployment,
            "sequence": call,
            "call": call,
            **{name: chance.randbytes(32).hex() for name in ["deployment", "previous", "input", "output"]},
            "started_ms": 0,
            "duration_ms": 12,
            "caller": caller,
            "tool": tool,
            "failure": "time" if call % 50 == 0 else None,
            "activity": {**activity, "denials": [], "unlisted_denials": 0, "limits": []},
        }
        # Nothing here reads the signed form, so it only has the size of one.
        signed = base64.b64encode(encode(receipt).encode()[:540] + chance.randbytes(64)).decode()
        yield {"kind": "receipt", **enclave, "receipt": receipt, "signed": signed}


def lengthen(short: Path, long: Path, storage_key: bytes, deployment: str, total: int) -> None:
    header, *rest = short.read_text().splitlines()
    sealed = base64.b64decode(json.loads(header)["head"])
    head = cipher(storage_key, sealed[SALT]).decrypt(NONCE, sealed[SALT.stop :], b"head")
    real = [json.loads(line)["entry"] for line in rest if line.startswith('{"entry"')]
    room = len(header) + 64
    with long.open("w") as out:
        # The header seals the last entry's digest, so it is written last, into room that is left for it.
        out.write(" " * room + "\n")
        out.writelines(line + "\n" for line in rest if not line.startswith('{"entry"'))
        digest = "0" * 64
        for index, entry in enumerate(islice(chain(map(json.loads, real), calls(deployment)), total)):
            time = (FIRST_DAY + timedelta(days=DAYS * index / total)).isoformat(timespec="milliseconds")[:-6] + "Z"
            chained = {"version": 1, "sequence": index + 1, "previous": digest, "time": time, "broker": "0a1b2c3d"}
            line = encode({**chained, **entry, **chained})
            digest = hashlib.sha256(line.encode()).hexdigest()
            out.write(f'{{"entry":{encode(line)}}}\n')
        salt = os.urandom(32)
        # The head is CBOR, in which a number below 24 is one byte, and 0x1b starts one of eight.
        plain = head.replace(b"sequence" + bytes([len(real)]), b"sequence\x1b" + total.to_bytes(8))
        plain = plain.replace(hashlib.sha256(real[-1].encode()).hexdigest().encode(), digest.encode())
        sealed = sealed[:1] + salt + cipher(storage_key, salt).encrypt(NONCE, plain, b"head")
        out.seek(0)
        out.write(encode({**json.loads(header), "head": base64.b64encode(sealed).decode()}))
