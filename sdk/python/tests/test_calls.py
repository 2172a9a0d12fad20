import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from random import Random

import anyio
import peer
import pytest
from support import SHOP_TOKEN, fails

from strongroom import Conversation, ToolError


def test_a_call_gives_its_output_and_receipt(enclave, shop):
    result = enclave.call("order")
    assert result.json() == {"status": "shipped"}
    assert shop.requests[-1].headers["Authorization"] == f"Bearer {SHOP_TOKEN}"
    receipt = result.receipt.verify(enclave.connection, input=result.input, output=result.output)
    assert (receipt.caller, receipt.tool, receipt.secrets) == ("local", "order", {"shop"})
    assert [(request["path"], request["status"]) for request in receipt.requests] == [("/orders/7", 200)]


def test_a_failed_call_keeps_its_result(enclave):
    returned = enclave.call("fail", check=False)
    with fails(returned.failure.check, ToolError) as raised:
        enclave.call("fail")
    result = raised.value.result
    assert (result.text, result.diagnostics) == ("half\n", b"why\n")
    assert result.receipt.verify(enclave.connection).failure == raised.value.check


@pytest.mark.parametrize("name", ["missing", "../caller", "echo?x", "é\r\n"])
def test_a_name_stays_a_name(enclave, name):
    with fails("tool"):
        enclave.call(name)


def test_a_caller_is_told_what_it_has(enclave):
    caller = enclave.caller()
    assert (caller.name, caller.agents) == ("local", ["inner", "outer"])
    assert {"echo", "strongroom__put_file"} <= {tool["name"] for tool in enclave.tools()}


def test_threads_share_a_client(enclave):
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda n: enclave.call("echo", {"n": n}).json()["n"], range(32)))
    assert answers == list(range(32))


def test_files_of_several_pieces_go_in_and_out(enclave):
    files, big = enclave.files("work"), Random(4).randbytes((4 << 20) + 1)
    contents = {"in/big": big, "in/empty": b"", "in/text": "naïve\n".encode()}
    for path, content in contents.items():
        assert files.put(path, io.BytesIO(content)) == len(content)
    assert enclave.call("digest").text.split()[0] == hashlib.sha256(big).hexdigest()
    assert {path: files.get(path) for path in contents} == contents
    assert {entry.path: entry.size for entry in files.list("in")} == {path: len(it) for path, it in contents.items()}
    files.delete("in", recursive=True)
    with fails("volume_path"):
        files.get("in/text")


def test_a_long_listing_is_read_page_by_page(enclave, monkeypatch):
    monkeypatch.setattr("strongroom._files.PAGE_ENTRIES", 2)
    paths = [f"pages/{n}" for n in range(5)]
    for path in paths:
        enclave.files().put(path, path)
    assert [entry.path for entry in enclave.files().list("pages")] == paths


def test_a_file_that_changes_under_a_get_is_not_spliced(enclave):
    files = enclave.files("work")

    class Meddler(io.BytesIO):
        def write(self, piece):
            files.put("changing", b"b" * (3 << 20))

    files.put("changing", b"a" * (3 << 20))
    with fails("volume"):
        files.get_into("changing", Meddler())
    files.delete("changing")


def test_files_wait_out_the_callers_rate(strongroom_stack, tmp_path):
    (tmp_path / "key").write_bytes(peer.pem(peer.BROKER))
    (tmp_path / "project").mkdir()
    (tmp_path / "project/strongroom.toml").write_text(f"""
        version = 1
        name = "slow"
        volumes.work = {{ size = "1MiB" }}
        tools.list = {{ command = ["ls"], mounts = {{ "/data" = "work" }} }}
        callers.slow = {{ key = "{peer.key_text(peer.BROKER)}", tools = ["list"], rate = 2 }}
    """)
    files = strongroom_stack(tmp_path / "project/strongroom.toml").enclave(key=tmp_path / "key").files()
    for name in "abc":
        files.put(name, name)
    assert [entry.path for entry in files.list()] == ["a", "b", "c"]


def test_a_callers_secret_is_set_used_and_deleted(enclave, diary):
    enclave.set_secret("diary", "the-callers-own-token")
    assert (enclave.caller().secrets, enclave.call("diary").text) == ({"diary": True}, "dear diary")
    assert diary.requests[-1].headers["Authorization"] == "Bearer the-callers-own-token"
    enclave.delete_secret("diary")
    with fails("caller_secret"):
        enclave.call("diary")


def test_a_conversation_keeps_its_labels_and_a_new_one_has_none(stack, enclave):
    def labels(client):
        return client.call("echo").receipt.verify(client.connection).labels

    enclave.set_secret("diary", "the-callers-own-token")
    enclave.call("diary")
    assert enclave.conversation.labels == labels(enclave) == {"private"}
    with enclave.new_conversation() as other:
        assert labels(other) == set()
    assert labels(stack.enclave(conversation=Conversation(labels=enclave.conversation.labels))) == {"private"}


def test_a_caller_deletes_its_data(enclave):
    enclave.set_secret("diary", "the-callers-own-token")
    enclave.files().put("mine", "text")
    enclave.delete_my_data()
    assert (enclave.caller().secrets, enclave.files().list()) == ({"diary": False}, [])


@pytest.mark.anyio
async def test_the_async_client_does_the_same(stack):
    answers = {}

    async def echo(n):
        answers[n] = (await enclave.call("echo", {"n": n})).json()["n"]

    async with stack.async_enclave() as enclave:
        async with anyio.create_task_group() as tasks:
            for n in range(16):
                tasks.start_soon(echo, n)
        assert answers == {n: n for n in range(16)}
        assert (await enclave.check()).name == "sdk"
        await enclave.files().put("async/a", b"\xff")
        assert (await enclave.files().get("async/a"), len(await enclave.files().list("async"))) == (b"\xff", 1)
        await enclave.files().delete("async", recursive=True)
        await enclave.set_secret("diary", b"the-callers-own-token")
        assert (await enclave.caller()).secrets == {"diary": True}
        await enclave.delete_secret("diary")
        with fails("caller_secret"):
            await enclave.call("diary")
