"""Agents, through httpx2 and through the official libraries."""

import mcp
import openai
import pytest
import websockets.sync.client
from mcp.client.streamable_http import streamable_http_client
from support import fails

from strongroom import Receipt, Transcript

CHAT = {"model": "any", "messages": [{"role": "user", "content": "one two three"}], "stream": True}


@pytest.fixture
def post(enclave):
    with enclave.http_client() as client:
        yield lambda path, **options: client.post(enclave.agent_url("outer", path), **options)


def verified(enclave, receipt, response):
    transcript = Transcript.of(response)
    return receipt.verify(enclave.connection, input=transcript.input, output=transcript.output)


def test_openais_client_streams(enclave):
    with openai.OpenAI(**enclave.openai_options("outer")) as client:
        stream = client.chat.completions.create(**CHAT)
        assert [chunk.choices[0].delta.content for chunk in stream] == ["one", "two", "three"]
    receipt = verified(enclave, enclave.receipt(stream.response), stream.response)
    assert (receipt.tool, receipt.failure) == ("outer", None)


@pytest.mark.anyio
async def test_openais_async_client_streams(stack):
    async with stack.async_enclave() as enclave, openai.AsyncOpenAI(**enclave.openai_options("outer")) as client:
        stream = await client.chat.completions.create(**CHAT)
        assert [chunk.choices[0].delta.content async for chunk in stream] == ["one", "two", "three"]
        assert verified(enclave, await enclave.receipt(stream.response), stream.response).tool == "outer"


def test_an_agents_error_is_not_retried_and_has_a_receipt(enclave):
    enclave.end_sandbox("outer")
    client = openai.OpenAI(**enclave.openai_options("outer") | {"max_retries": 2})
    with client, pytest.raises(openai.InternalServerError, match="failure 1") as raised:
        client.chat.completions.create(model="any", messages=[{"role": "user", "content": "fail"}])
    response = raised.value.response
    assert verified(enclave, enclave.receipt(response), response).claims["activity"]["status"] == 500


@pytest.mark.anyio
async def test_mcps_client_lists_and_calls(enclave):
    async with (
        enclave.async_http_client() as http,
        mcp.Client(streamable_http_client(enclave.mcp_url, http_client=http)) as client,
    ):
        assert "order" in {tool.name for tool in (await client.list_tools()).tools}
        result = await client.call_tool("order", {})
    assert "shipped" in result.content[0].text
    assert Receipt(result.meta).verify(enclave.connection, output=result.content[0].text.encode()).tool == "order"


def test_a_websocket_library_connects(enclave):
    target = enclave.websocket("outer", "/live")
    with websockets.sync.client.connect(
        target.url, ssl=target.ssl, additional_headers=target.headers, proxy=None
    ) as ws:
        ws.send("hello")
        assert ws.recv() == "HELLO"
    assert enclave.receipt(ws.response.headers["Strongroom-Receipt"]).verify(enclave.connection).tool == "outer"
    assert "Bearer" not in repr(target)


def test_the_agent_gets_a_name_and_no_token(post):
    headers = post("/headers").json()
    assert (headers["strongroom-caller"], headers.get("authorization")) == ("local", None)


def test_an_ended_sandbox_begins_afresh(enclave, post):
    enclave.end_sandbox("outer")
    assert [post("/count").text, post("/count").text] == ["1", "2"]
    enclave.end_sandbox("outer")
    assert post("/count").text == "1"


@pytest.mark.anyio
async def test_labels_that_come_after_the_head_are_learnt(stack, enclave, post):
    steps = [["/tools/diary", {}]]
    enclave.set_secret("diary", "the-callers-own-token")
    response = post("/ask", json=steps)
    assert enclave.conversation.labels == {"private"}
    with enclave.new_conversation() as other:
        other.receipt(response)
        assert other.conversation.labels == {"private"}
    enclave.end_sandbox("outer")
    async with stack.async_enclave() as other, other.async_http_client() as client:
        await client.post(other.agent_url("outer", "/ask"), json=steps)
        assert other.conversation.labels == {"private"}
        await other.end_sandbox("outer")


def test_a_saved_tree_verifies_here_and_on_the_command_line(stack, enclave, post, tmp_path):
    response = post("/ask?a=b%20c", json=[["/tools/order", {}], ["/agents/inner/ask", [["/tools/echo", {}]]]])
    saved, transcript = tmp_path / "receipt.json", Transcript.of(response)
    enclave.receipt(response).save(saved)
    tree = verified(enclave, Receipt.load(saved), response)
    assert [receipt.tool for receipt in tree.walk()] == ["outer", "order", "inner", "echo"]
    tree.children[0].check_output(b'{"status":"shipped"}')
    assert saved.stat().st_mode & 0o077 == 0

    (tmp_path / "input").write_bytes(transcript.input)
    flags = ["--broker-key", enclave.connection.broker_keys[0], "--emulated-root", stack.emulated_root]
    said = stack.run("verify", "receipt", saved, "--input", tmp_path / "input", *flags)
    assert said["admitted"] and said["input_checked"]


def test_only_a_receipts_path_is_fetched(enclave):
    with fails("usage"):
        enclave.receipt("/caller")
    with fails("no_receipt"):
        enclave.receipt("/receipts/999999")
