"""Writes tokens.json. The keys are fixed, so every run writes the same bytes.

It signs with `cryptography`, which none of the clients that read the file uses.
"""

import base64
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

Json = dict[str, Any]

ISSUED, EXPIRES = 1_800_000_000, 1_800_000_300
DIGEST, OTHER_DIGEST = (hashlib.sha256(text).hexdigest() for text in (b"this build", b"another build"))
GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493
MAX_TOKEN_BYTES = 64 << 10
ADMITTED = "submods.enclave.ear_verifier_claims"
ABSENT = object()


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def part(value: object) -> str:
    return encode(json.dumps(value, separators=(",", ":")).encode())


class Key:
    def __init__(self, name: str) -> None:
        self.private = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(name.encode()).digest())
        public = self.private.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)
        self.id = hashlib.sha256(public).hexdigest()[:16]
        self.text = f"ed25519:{encode(public)}"
        self.jwk = {"kty": "OKP", "crv": "Ed25519", "kid": self.id, "x": encode(public)}


BROKER, STRANGER, ENCLAVE, RELAY = map(Key, ("broker", "stranger", "enclave", "relay"))
HEADER = {"alg": "EdDSA", "typ": "JWT", "kid": BROKER.id}
CONNECTION = {
    "version": 1,
    "addresses": ["enclave.example:7443"],
    "broker_keys": [BROKER.text],
    "name": "assistant",
    "mode": "hardware",
}


def claims(path: str = "", value: object = ABSENT) -> Json:
    """The good claims, with the one at a dotted path changed or taken out."""
    admitted = {
        "name": "assistant",
        "deployment": DIGEST,
        "mode": "hardware",
        "platform": "snp",
        "report": "signed by AMD's chip",
        "quote": "bound to the report",
        "waivers": [],
    }
    appraisal = {
        "ear_status": "affirming",
        "ear_trustworthiness_vector": {"executables": 2, "hardware": 2, "instance-identity": 2},
        "ear_attester_claims": {},
        "ear_verifier_claims": admitted,
    }
    whole: Json = {
        "eat_profile": "tag:ietf.org,2026:rats/ear#04",
        "iat": ISSUED,
        "exp": EXPIRES,
        "ear_verifier_id": {"developer": "Strongroom", "build": "0.1.0"},
        "cnf": {"jwk": dict(ENCLAVE.jwk)},
        "submods": {"enclave": appraisal},
    }
    if path:
        *parents, name = path.split(".")
        holder = whole
        for parent in parents:
            holder = holder[parent]
        if value is ABSENT:
            del holder[name]
        else:
            holder[name] = value
    return whole


def sign(body: object, header: Json = HEADER, key: Key = BROKER) -> str:
    signed = f"{part(header)}.{part(body)}"
    return f"{signed}.{encode(key.private.sign(signed.encode()))}"


GOOD = sign(claims())


def case(name: str, check: str | None, token: str = GOOD, peer: Key = ENCLAVE, now: int = ISSUED, **file: Any) -> Json:
    connection = CONNECTION | file
    return {"name": name, "token": token, "connection": connection, "peer": peer.text, "now": now, "check": check}


def accepted() -> Iterator[Json]:
    yield case("good", None)
    yield case("pinned digest", None, digest=DIGEST)
    yield case("second broker key", None, broker_keys=[STRANGER.text, BROKER.text])
    yield case("last second", None, now=EXPIRES - 1)
    yield case("broker's clock 60 s ahead", None, now=ISSUED - 60)
    yield case("claim of a later release", None, sign(claims("eat_nonce", "AAAAAAAAAAA")))
    yield case("emulated, as the file asks", None, sign(claims(f"{ADMITTED}.mode", "process")), mode="process")


def malformed() -> Iterator[Json]:
    header, body, signature = GOOD.split(".")
    tokens = {
        "empty": "",
        "two parts": f"{header}.{body}",
        "over 64 KiB": sign(claims("submods.enclave.ear_attester_claims", {"pad": "x" * (MAX_TOKEN_BYTES * 3 // 4)})),
        "header is not JSON": f"{encode(b'EdDSA')}.{body}.{signature}",
        "alg none": f"{part(HEADER | {'alg': 'none'})}.{body}.",
        "alg HS256": sign(claims(), HEADER | {"alg": "HS256"}),
        "header brings a key": sign(claims(), HEADER | {"jwk": BROKER.jwk}),
        "header lacks kid": sign(claims(), {"alg": "EdDSA", "typ": "JWT"}),
        "header lacks typ": sign(claims(), {"alg": "EdDSA", "kid": BROKER.id}),
        "signature is not base64url": f"{header}.{body}.*{signature[1:]}",
        "signature is padded": f"{GOOD}==",
        "claims are not an object": sign("affirming"),
        "other profile": sign(claims("eat_profile", "tag:github.com,2023:veraison/ear")),
        "exp is text": sign(claims("exp", str(EXPIRES))),
    }
    needed = ["eat_profile", "iat", "exp", "cnf", "cnf.jwk.x", "submods.enclave", "submods.enclave.ear_status"]
    for path in needed + [f"{ADMITTED}.{name}" for name in ("name", "deployment", "mode")]:
        tokens[f"lacks {path.rpartition('.')[2]}"] = sign(claims(path))
    return (case(name, "token_format", token) for name, token in tokens.items())


def forged() -> Iterator[Json]:
    header, body, signature = GOOD.split(".")
    raw = base64.urlsafe_b64decode(signature + "==")
    unreduced = raw[:32] + (int.from_bytes(raw[32:], "little") + GROUP_ORDER).to_bytes(32, "little")
    tokens = {
        "changed claims": f"{header}.{part(claims('exp', EXPIRES + 1))}.{signature}",
        "changed header": f"{part(HEADER | {'kid': STRANGER.id})}.{body}.{signature}",
        "changed signature": f"{header}.{body}.{encode(bytes([raw[0] ^ 1]) + raw[1:])}",
        "short signature": f"{header}.{body}.{encode(raw[:63])}",
        "no signature": f"{header}.{body}.",
        "signature's S is not reduced": f"{header}.{body}.{encode(unreduced)}",
        "foreign broker": sign(claims(), HEADER | {"kid": STRANGER.id}, STRANGER),
        "foreign broker under our kid": sign(claims(), key=STRANGER),
        "signed by the enclave itself": sign(claims(), key=ENCLAVE),
    }
    return (case(name, "token_signature", token) for name, token in tokens.items())


def unwanted() -> Iterator[Json]:
    for status in ("none", "warning", "contraindicated"):
        yield case(f"status {status}", "token_status", sign(claims("submods.enclave.ear_status", status)))
    yield case("other key ends the connection", "token_key", peer=RELAY)
    yield case("foreign deployment", "token_deployment", sign(claims(f"{ADMITTED}.name", "assistant2")))
    yield case("other build than the pinned one", "token_digest", digest=OTHER_DIGEST)
    for mode in ("process", "vm"):
        yield case(f"emulated in {mode} mode", "token_mode", sign(claims(f"{ADMITTED}.mode", mode)))
    yield case("hardware, where the file is for vm", "token_mode", mode="vm")
    yield case("expired this second", "token_expired", now=EXPIRES)
    yield case("expired a day ago", "token_expired", now=EXPIRES + 86_400)
    yield case("not yet valid", "token_expired", now=ISSUED - 61)


if __name__ == "__main__":
    cases = [*accepted(), *malformed(), *forged(), *unwanted()]
    Path(__file__).with_name("tokens.json").write_text(json.dumps({"cases": cases}, indent=1) + "\n")
