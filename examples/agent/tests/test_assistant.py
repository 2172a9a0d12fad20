"""The whole story, with a scripted model. It needs `strongroom[testing]`, `openai`, and `npm install` in mocks/."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from strongroom import Receipt, Refused, Transcript
from strongroom.testing import Dial, Stack

EXAMPLE = Path(__file__).parents[1]
ENV = {"OPENAI_API_KEY": f"sk-{secrets.token_hex(16)}"}
QUESTION = {"model": "assistant", "messages": [{"role": "user", "content": "How busy am I today?"}]}


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks")
    command = ["node", EXAMPLE / "mocks/serve.mjs", folder]
    with subprocess.Popen(command, env=os.environ | ENV, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = next(line for line in server.stdout if line.startswith("ready ")).split()[1]
            yield Dial(f"127.0.0.1:{port}", folder / "mock.pem")
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def stack(mocks):
    tables = dict.fromkeys(["model", "calendar", "secrets.calendar.oauth", "callers.staff.oidc"], mocks)
    with Stack(EXAMPLE / "strongroom.toml", mocks=tables, env=ENV) as stack:
        yield stack


def sign_in(mocks, user):
    command = ["node", EXAMPLE / "mocks/sign-in.mjs", mocks.address.split(":")[1], mocks.ca, user]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def with_calendar(stack, tokens):
    enclave = stack.enclave(id_token=tokens["id_token"])
    enclave.set_secret("calendar", tokens["calendar_refresh_token"])
    return enclave


def day_of(user):
    return f"You have Stand-up of {user} and Review of {user}. That is 75 minutes."


def test_each_user_gets_their_own_day_and_a_receipt_for_it(stack, mocks, tmp_path):
    users = {user: with_calendar(stack, sign_in(mocks, user)) for user in ("user-a", "user-b")}
    for user, enclave in users.items():
        with openai.OpenAI(**enclave.openai_options("assistant")) as assistant:
            stream = assistant.chat.completions.create(**QUESTION, stream=True)
            pieces = [chunk.choices[0].delta.content or "" for chunk in stream]
        assert "".join(pieces) == day_of(user)
        assert len(pieces) > 10

        saved, transcript = tmp_path / f"{user}.json", Transcript.of(stream.response)
        enclave.receipt(stream.response).save(saved)
        tree = Receipt.load(saved).verify(enclave.connection, input=transcript.input, output=transcript.output)
        assert {receipt.caller for receipt in tree.walk()} == {enclave.caller().name}
        assert [request["path"] for request in tree.requests] == ["/v1/chat/completions"] * 3
        used = [(receipt.tool, receipt.secrets) for receipt in tree.walk()]
        assert used == [("assistant", {"openai"}), ("calendar", {"calendar"}), ("python", set())]

        (tmp_path / "answer").write_bytes(transcript.output)
        flags = ["--broker-key", enclave.connection.broker_keys[0], "--emulated-root", stack.emulated_root]
        said = stack.run("verify", "receipt", saved, "--output", tmp_path / "answer", *flags)
        assert said["admitted"] and said["output_checked"]


def test_a_user_without_a_calendar_token_gets_nobodys_calendar(stack, mocks):
    enclave = stack.enclave(id_token=sign_in(mocks, "user-c")["id_token"])
    with openai.OpenAI(**enclave.openai_options("assistant")) as assistant:
        answer = assistant.chat.completions.create(**QUESTION).choices[0].message.content
    assert answer.startswith("I could not read your calendar")
    assert "caller_secret" in answer


def test_someone_outside_the_group_is_refused(stack, mocks):
    with pytest.raises(Refused) as raised:
        with_calendar(stack, sign_in(mocks, "guest"))
    assert raised.value.check == "claims"


def test_the_guides_commands_run():
    guide = (EXAMPLE / "../../docs/guides/host-an-agent.md").read_text()
    assert (EXAMPLE / "strongroom.toml").read_text() in guide
    start, *commands = guide.split("```sh\n")[1].partition("```")[0].replace("\\\n", "").splitlines()
    assert len([start, *commands]) == 5
    wait = "trap 'kill $!; wait' EXIT; until [ -e .strongroom/stack.json ]; do kill -0 $!; sleep 0.1; done"
    folders = [Path(sys.executable).parent, Path(os.environ.get("STRONGROOM", "")).parent, os.environ["PATH"]]
    script, env = "\n".join([start, wait, *commands]), os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    printed = subprocess.check_output([EXAMPLE / "mocks/rehearse", "bash", "-ec", script], env=env, text=True)
    assert f"{day_of('user-a')}\n\nThe receipt is in receipt.json. Tools: calendar, python.\n" in printed
    assert "Your broker admitted this enclave as `assistant`." in printed
