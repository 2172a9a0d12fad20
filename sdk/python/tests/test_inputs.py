import contextlib
import json
from random import Random

import peer
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from support import ID_TOKEN, fails, mutated, vectors

from strongroom import Connection, Conversation, Enclave, ToolError, UsageError
from strongroom._keys import key_of_certificate

FILE = vectors("tokens.json")[0]["connection"]
NOWHERE = peer.connection()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"version": True}, "`version` is not"),
        ({"reference": {}}, "unknown member 'reference'"),
        ({"addresses": ["https://enclave.example"]}, "HOST:PORT"),
        ({"addresses": ["enclave.example:65536"]}, "HOST:PORT"),
        ({"broker_keys": ["ed25519:AAAA"]}, "32 bytes"),
        ({"mode": "real"}, "`mode`"),
        ({"digest": ""}, "`digest`"),
    ],
)
def test_a_bad_connection_file_is_explained(change, cause):
    with fails("input", UsageError) as raised:
        Connection.from_json(FILE | change)
    assert cause in raised.value.message


@pytest.mark.parametrize("content", [None, b"[" * 200_000, b" " * (1 << 20) + json.dumps(FILE).encode()], ids=range(3))
def test_a_missing_deep_or_large_connection_file_is_named(tmp_path, content):
    if content:
        (tmp_path / "acme.json").write_bytes(content)
    with fails("input", UsageError) as raised:
        Connection.load(tmp_path / "acme.json")
    assert "acme.json" in raised.value.message


@pytest.mark.parametrize("kind", ["connection", "key"])
def test_a_damaged_file_is_read_or_explained(tmp_path, kind):
    random, path, read = Random(2), tmp_path / kind, 0
    good = json.dumps(FILE).encode() if kind == "connection" else peer.pem(peer.BROKER)
    for _ in range(300):
        path.write_bytes(mutated(good, random))
        with contextlib.suppress(UsageError):
            Connection.load(path) if kind == "connection" else Enclave(NOWHERE, key=path).close()
            read += 1
    assert 0 < read < 300


def test_a_damaged_certificate_gives_its_key_or_none():
    random, good = Random(3), peer.certificate(peer.BROKER).public_bytes(Encoding.DER)
    keys = [key_of_certificate(mutated(good, random)) for _ in range(2000)]
    assert {None, peer.key_text(peer.BROKER)} <= set(keys)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (peer.BROKER.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo), "use its .key file"),
        (peer.pem(ec.generate_private_key(ec.SECP256R1())), "no Ed25519 private key"),
    ],
    ids=["public", "P-256"],
)
def test_a_wrong_key_file_is_explained(tmp_path, content, cause):
    (tmp_path / "key").write_bytes(content)
    with fails("input", UsageError) as raised:
        Enclave(NOWHERE, key=tmp_path / "key")
    assert cause in raised.value.message


def test_a_key_in_place_of_its_path_is_not_quoted():
    with fails("usage") as raised:
        Enclave(NOWHERE, key=peer.pem(peer.BROKER).decode())
    assert "BEGIN" not in str(raised.value)


@pytest.mark.parametrize("options", [{}, {"key": "agent.key", "id_token": ID_TOKEN}])
def test_there_is_one_caller(options):
    with fails("usage"):
        Enclave(NOWHERE, **options)


@pytest.mark.parametrize("arguments", [("a\r\nb",), ("x" * 65,), ("name", "private"), ("name", ["a,b"])])
def test_a_conversation_fits_in_its_headers(arguments):
    with fails("usage"):
        Conversation(*arguments)


@pytest.mark.parametrize("arguments", [{"n": float("nan")}, {"n": object()}, {"n": "x" * (16 << 20)}], ids=range(3))
def test_arguments_that_cannot_be_sent_are_explained(arguments):
    with Enclave(NOWHERE, id_token=ID_TOKEN) as enclave, fails("input", UsageError):
        enclave.call("echo", arguments)


def test_a_message_cannot_steer_a_terminal():
    assert str(ToolError("exit", "a\x1b[2Jb\u202e")) == "[exit] a\\x1b[2Jb\\u202e"
