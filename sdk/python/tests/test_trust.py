"""Trust rule 7, against a real stack."""

import dataclasses
import http.client
import json
import ssl

import peer as peers
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from openai import OpenAI
from support import ID_TOKEN, MANIFEST, SHOP_TOKEN, fails

from strongroom import Connection, Enclave, Refused, Unavailable


def real_greeting(connection):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    client = http.client.HTTPSConnection(connection.addresses[0], context=context)
    client.request("GET", "/.well-known/strongroom")
    greeting = json.load(client.getresponse())
    client.close()
    return greeting


@pytest.mark.parametrize("caller", ["key", "id_token"])
def test_a_relay_that_ends_tls_and_forwards_the_real_token_sees_nothing(stack, tmp_path, caller):
    real = Connection.load(stack.connection_file)
    # Its own certificate quotes the enclave's key too.
    key = x509.load_pem_x509_certificate(real_greeting(real)["certificate"].encode()).public_key()
    quoted = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    with peers.Peer(tmp_path) as relay:
        relay.change_key(x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999.1"), quoted))
        relay.greeting = lambda: real_greeting(real)
        relayed = dataclasses.replace(real, addresses=(relay.address,))
        with Enclave(relayed, **{caller: stack.key_file if caller == "key" else ID_TOKEN}) as enclave:
            with fails("token_key", Refused):
                enclave.call("echo", {"prompt": "canary"})
            with fails("token_key", Refused):
                enclave.websocket("outer")
            with OpenAI(**enclave.openai_options("outer")) as client, fails("token_key", Refused):
                client.chat.completions.create(model="any", messages=[{"role": "user", "content": "canary"}])
    assert (len(relay.heads), relay.requests) == (3, [])


@pytest.mark.parametrize(
    ("check", "change"),
    [
        ("token_mode", {"mode": "hardware"}),
        ("token_deployment", {"name": "other"}),
        ("token_digest", {"digest": "0" * 64}),
        ("token_signature", {"broker_keys": (peers.key_text(peers.BROKER),)}),
    ],
)
def test_the_real_enclave_is_held_to_the_connection_file(stack, shop, check, change):
    before, expected = len(shop.requests), dataclasses.replace(Connection.load(stack.connection_file), **change)
    with Enclave(expected, key=stack.key_file) as enclave, fails(check, Refused):
        enclave.call("order")
    assert len(shop.requests) == before


def test_a_stranger_is_refused(stack, tmp_path):
    (tmp_path / "key").write_bytes(peers.pem(Ed25519PrivateKey.generate()))
    with fails("caller", Refused):
        stack.enclave(key=tmp_path / "key").call("echo")


def test_a_rewritten_connection_file_cannot_change_the_mode(stack, tmp_path):
    path, real = tmp_path / "acme.json", json.loads(stack.connection_file.read_text())
    path.write_text(json.dumps(real | {"mode": "hardware"}))
    with Enclave(path, key=stack.key_file) as enclave, fails("token_mode"):
        path.write_text(json.dumps(real))
        enclave.check()


def test_a_client_outlives_a_restart(strongroom_stack):
    stack = strongroom_stack(MANIFEST, env={"SHOP_TOKEN": SHOP_TOKEN})
    enclave, unaware = stack.enclave(), stack.enclave()
    first = enclave.call("echo").receipt.verify(enclave.connection)
    unaware.call("echo")
    stack.stop()
    with fails("connection", Unavailable):
        enclave.call("echo")
    stack.start()
    after = [client.call("echo").receipt.verify(client.connection) for client in (enclave, unaware)]
    assert first.enclave.key != after[0].enclave.key == after[1].enclave.key
    assert [receipt.call for receipt in after] == [1, 2]
