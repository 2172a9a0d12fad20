"""Trust rule 7, against peers whose tokens the tests sign. Each test runs with the plain and the async client."""

import contextlib
import hashlib
import json
import socket
import time

import anyio
import peer as peers
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from openai import OpenAI
from peer import Peer, connection, token
from support import ID_TOKEN, fails

from strongroom import Enclave, Refused, Unavailable, UsageError


@pytest.fixture
def peer(tmp_path):
    with Peer(tmp_path) as peer:
        yield peer


@pytest.fixture
def enclave(peer):
    with Enclave(connection(peer.address), id_token=ID_TOKEN) as enclave:
        yield enclave


@pytest.fixture
def closed_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(params=["plain", "async"])
def post(request):
    def plain(enclave, url="/agents/a/"):
        with enclave.http_client() as client:
            return client.post(url, content=b"the prompt")

    async def awaited(enclave, url="/agents/a/"):
        async with enclave.async_http_client() as client:
            return await client.post(url, content=b"the prompt")

    return plain if request.param == "plain" else lambda *arguments: anyio.run(awaited, *arguments)


def test_one_check_serves_many_requests(peer, enclave, post):
    responses = [post(enclave), post(enclave)]
    assert [head.startswith(peers.GREETING) for head in peer.heads] == [True, False, False]
    assert all(f"Bearer {ID_TOKEN}".encode() in head for head in peer.requests)
    assert "authorization" not in responses[0].request.headers


@pytest.mark.parametrize(
    ("check", "spoiled"),
    [
        ("token_signature", lambda key: token(key).replace(".ey", ".ez")),
        ("token_signature", lambda key: token(key, broker=Ed25519PrivateKey.generate())),
        ("token_expired", lambda key: token(key, age=3600)),
        ("token_mode", lambda key: token(key, mode="process")),
        ("token_deployment", lambda key: token(key, name="other")),
        ("token_key", lambda key: token(Ed25519PrivateKey.generate())),
        ("token_format", lambda key: None),
    ],
    ids=["changed", "foreign broker", "expired", "emulated", "foreign deployment", "other key", "none"],
)
def test_a_refused_enclave_gets_nothing(peer, post, check, spoiled):
    peer.greeting = lambda: {"version": 1, "token": spoiled(peer.key)}
    unasked = Enclave(connection(peer.address), id_token=lambda: pytest.fail("the token was asked for"))
    with unasked, fails(check, Refused):
        post(unasked)
    assert (len(peer.heads), peer.requests) == (1, [])


@pytest.mark.parametrize(("check", "change"), [("version", {"version": 2}), ("connection", {"proof": "x" * (1 << 20)})])
def test_a_newer_or_endless_greeting_is_not_taken(peer, enclave, post, check, change):
    peer.greeting = lambda: {"version": 1, "token": token(peer.key)} | change
    with fails(check, Unavailable):
        post(enclave)
    assert peer.requests == []


def test_an_expired_token_is_checked_again(peer, enclave, post, monkeypatch):
    post(enclave)
    current, old, later = peer.greeting, peer.greeting(), time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    peer.greeting = lambda: old
    with fails("token_expired"):
        post(enclave)
    assert len(peer.requests) == 1
    peer.greeting = current
    assert post(enclave).status_code == 204


def test_a_new_key_gets_nothing_until_it_has_its_own_token(peer, enclave, post):
    post(enclave)
    current, old = peer.greeting, peer.greeting()
    peer.change_key()
    peer.greeting = lambda: old
    with fails("token_key"):
        post(enclave)
    assert len(peer.requests) == 1
    peer.greeting = current
    post(enclave)
    peer.change_key()
    assert (post(enclave).status_code, len(peer.requests)) == (204, 3)


def test_a_key_that_changes_right_after_its_check_gets_nothing(peer, enclave, post):
    def greet_and_change():
        greeting = {"version": 1, "token": token(peer.key)}
        peer.change_key()
        return greeting

    peer.greeting = greet_and_change
    with fails("connection") as raised:
        post(enclave)
    assert "nothing was sent" in raised.value.message
    assert peer.requests == []


CUT_ANSWERS = [b"", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"]


@pytest.mark.parametrize("answer", CUT_ANSWERS, ids=["no head", "no end"])
def test_a_request_that_has_left_is_not_repeated(peer, enclave, post, answer):
    peer.answer = answer
    with fails("connection", Unavailable) as raised:
        post(enclave)
    assert "may have run" in raised.value.message
    assert len(peer.requests) == 1


@pytest.mark.parametrize("answer", [*CUT_ANSWERS, b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"])
def test_nor_does_openais_library_repeat_it(peer, enclave, answer):
    peer.answer = answer
    client = OpenAI(**enclave.openai_options("a") | {"max_retries": 2})
    with client, pytest.raises(Exception, match="may have run|502"):
        client.chat.completions.create(model="any", messages=[])
    assert len(peer.requests) == 1


def test_only_an_address_that_passes_gets_requests(peer, tmp_path, closed_address, post):
    with Peer(tmp_path) as false:
        false.greeting = peer.greeting
        with Enclave(connection(closed_address, false.address, peer.address), id_token=ID_TOKEN) as some:
            for _ in range(3):
                post(some, "/tools/a")
        assert (bool(false.heads), false.requests, len(peer.requests)) == (True, [], 3)
        with Enclave(connection(closed_address, false.address), id_token=ID_TOKEN) as none, fails("token_key"):
            post(none)


def test_a_greeting_that_never_ends_is_given_up(peer, enclave, monkeypatch):
    def drip(request, _):
        with contextlib.suppress(OSError), peer.context.wrap_socket(request, server_side=True) as stream:
            stream.sendall(b"HTTP/1.1 200 OK\r\nX-Endless: ")
            while stream.send(b"x"):
                time.sleep(0.02)

    monkeypatch.setattr("strongroom._door.CONNECT_SECONDS", 0.3)
    peer.finish_request = drip
    with fails("connection", Unavailable):
        enclave.check()


def test_proxy_variables_are_ignored(peer, enclave, closed_address, post, monkeypatch):
    for name in ("https_proxy", "all_proxy", "no_proxy"):
        for spelling in (name, name.upper()):
            monkeypatch.setenv(spelling, "" if name == "no_proxy" else f"http://{closed_address}")
    assert post(enclave).status_code == 204


def test_the_client_goes_nowhere_else(peer, enclave, tmp_path, post):
    with Peer(tmp_path) as other:
        with fails("usage", UsageError):
            post(enclave, f"https://{other.address}/")
        peer.answer = f"HTTP/1.1 307 Moved\r\nLocation: https://{other.address}/\r\nContent-Length: 0\r\n\r\n".encode()
        with enclave.http_client() as client, fails("usage", UsageError):
            client.get("/agents/a/", follow_redirects=True)
        assert other.heads == []


def test_an_id_token_is_asked_for_each_time_and_never_quoted(peer, post):
    tokens = iter([ID_TOKEN + "\n", ID_TOKEN + "\r\nX-Other: 1"])
    with Enclave(connection(peer.address), id_token=lambda: next(tokens)) as enclave:
        post(enclave)
        with fails("usage") as raised:
            post(enclave)
    assert ID_TOKEN not in str(raised.value)
    assert len(peer.requests) == 1


def test_labels_reach_the_next_enclave(peer, enclave, post):
    peer.answer = b"HTTP/1.1 204 No Content\r\nStrongroom-Labels: untrusted, private\r\n\r\n"
    post(enclave)
    peer.change_key()
    post(enclave)
    with enclave.new_conversation() as other:
        post(other)
    first, second, third = (head.decode().lower() for head in peer.requests)
    assert "strongroom-labels: private,untrusted\r\n" in second
    assert "strongroom-labels" not in first + third
    assert [enclave.conversation.name.lower() in head for head in (first, second, third)] == [True, True, False]


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Three peers, in the order of Ada's homes, and her client. No peer is passed over for being slow."""
    monkeypatch.setattr("strongroom._search.PATIENCE_SECONDS", 60)
    with Peer(tmp_path) as a, Peer(tmp_path) as b, Peer(tmp_path) as c:
        ada = f"e30.{peers.encode(json.dumps({'sub': 'ada'}).encode())}.c2ln"
        with Enclave(connection(a.address, b.address, c.address), id_token=ada) as enclave:
            yield sorted([a, b, c], key=lambda it: hashlib.sha256(f"ada\n{it.address}".encode()).digest()), enclave


def declining(why, when=b""):
    declined = f"HTTP/1.1 503 No\r\nStrongroom-Declined: {why}\r\nContent-Length: 2\r\n\r\n{{}}".encode()
    return lambda head: declined if when in head else peers.NO_CONTENT


def counts(members):
    return [len(member.requests) for member in members]


def test_calls_take_turns_and_agents_stay_at_home(fleet, post):
    members, enclave = fleet
    for url in ["/tools/a", "/agents/a/"] * 6:
        post(enclave, url)
    assert [sum(b"/agents/" in head for head in member.requests) for member in members] == [6, 0, 0]
    assert min(counts(members)) >= 2


def test_a_stateful_tool_goes_home_and_is_remembered(fleet, post):
    members, enclave = fleet
    for member in members:
        member.answer = declining("stateful", b"Placement: spread")
    assert [post(enclave, "/tools/a").status_code for _ in range(3)] == [204] * 3
    assert (sum(counts(members)), sum(b"Placement: home" in head for head in members[0].requests)) == (4, 3)


def test_a_declined_request_moves_with_its_body_and_the_last_resort_must_take_it(fleet, post):
    members, enclave = fleet
    members[0].answer = declining("stopping")
    members[1].answer = declining("missing", b"Placement")
    members[2].answer = declining("retiring", b"Placement")
    assert (post(enclave).status_code, counts(members)) == (204, [1, 1, 2])
    assert b"Content-Length: 10\r\n" in members[2].requests[-1]
    for member in members:
        member.answer = declining("unready")
    assert (post(enclave).status_code, counts(members)) == (503, [2, 2, 3])


def test_a_receipt_is_fetched_where_it_was_promised(fleet, post):
    members, enclave = fleet
    members[0].answer = b"HTTP/1.1 204 No Content\r\nStrongroom-Receipt: /receipts/7\r\n\r\n"
    post(enclave)
    members[0].answer = declining("stopping", b"/agents/")
    post(enclave)
    post(enclave, "/receipts/7")
    assert counts(members) == [3, 1, 0]


@pytest.mark.parametrize(("told", "labels"), [("Strongroom-Labels: private", "private"), ("A: b", "private,untrusted")])
def test_labels_are_asked_for_before_a_call_leaves_an_open_response_behind(fleet, told, labels):
    (home, *others), enclave = fleet
    streaming = b"HTTP/1.1 200 OK\r\nStrongroom-Labels-At-Most: private,untrusted\r\nContent-Length: 1\r\n\r\n."
    answers = {b"GET ": streaming, b"HEAD": f"HTTP/1.1 200 OK\r\n{told}\r\n\r\n".encode(), b"POST": peers.NO_CONTENT}
    home.answer = lambda head: answers[head[:4]]
    with enclave.http_client() as client, client.stream("GET", "/agents/a/"):
        for _ in range(3):
            client.post("/tools/a")
    assert all(f"Labels: {labels}\r\n".encode() in other.requests[0] for other in others)
