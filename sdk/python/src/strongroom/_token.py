"""The check that a caller makes before it sends anything."""

from __future__ import annotations

from dataclasses import InitVar, dataclass

from ._connection import Connection
from ._errors import Refused
from ._keys import PREFIX, has_signed
from ._reading import from_base64url, member, optional, parse_json

PROFILE = "tag:ietf.org,2026:rats/ear#04"
MAX_BYTES = 64 << 10
#: How far a broker's clock may run ahead of a caller's.
CLOCK_SKEW_SECONDS = 60
#: Given by the checks alone, so that no other code makes a trusted value by mistake.
CHECKED = object()


def require_checked(proof: object, maker: str) -> None:
    if proof is not CHECKED:
        raise TypeError(f"only {maker} makes one")


@dataclass(frozen=True)
class TrustedEnclave:
    """A key that one of the connection file's brokers admitted as that file's deployment."""

    checked: InitVar[object]
    key: str
    name: str
    digest: str
    mode: str
    #: The checks that the owner has waived.
    waivers: tuple[str, ...]
    issued: int
    expires: int

    def __post_init__(self, checked: object) -> None:
        require_checked(checked, "TrustedEnclave.check")

    @staticmethod
    def check(token: str, expected: Connection, peer: str | None, now: float) -> TrustedEnclave:
        """`peer` is the key that ended the connection, and `now` is in seconds since 1970."""
        enclave = admitted(token, expected, peer)
        if not enclave.is_current(now):
            remedy = "check that the enclave reaches its broker, and that this machine's clock is right"
            times = f"{enclave.issued} to {enclave.expires} and it is {int(now)}"
            raise Refused("token_expired", f"the enclave's token is for {times}; {remedy}")
        return enclave

    def is_current(self, now: float) -> bool:
        return self.issued - CLOCK_SKEW_SECONDS <= now < self.expires


def admitted(token: str, expected: Connection, peer: str | None) -> TrustedEnclave:
    """Makes every check but that of the time."""
    try:
        status, enclave = _read(_signed_claims(token, expected.broker_keys))
    except ValueError as error:
        raise Refused("token_format", f"the enclave's token is not a Strongroom attestation result: {error}") from None
    if status != "affirming":
        raise Refused("token_status", f"the broker's verdict on the enclave is {status!r}")
    if enclave.key != peer:
        cause = "the token belongs to another key than the one that presents it"
        raise Refused("token_key", f"{cause}; something stands between you and the enclave")
    require_deployment(enclave, expected.name, expected.digest, expected.mode)
    return enclave


def require_deployment(enclave: TrustedEnclave, name: str, digest: str | None, mode: str) -> None:
    for check, what, wanted, actual in (
        ("token_deployment", "deployment", name, enclave.name),
        ("token_digest", "deployment digest", enclave.digest if digest is None else digest, enclave.digest),
        ("token_mode", "mode", mode, enclave.mode),
    ):
        if wanted != actual:
            remedy = "check the address, or get the connection file of the right push"
            raise Refused(check, f"the enclave's {what} is {actual}, not {wanted}; {remedy}")


def _signed_claims(token: str, brokers: tuple[str, ...]) -> object:
    if len(token) > MAX_BYTES or not token.isascii() or token.count(".") != 2:
        raise ValueError("it is not a JWT of at most 64 KiB")
    first, claims, last = token.split(".")
    header, signature = member(parse_json(from_base64url(first)), dict), from_base64url(last)
    is_plain = header.keys() == {"alg", "typ", "kid"} and all(isinstance(value, str) for value in header.values())
    if not is_plain or header["alg"] != "EdDSA":
        raise ValueError("its header is not that of a broker")
    if not any(has_signed(broker, f"{first}.{claims}".encode(), signature) for broker in brokers):
        remedy = "if its key was rotated, get a new connection file"
        raise Refused("token_signature", f"the enclave's token is not from your broker; {remedy}")
    return parse_json(from_base64url(claims))


def _read(claims: object) -> tuple[str, TrustedEnclave]:
    if member(claims, str, "eat_profile") != PROFILE:
        raise ValueError("it has another profile")
    verdict = member(claims, dict, "submods", "enclave", "ear_verifier_claims")
    return member(claims, str, "submods", "enclave", "ear_status"), TrustedEnclave(
        CHECKED,
        key=PREFIX + member(claims, str, "cnf", "jwk", "x"),
        name=member(verdict, str, "name"),
        digest=member(verdict, str, "deployment"),
        mode=member(verdict, str, "mode"),
        waivers=tuple(member(waiver, str) for waiver in optional(verdict, list, "waivers") or ()),
        issued=member(claims, int, "iat"),
        expires=member(claims, int, "exp"),
    )
