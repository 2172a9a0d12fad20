"""Writes receipts.json from a real run in emulation. It needs the Python SDK with its extra `testing`."""

import base64
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2
from strongroom import Transcript
from strongroom.testing import Mock, Stack

Json = dict[str, Any]

MANIFEST = Path(__file__).parents[1] / "python/tests/project/strongroom.toml"
STEPS = [["/tools/order", {}], ["/agents/inner/ask", [["/tools/echo", {}]]]]
STRANGER = "ed25519:11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def run(stack: Stack) -> Json:
    enclave = stack.enclave()
    with enclave.http_client() as client:
        response = client.post(enclave.agent_url("outer", "/ask?a=b"), json=STEPS)
    transcript = Transcript.of(response)
    return {
        "receipt": enclave.receipt(response).to_json(),
        "connection": json.loads(stack.connection_file.read_text()) | {"addresses": ["enclave.example:7443"]},
        "input": encode(transcript.input),
        "output": encode(transcript.output),
    }


def cases(good: Json, other_token: str) -> Iterator[Json]:
    def case(name: str, check: str | None, **change: Any) -> Json:
        merged = {key: good[key] | value if isinstance(value, dict) else value for key, value in change.items()}
        return {"name": name} | good | merged | {"check": check}

    def with_signed(name: str, check: str, signed: bytes) -> Json:
        return case(name, check, receipt={"signed": encode(signed)})

    def with_children(name: str, *children: Json) -> Json:
        return case(name, "receipt_tree", receipt={"children": children})

    signed, salt = (base64.b64decode(good["receipt"][name]) for name in ("signed", "salt"))
    output, (tool, agent) = base64.b64decode(good["output"]), good["receipt"]["children"]
    yield case("a tree", None)
    yield with_signed("changed signature", "receipt_signature", signed[:-40] + bytes([signed[-40] ^ 1]) + signed[-39:])
    yield with_signed("changed caller", "receipt_signature", signed.replace(b"local", b"admin"))
    yield with_signed("cut short", "receipt_format", signed[:-1])
    yield with_signed("a byte after the end", "receipt_format", signed + b"\0")
    yield with_signed("the tag in a longer spelling", "receipt_format", b"\xd8\x12" + signed[1:])
    yield with_signed("an unprotected header", "receipt_format", signed.replace(b"+cbor\xa0", b"+cbor\xa1\x04\x41x"))
    yield with_children("no children")
    yield with_children("a child is left out", agent)
    yield with_children("a child is added", tool, agent, tool)
    yield with_children("the children are swapped", agent, tool)
    yield with_children("another call in a child's place", agent["children"][0], agent)
    yield with_children("a grandchild is left out", tool, agent | {"children": []})
    yield case("other input", "receipt_input", input=encode(base64.b64decode(good["input"]).replace(b"a=b", b"a=c")))
    yield case("other output", "receipt_output", output=encode(output + b"\n"))
    moved = {"receipt": {"salt": encode(salt + output[:1])}, "input": None, "output": encode(output[1:])}
    yield case("a byte moved from the output to the salt", "receipt_output", **moved)
    yield case("another enclave's token", "token_key", receipt={"token": other_token})
    yield case("foreign broker", "token_signature", connection={"broker_keys": [STRANGER]})
    yield case("foreign deployment", "token_deployment", connection={"name": "other"})
    yield case("other build than the pinned one", "token_digest", connection={"digest": "0" * 64})
    yield case("emulated, where the file is for hardware", "token_mode", connection={"mode": "hardware"})


if __name__ == "__main__":
    shop = Mock(lambda _: httpx2.Response(200, json={"status": "shipped"}))
    with Stack(MANIFEST, mocks={"shop": shop}, env={"SHOP_TOKEN": "only-for-the-vectors"}) as stack:
        good = run(stack)
        stack.start()
        other_token = run(stack)["receipt"]["token"]
    evidence = {"at": int(time.time()), "emulated_root": stack.emulated_root.read_text()}
    vectors = evidence | {"cases": list(cases(good, other_token))}
    Path(__file__).with_name("receipts.json").write_text(json.dumps(vectors, indent=1) + "\n")
