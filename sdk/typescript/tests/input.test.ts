/** What a user can get wrong. */

import assert from "node:assert/strict";
import { createPublicKey } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";
import { Conversation, Enclave, readConnection, type EnclaveOptions, type Connection } from "strongroom";

import { checkOf, mutated, scratch, seeded } from "./support/basics.js";
import { connectionTo, Key } from "./support/signer.js";
import { StandIn } from "./support/stand-in.js";

const good = connectionTo("enclave.example:7443", "[::1]:7443");
const key = new Key().pem;

function file(content: string | Buffer, path = join(scratch(), "file")): string {
  writeFileSync(path, content);
  return path;
}

test("a connection file is read from a path or an object, and each flaw is named", () => {
  assert.deepEqual(readConnection(file(`\ufeff${JSON.stringify(good)}`)), good);
  for (const [change, message] of [
    [{ digets: "ab".repeat(32) }, /`digets`/],
    [{ digest: "ab" }, /`digest`/],
    [{ mode: "any" }, /`mode`/],
    [{ addresses: ["enclave.example"] }, /`addresses.0`/],
    [{ addresses: ["enclave.example:70000"] }, /`addresses.0`/],
    [{ broker_keys: ["ed25519:AAAA"] }, /`broker_keys.0`/],
    [{ version: 2 }, /newer release/],
  ] as const) {
    assert.throws(() => readConnection({ ...good, ...change } as Connection), { check: "input", message });
  }
  assert.throws(() => readConnection(join(scratch(), "none")), { check: "input", message: /ENOENT/ });
  assert.throws(() => readConnection("/dev/zero"), { check: "input", message: /1 MiB/ });
});

test("a damaged connection file is read or refused, and nothing else", () => {
  const [path, random] = [file(""), seeded(2)];
  const read = () => readConnection(file(mutated(Buffer.from(JSON.stringify(good)), random), path));
  assert.deepEqual(new Set(Array.from({ length: 500 }, () => checkOf(read))), new Set([null, "input"]));
});

test("a client takes one good credential, and a good conversation", () => {
  const publicPem = createPublicKey(key).export({ format: "pem", type: "spki" });
  for (const [options, message] of [
    [undefined, /either/],
    [{ key, idToken: "a.b.c" }, /either/],
    [{ key: "caller.key" }, /not its path/],
    [{ key: publicPem }, /\.pub/],
    [{ key: new Key("ec").pem }, /Ed25519/],
    [{ idToken: "a.b.c\r\nHost: x" }, /not a JWT/],
    [{ key, conversation: "name" }, /new Conversation/],
  ] as const) {
    assert.throws(() => new Enclave(good, options as EnclaveOptions), { kind: "usage", check: "usage", message });
  }
  assert.throws(() => new Conversation("a b"), { check: "usage", message: /name/ });
  assert.throws(() => new Conversation("a", ["private\r\n"]), { check: "usage", message: /`labels`/ });
});

test("neither a client nor an error prints a credential", async (context) => {
  const secret = key.split("\n")[1];
  const door = await StandIn.start(context);
  const clients = [{ key }, { idToken: "a.canary.c" }].map((who) => new Enclave(connectionTo(door.address), who));
  const errors = [key, file(key)].map(async (mistake) => Promise.resolve(mistake).then(readConnection));
  door.answer = (request) => request.destroy();
  const failures = await Promise.allSettled([...errors, ...clients.map((client) => client.caller())]);
  assert.ok(failures.every(({ status }) => status === "rejected"));
  const printed = inspect([clients, failures], { depth: null, showHidden: true }) + JSON.stringify(clients);
  assert.ok(!printed.includes(secret) && !printed.includes("canary") && !printed.includes("Bearer"));
});

test("what cannot be sent is refused before any connection", async (context) => {
  const door = await StandIn.start(context);
  const client = new Enclave(connectionTo(door.address), { key });
  const loop: Record<string, unknown> = {};
  await assert.rejects(client.call("echo", Object.assign(loop, { loop })), { check: "input" });
  await assert.rejects(client.fetch("/", { method: "PUT", body: Buffer.alloc((16 << 20) + 1) }), { check: "input" });
  for (const name of ["", ".", "..", "\ud800"]) await assert.rejects(client.endSandbox(name), { check: "usage" });
  await assert.rejects(client.receipt("/caller"), { check: "usage" });
  await assert.rejects(client.receipt(new Response()), { check: "no_receipt" });
  client.close();
  await assert.rejects(client.tools(), { check: "usage", message: /closed/ });
  assert.equal(door.greetings, 0);
});
