/** Which of several enclaves gets a request. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Enclave } from "strongroom";

import { connectionTo, Key } from "./support/signer.js";
import { StandIn } from "./support/stand-in.js";

const ada = { idToken: `e30.${Buffer.from('{"sub":"ada"}').toString("base64url")}.c2ln` };
const counts = (doors: StandIn[]) => doors.map(({ requests }) => requests.length);

async function post(client: Enclave, path: string): Promise<number> {
  const response = await client.fetch(path, { method: "POST", body: "body" });
  await response.arrayBuffer();
  return response.status;
}

/** Three stand-ins in the order of Ada's homes, and her client. */
async function start(context: TestContext): Promise<[StandIn[], Enclave]> {
  const doors = await Promise.all([1, 2, 3].map(() => StandIn.start(context)));
  const client = new Enclave(connectionTo(...doors.map(({ address }) => address)), ada);
  context.after(() => client.close());
  const rank = ({ address }: StandIn) => createHash("sha256").update(`ada\n${address}`).digest();
  return [doors.sort((one, other) => rank(one).compare(rank(other))), client];
}

function declining(why: string, when: (request: IncomingMessage) => boolean = () => true) {
  const error = JSON.stringify({ error: { kind: "unavailable", check: "stopping", message: why } });
  const headers = { "strongroom-declined": why, "strongroom-check": "stopping" };
  return (request: IncomingMessage, response: ServerResponse) =>
    when(request) ? response.writeHead(503, headers).end(error) : response.end("answered");
}

async function callUntil(client: Enclave, isDone: () => boolean): Promise<void> {
  for (let calls = 0; !isDone(); calls++) {
    assert.ok(calls < 3000);
    assert.equal(await post(client, "/tools/a"), 200);
    await sleep(10);
  }
}

test("calls reach every enclave, skip one that is frozen or gone, and come back", async (context) => {
  const [doors, client] = await start(context);
  await callUntil(client, () => counts(doors).every((count) => count > 1));
  const [before, [frozen, gone]] = [counts(doors), doors];
  frozen.isFrozen = true;
  gone.stop();
  for (let calls = 0; calls < 4; calls++) assert.equal(await post(client, "/tools/a"), 200);
  assert.deepEqual(counts(doors), [before[0], before[1], before[2] + 4]);
  frozen.thaw();
  await callUntil(client, () => frozen.requests.length > before[0]);
});

test("agents and stateful tools stay at home", async (context) => {
  const [doors, client] = await start(context);
  const isSpread = ({ headers }: IncomingMessage) => headers["strongroom-placement"] === "spread";
  for (const door of doors) door.answer = declining("stateful", isSpread);
  for (const path of ["/tools/a", "/agents/a/", "/tools/a", "/mcp"]) assert.equal(await post(client, path), 200);
  const taken = doors.map(({ requests }) => requests.filter((request) => !isSpread(request)).length);
  assert.deepEqual([taken, counts(doors).reduce((sum, count) => sum + count)], [[4, 0, 0], 5]);
});

test("a declined request moves on, and the last resort must take it", async (context) => {
  const [doors, client] = await start(context);
  const isPlaced = ({ headers }: IncomingMessage) => "strongroom-placement" in headers;
  doors[0].answer = declining("stopping");
  doors[1].answer = declining("missing", isPlaced);
  doors[2].answer = declining("retiring", isPlaced);
  assert.deepEqual([await post(client, "/agents/a/"), counts(doors)], [200, [1, 1, 2]]);
  for (const door of doors) door.answer = declining("unready");
  assert.deepEqual([await post(client, "/agents/a/"), counts(doors)], [503, [2, 2, 3]]);
  await assert.rejects(client.websocket("a"), { check: "stopping" });
  assert.deepEqual(counts(doors), [3, 3, 4]);
});

test("a retiring enclave takes the request while the others are frozen", async (context) => {
  const [doors, client] = await start(context);
  await callUntil(client, () => counts(doors).every((count) => count > 0));
  doors[0].answer = declining("retiring", ({ headers }) => "strongroom-placement" in headers);
  [doors[1].isFrozen, doors[2].isFrozen] = [true, true];
  const greetings = doors.map((door) => door.greetings);
  assert.equal(await post(client, "/tools/a"), 200);
  // One that had been waited for to the end would have been greeted again.
  assert.deepEqual(doors.map((door) => door.greetings), greetings);
});

test("a receipt is fetched where it was promised", async (context) => {
  const [doors, client] = await start(context);
  doors[0].answer = (_, response) => response.setHeader("strongroom-receipt", "/receipts/7").end();
  await post(client, "/agents/a/");
  doors[0].answer = declining("stopping", ({ url }) => url !== "/receipts/7");
  await post(client, "/agents/a/");
  assert.deepEqual([await post(client, "/receipts/7"), counts(doors)], [200, [3, 1, 0]]);
});

for (const [told, labels] of [["private", "private"], [undefined, "private,untrusted"]]) {
  test(`a call that leaves an open response behind has the labels ${labels}`, async (context) => {
    const [[home, other], client] = await start(context);
    home.answer = ({ method }, response) => {
      if (method === "GET") return response.setHeader("strongroom-labels-at-most", "private,untrusted").write(".");
      return response.writeHead(200, method === "HEAD" && told ? { "strongroom-labels": told } : {}).end();
    };
    const open = await client.fetch("/agents/a/");
    await callUntil(client, () => other.requests.length > 0);
    assert.equal(other.requests[0].headers["strongroom-labels"], labels);
    await open.body?.cancel();
  });
}

test("a rewritten connection file is followed, and a broken one is not", async (context) => {
  const [[first, second]] = await start(context);
  const folder = mkdtempSync(join(tmpdir(), "fleet-"));
  context.after(() => rmSync(folder, { recursive: true }));
  const file = join(folder, "shop.connection.json");
  writeFileSync(file, JSON.stringify(connectionTo(first.address)));
  const client = new Enclave(file, ada);
  for (const next of [JSON.stringify(connectionTo(second.address), null, 1), "{", ""]) {
    await post(client, "/tools/a");
    writeFileSync(file, next);
  }
  writeFileSync(file, JSON.stringify({ ...connectionTo(second.address), broker_keys: [new Key().text] }));
  await assert.rejects(post(client, "/tools/a"), { check: "token_signature" });
  assert.deepEqual(counts([first, second]), [1, 2]);
});
