/** Whom the client talks to, against servers that a real enclave cannot be made to play. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { Enclave } from "strongroom";

import { connectionTo, Key, tokenFor, type Verdict } from "./support/signer.js";
import { StandIn } from "./support/stand-in.js";

const who = { idToken: "a.canary.c" };
const clientOf = (...doors: StandIn[]) => new Enclave(connectionTo(...doors.map(({ address }) => address)), who);
const post = (client: Enclave) => client.fetch("/tools/pay", { method: "POST", body: "canary" });

for (const [check, verdict] of Object.entries<Verdict>({
  token_signature: { broker: new Key() },
  token_status: { status: "warning" },
  token_deployment: { admitted: { name: "other" } },
  token_digest: { admitted: { deployment: "cd".repeat(32) } },
  token_mode: { admitted: { mode: "process" } },
  token_expired: { age: 300 },
})) {
  test(`after ${check}, nothing is sent and the caller's token is not asked for`, async (context) => {
    const door = await StandIn.start(context);
    door.token = () => tokenFor(door.key, verdict);
    const connection = { ...connectionTo(door.address), digest: "ab".repeat(32) };
    const client = new Enclave(connection, { idToken: () => assert.fail("asked") });
    await assert.rejects(post(client), { kind: "refused", check });
    await assert.rejects(client.websocket("clerk"), { kind: "refused", check });
    door.assertOnlyGreeted();
  });
}

test("a greeting that is no token is refused, and a stranger's words stay text", async (context) => {
  const door = await StandIn.start(context);
  const error = { kind: "tool", check: "lease", message: "\x1b[2Jsoon\n" };
  const cases: [number, string, object][] = [
    [200, "<html>", { check: "token_format" }],
    [200, JSON.stringify({ version: 1, token: door.token(), pad: "x".repeat(1 << 20) }), { check: "token_format" }],
    [200, JSON.stringify({ version: 2, token: door.token() }), { check: "version", message: /upgrade this package/ }],
    [503, JSON.stringify({ error }), { kind: "unavailable", check: "lease", message: /\\u\{1b\}\[2Jsoon\\u\{a\}$/ }],
  ];
  for (const [status, body, expected] of cases) {
    door.greet = (response) => response.writeHead(status, { "strongroom-check": "lease" }).end(body);
    await assert.rejects(post(clientOf(door)), expected);
  }
  door.assertOnlyGreeted();
});

test("only an address that passes gets requests, and a refusal is reported before an outage", async (context) => {
  const [down, foreign, good] = await Promise.all([1, 2, 3].map(() => StandIn.start(context)));
  down.stop();
  foreign.token = () => tokenFor(foreign.key, { admitted: { name: "other" } });
  await post(clientOf(down, foreign, good));
  assert.equal(good.requests.length, 1);
  await assert.rejects(post(clientOf(down, foreign)), { check: "token_deployment" });
  await assert.rejects(post(clientOf(down)), { kind: "unavailable", check: "connection" });
  await assert.rejects(post(clientOf()), { kind: "usage", check: "input" });
  foreign.assertOnlyGreeted();
});

test("requests share one check until the token expires", async (context) => {
  const door = await StandIn.start(context);
  const client = clientOf(door);
  await Promise.all([post(client), post(client), post(client.newConversation())]);
  assert.equal(door.greetings, 1);

  const [stale, later] = [door.token(), Date.now() + 300_000];
  context.mock.method(Date, "now", () => later);
  door.token = () => stale;
  await assert.rejects(post(client), { check: "token_expired" });
  door.token = () => tokenFor(door.key);
  await post(client);
  assert.deepEqual([door.greetings, door.requests.length], [3, 4]);
});

test("a token that expires while the person signs in is not relied on", async (context) => {
  const door = await StandIn.start(context);
  const [token, clock] = [door.token(), context.mock.method(Date, "now")];
  door.token = () => token;
  const slowly = () => {
    const later = Date.now() + 300_000;
    clock.mock.mockImplementation(() => later);
    return who.idToken;
  };
  for (const send of [post, (client: Enclave) => client.websocket("clerk")]) {
    clock.mock.mockImplementation(() => new Date().getTime());
    const client = new Enclave(connectionTo(door.address), { idToken: slowly });
    await assert.rejects(send(client), { check: "token_expired" });
  }
  door.assertOnlyGreeted();
});

test("a key that changes after the check gets nothing until it has been checked itself", async (context) => {
  const door = await StandIn.start(context);
  const [client, other, token] = [clientOf(door), clientOf(door), door.token()];
  await Promise.all([client.check(), other.check()]);
  door.rekey();
  door.token = () => token;
  await assert.rejects(post(client), { check: "token_key" });
  await assert.rejects(other.websocket("clerk"), { check: "token_key" });
  door.assertOnlyGreeted();

  door.token = () => tokenFor(door.key);
  await post(client);
  assert.deepEqual([(await client.check()).key, door.requests.length], [door.key.text, 1]);
});

test("a key that changes at every connection ends in an error", async (context) => {
  const door = await StandIn.start(context);
  door.greet = (response) => {
    const token = door.token();
    door.rekey();
    response.end(JSON.stringify({ version: 1, token }));
  };
  await assert.rejects(post(clientOf(door)), { check: "token_key", message: /an address of its own/ });
  door.assertOnlyGreeted();
});

test("the caller's token goes to no other origin, by a URL or by a redirect", async (context) => {
  const [door, other] = await Promise.all([StandIn.start(context), StandIn.start(context)]);
  const client = clientOf(door);
  const elsewhere = ["https://", "//", "https://strongroom.invalid@"].map((start) => start + other.address);
  for (const url of [...elsewhere, "http://strongroom.invalid/", new Request(elsewhere[0])]) {
    await assert.rejects(client.fetch(url), { check: "usage" });
  }
  for (const location of [elsewhere[0], "/caller"]) {
    door.answer = (_, response) => response.writeHead(307, { location, "content-length": 0 }).end();
    assert.equal((await client.fetch("/agents/clerk/", { method: "DELETE", redirect: "follow" })).status, 307);
    await assert.rejects(client.websocket("clerk"), { check: "usage", message: /307/ });
  }
  assert.deepEqual([door.requests.length, other.greetings, other.requests.length], [4, 0, 0]);
});
