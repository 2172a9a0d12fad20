/** What leaves the client, and what it makes of an answer that goes wrong. */

import assert from "node:assert/strict";
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { test, type TestContext } from "node:test";
import OpenAI from "openai";
import { Conversation, Enclave, Transcript } from "strongroom";

import { connectionTo } from "./support/signer.js";
import { StandIn } from "./support/stand-in.js";

async function start(context: TestContext): Promise<[StandIn, Enclave]> {
  const door = await StandIn.start(context);
  const idToken = () => Promise.resolve(`a.${door.requests.length}.c`);
  return [door, new Enclave(connectionTo(door.address), { idToken })];
}

test("a request that may have left is not sent again, on a new connection or a kept one", async (context) => {
  const [door, client] = await start(context);
  const lost = { kind: "unavailable", check: "connection", message: /may have run/ };
  door.answer = (request, response) => (door.requests.length === 2 ? response.end() : request.destroy());
  await assert.rejects(client.call("pay"), lost);
  await (await client.fetch("/")).text();
  await assert.rejects(client.fetch("/"), lost);
  assert.equal(door.requests[1].socket, door.requests[2].socket);
  await assert.rejects(client.websocket("clerk"), lost);
  await assert.rejects(new OpenAI(client.openaiOptions("clerk")).models.list(), OpenAI.APIConnectionError);
  assert.equal(door.requests.length, 5);
});

test("a request keeps its own parts, and gets the current token in place of a library's", async (context) => {
  const [door, client] = await start(context);
  door.answer = async (request, response) => response.setHeader("set-cookie", ["a=1", "b=2"]).end(await text(request));
  const init = { method: "PUT", body: "é", headers: { authorization: "Bearer unused", "x-own": "kept" } };
  for (const response of [
    await client.fetch(client.agentUrl("a/b", "c?d=e"), init),
    await client.fetch(new Request(client.agentUrl("a/b", "/c?d=e"), init)),
  ]) {
    assert.deepEqual([await response.text(), response.headers.getSetCookie()], ["é", ["a=1", "b=2"]]);
    const { input, output } = Transcript.of(response);
    assert.deepEqual([String(input), String(output)], ["PUT /c?d=e\né", "é"]);
  }
  assert.deepEqual(
    door.requests.map(({ method, url, headers: h }) => [method, url, h["x-own"], h["content-length"], h.authorization]),
    [0, 1].map((count) => ["PUT", "/agents/a%2Fb/c?d=e", "kept", "2", `Bearer a.${count}.c`]),
  );
});

test("labels are carried for good, and a new conversation has none", async (context) => {
  const [door, client] = await start(context);
  const told = ["untrusted", "private, untrusted", "", ""];
  door.answer = (_, response) => response.setHeader("strongroom-labels", told.shift() ?? "").end();
  const { conversation } = client;
  const resumed = () => client.newConversation(new Conversation(conversation.name, conversation.labels));
  for (let count = 0; count < 3; count++) await client.fetch("/", { headers: { "strongroom-labels": "" } });
  await resumed().fetch("/");
  await client.newConversation().fetch("/");
  const sent = (name: string) => door.requests.map(({ headers }) => headers[`strongroom-${name}`]);
  assert.deepEqual(sent("labels"), [undefined, "untrusted", "private,untrusted", "private,untrusted", undefined]);
  assert.deepEqual(sent("conversation").map((name) => name === conversation.name), [true, true, true, true, false]);
});

test("the labels that a stream gains after its head are known when it ends, however it ends", async (context) => {
  const [door, client] = await start(context);
  const endings: [(response: ServerResponse) => unknown, (response: Response) => Promise<unknown>][] = [
    [(response) => response.end(), (response) => response.text()],
    [(response) => response.destroy(), (response) => assert.rejects(response.text(), { check: "connection" })],
    [() => {}, async (response) => response.body?.cancel()],
  ];
  for (const [end, read] of endings) {
    const fresh = client.newConversation();
    door.answer = ({ url, headers }, response) => {
      response.setHeader("strongroom-labels-at-most", "private,untrusted");
      if (url !== "/caller") return response.write("begun", () => end(response));
      const isOurs = headers["strongroom-conversation"] === fresh.conversation.name;
      response.setHeader("strongroom-labels", isOurs ? "private" : "").end();
    };
    await read(await fresh.fetch(client.agentUrl("clerk")));
    assert.deepEqual(fresh.conversation.labels, ["private"]);
  }
});

test("a signal ends a request at each stage, and a cancelled body ends its connection", async (context) => {
  const [door, client] = await start(context);
  const reason = new Error("enough");
  let stop = new AbortController();
  const send = () => client.fetch("/", { signal: (stop = new AbortController()).signal });

  const greet = door.greet;
  door.greet = (response) => {
    stop.abort(reason);
    greet(response);
  };
  await assert.rejects(send(), reason);
  assert.equal(door.requests.length, 0);

  door.answer = () => stop.abort(reason);
  await assert.rejects(send(), reason);
  await assert.rejects(client.websocket("clerk", "/", { signal: (stop = new AbortController()).signal }), reason);

  door.answer = (_, response) => response.write("begun");
  const reading = (await send()).text();
  stop.abort(reason);
  await assert.rejects(reading, reason);

  const { body } = await send();
  await Promise.all([once(door.requests[3].socket, "close"), body?.cancel()]);
});

test("an answer of another shape is an error with a check", async (context) => {
  const [door, client] = await start(context);
  for (const [status, body] of [[200, "{}"], [200, "<html>"], [500, "oops"], [700, ""]] as const) {
    door.answer = (_, response) => response.writeHead(status).end(body);
    await assert.rejects(client.call("echo"), { kind: "unavailable", check: "version" });
  }
});

test("a file that changes between two pieces, or that is mostly holes, is refused", async (context) => {
  const [door, client] = await start(context);
  let facts = (): object => ({ size: 2, version: door.requests.length });
  door.answer = (_, response) => {
    const result = { content: [{ resource: { text: "a" } }], _meta: { "strongroom/file": facts() } };
    const output = Buffer.from(JSON.stringify(result)).toString("base64");
    response.end(JSON.stringify({ output, format: "mcp", diagnostics: "", denials: [], masked: {} }));
  };
  await assert.rejects(client.files("work").get("a"), { check: "volume" });
  facts = () => ({ size: 2, most: 1 });
  await assert.rejects(client.files("work").get("a"), { check: "volume_size" });
  facts = () => ({ size: 2, most: 2 });
  assert.equal((await client.files("work").get("a")).toString(), "aa");
});
