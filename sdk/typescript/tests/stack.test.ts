/** The client's own methods, against `strongroom up`. */

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { on, once } from "node:events";
import { appendFileSync, writeFileSync } from "node:fs";
import { connect as dial, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { pipeline, Readable } from "node:stream";
import { test } from "node:test";
import { CallError, Receipt, Transcript } from "strongroom";

import { listen } from "./support/basics.js";
import { shop } from "./support/shop.js";
import { Key } from "./support/signer.js";
import { StandIn } from "./support/stand-in.js";

const { project, connect } = shop();

test("each caller sees and calls only their own tools", async (context) => {
  const [first, second] = [connect(context), connect(context, "second")];
  assert.equal((await first.check()).mode, "process");
  assert.deepEqual((await first.caller()).agents, ["clerk"]);
  const tools = (await second.tools()).filter(({ name }) => !name.startsWith("strongroom__"));
  assert.deepEqual(tools.map(({ name }) => name), ["digest", "echo"]);
  assert.deepEqual((await second.call("echo", { word: "é" })).json(), { word: "é" });
  await assert.rejects(second.call("diary"), { kind: "refused", check: "tool" });
  await assert.rejects(second.websocket("clerk", "/talk"), { kind: "refused" });
  await assert.rejects(connect(context, "stranger").tools(), { kind: "refused", check: "caller" });
});

test("a call's receipt opens its input and output, here and for the command", async (context) => {
  const result = await connect(context).call("echo", { word: "a" });
  const [file, input] = ["call.json", "input"].map((name) => join(project.folder, name));
  result.receipt?.save(file);
  writeFileSync(input, result.input);
  const { statement } = Receipt.load(file).verify(project.connectionFile, result);
  assert.deepEqual([statement.caller, statement.tool, statement.failure], ["first", "echo", null]);
  assert.match(await project.verifyReceipt(file, "--input", input), /checked: .*input is the call's/);
});

test("a failed call has what the tool wrote, and a receipt", async (context) => {
  const client = connect(context);
  const error = await client.call("fail").catch((error: unknown) => error);
  assert.ok(error instanceof CallError);
  assert.deepEqual([error.kind, error.result.text(), error.result.diagnostics], ["tool", "half\n", "broken\n"]);
  assert.equal(client.verifyReceipt(error.result.receipt!, error.result).statement.failure, error.check);
});

test("files go in and out in pieces, and only for their caller", async (context) => {
  const [client, large] = [connect(context), randomBytes((2 << 20) + 5)];
  await client.files("work").put("in/large", Readable.from([large.subarray(0, 9), large.subarray(9)]));
  await client.files("work").put("/data/empty", "");
  await client.files().put("text", "é");
  assert.ok((await client.call("digest")).text().startsWith(createHash("sha256").update(large).digest("hex")));
  for (const [path, content] of Object.entries({ "in/large": large, empty: "", text: "é" })) {
    assert.ok((await client.files("work").get(path)).equals(Buffer.from(content)), path);
  }
  assert.deepEqual(await connect(context, "second").files("work").list(), []);
  await client.files("work").delete("in", { recursive: true });
  const left = await client.files("work").list();
  assert.deepEqual(left.map(({ path, size }) => [path, size]), [["empty", 0], ["text", 2]]);
  await assert.rejects(client.files("work").get("in/large"), { check: "volume_path" });
});

test("a caller sets and deletes a secret, ends a sandbox, and deletes all their data", async (context) => {
  const client = connect(context);
  const visit = async () => (await client.fetch(client.agentUrl("clerk", "/visits"))).text();
  const hasSecret = async () => (await client.caller()).secrets.mine;
  await client.setSecret("mine", "a-long-enough-value");
  assert.equal(await hasSecret(), true);
  await client.deleteSecret("mine");
  assert.equal(await hasSecret(), false);
  await assert.rejects(client.call("mine"), { check: "caller_secret" });

  assert.deepEqual([await visit(), await visit()], ["1", "2"]);
  await client.endSandbox("clerk");
  assert.equal(await visit(), "1");

  await client.setSecret("mine", "a-long-enough-value");
  await client.files("work").put("kept", "a");
  await client.deleteMyData();
  assert.deepEqual([await hasSecret(), await client.files("work").list(), await visit()], [false, [], "1"]);
});

test("an agent's receipt has its calls, and the labels that came after the head are learnt", async (context) => {
  const client = connect(context);
  await client.endSandbox("clerk");
  const response = await client.fetch(client.agentUrl("clerk", "/errand?a=b"), { method: "POST", body: '{"a":1}' });
  assert.deepEqual([await response.text(), client.conversation.labels], ["done", ["private"]]);
  const { statement, children } = (await client.receipt(response)).verify(project.connection, Transcript.of(response));
  assert.deepEqual([statement.activity.status, statement.activity.labels], [200, ["private"]]);
  assert.deepEqual(children.map((child) => child.statement.tool), ["echo", "diary"]);
  children[1].checkOutput("dear diary\n");
});

test("a response that is cut off is an error, and its receipt says so", async (context) => {
  const client = connect(context);
  const response = await client.fetch(client.agentUrl("clerk", "/cut"));
  await assert.rejects(response.text(), { check: "connection", message: /cut off/ });
  assert.equal(client.verifyReceipt(await client.receipt(response)).statement.failure, "agent");
});

test("a WebSocket carries messages both ways, and has a receipt", async (context) => {
  const client = connect(context);
  const socket = await client.websocket("clerk", "/talk");
  const heard = [];
  socket.send("louder");
  for await (const [message] of on(socket, "message")) if (heard.push(String(message)) === 2) break;
  assert.deepEqual(heard, ["hello, first", "LOUDER"]);
  socket.close();
  await once(socket, "close");
  assert.equal(client.verifyReceipt(await client.receipt(socket)).statement.activity.status, 101);
  await assert.rejects(client.websocket("clerk", "/other"), { check: "usage", message: /400/ });
});

test("a file for hardware refuses the emulated enclave", async (context) => {
  const client = connect(context, "first", { ...project.connection, mode: "hardware" });
  await assert.rejects(client.tools(), { kind: "refused", check: "token_mode" });
});

for (const kind of ["ed25519", "ec"] as const) {
  test(`a relay that ends TLS with its own ${kind} key, and shows the real token, sees nothing`, async (context) => {
    const greeting = await (await connect(context).fetch("/.well-known/strongroom")).text();
    const relay = await StandIn.start(context, new Key(kind));
    relay.greet = (response) => response.end(greeting);
    const client = connect(context, "first", { ...project.connection, addresses: [relay.address] });
    const refusal = { kind: "refused", check: "token_key" };
    await assert.rejects(client.call("echo", { word: "canary" }), refusal);
    await assert.rejects(client.setSecret("mine", "canary"), refusal);
    await assert.rejects(client.websocket("clerk", "/talk"), refusal);
    relay.assertOnlyGreeted();
  });
}

test("a client goes on with a restarted enclave, and brings its labels", async (context) => {
  // As a launcher's address would, this one stays the same.
  const sockets: Socket[] = [];
  const relay = createServer((socket) => {
    const [host, port] = project.connection.addresses[0].split(":");
    sockets.push(socket);
    pipeline(socket, dial(Number(port), host), socket, () => {});
  });
  context.after(() => relay.close());
  const client = connect(context, "first", { ...project.connection, digest: null, addresses: [await listen(relay)] });
  await client.call("diary");
  const before = await client.check();

  sockets.forEach((socket) => socket.destroy());
  appendFileSync(join(project.folder, "strongroom.toml"), '[tools.new]\ncommand = ["true"]\n');
  await project.command("call", "new");

  const { statement } = client.verifyReceipt((await client.call("echo")).receipt!);
  assert.notEqual((await client.check()).key, before.key);
  assert.deepEqual(statement.activity.labels, ["private"]);
});
