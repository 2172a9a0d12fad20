/** Other people's clients, on the pinned `fetch`. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { test } from "node:test";
import * as mcp2 from "@modelcontextprotocol/client";
import { Client as McpClient1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as Transport1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import OpenAI from "openai";
import { Receipt, type Enclave } from "strongroom";

import { checkout, listen, readJson, scratch, tools } from "./support/basics.js";
import { shop } from "./support/shop.js";
import { daemon, run } from "./support/stack.js";

/** The others are about resources, prompts and a server's questions, which the front door does not have. */
const SCENARIOS = [
  ...["server-initialize", "ping", "tools-list", "json-schema-2020-12"],
  ...["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error"].map((of) => `tools-call-${of}`),
];

const { connect } = shop(`
[servers.c]
command = ["node", "--eval", '''${readFileSync(checkout("tests/mcp/fixtures/conformant.cjs"), "utf8")}''']
files = '${tools("mcp/node_modules")}'
env.NODE_PATH = "/tool"
warm = 1
`);

test("OpenAI's client gets an agent's answer as it is written", async (context) => {
  const client = connect(context);
  const { data, response } = await new OpenAI(client.openaiOptions("clerk")).chat.completions
    .create({ model: "any", messages: [{ role: "user", content: "hello" }], stream: true })
    .withResponse();
  const pieces = [];
  for await (const chunk of data) {
    if (pieces.push(chunk.choices[0].delta.content) === 1) await client.fetch(client.agentUrl("clerk", "/release"));
  }
  assert.deepEqual(pieces, ["You said", "hello"]);
  assert.equal(client.verifyReceipt(await client.receipt(response)).statement.failure, null);
});

const mcpClients = {
  "version 1": async ({ mcpUrl, fetch }: Enclave) => {
    const mcp = new McpClient1({ name: "test", version: "1" });
    await mcp.connect(new Transport1(new URL(mcpUrl), { fetch }));
    return mcp;
  },
  "version 2": async ({ mcpUrl, fetch }: Enclave) => {
    const mcp = new mcp2.Client({ name: "test", version: "1" });
    await mcp.connect(new mcp2.StreamableHTTPClientTransport(new URL(mcpUrl), { fetch }));
    return mcp;
  },
};
for (const [version, open] of Object.entries(mcpClients)) {
  test(`MCP's client of ${version} lists and calls tools`, async (context) => {
    const client = connect(context);
    const mcp = await open(client);
    context.after(() => mcp.close());
    assert.equal((await mcp.listTools()).tools.find(({ name }) => name === "echo")?.description, "Say it back");
    const result = await mcp.callTool({ name: "diary", arguments: {} });
    assert.deepEqual((result.content as unknown[])[0], { type: "text", text: "dear diary\n" });
    client.verifyReceipt(new Receipt(result._meta?.["strongroom/receipt"]), { output: "dear diary\n" });
    assert.deepEqual(client.conversation.labels, ["private"]);
  });
}

test("the front door passes the conformance suite's scenarios for tools", async (context) => {
  const client = connect(context);
  const bridge = createServer((request, response) => {
    const forward = async () => {
      const [method, body] = [request.method, await buffer(request)];
      const headers = request.headers as Record<string, string>;
      const answer = await client.fetch(client.mcpUrl, { method, headers, body: body.length > 0 ? body : null });
      await pipeline(answer.body ?? [], response.writeHead(answer.status, Object.fromEntries(answer.headers)));
    };
    forward().catch(() => response.destroy());
  });
  context.after(() => bridge.close().closeAllConnections());
  const shimArguments = [checkout("tests/mcp/fixtures/shim.cjs"), `http://${await listen(bridge)}`, "unused", "c__"];
  const shim = await daemon(process.execPath, shimArguments);
  context.after(() => shim.stop());

  const results = scratch();
  const suite = [tools("mcp/node_modules/.bin/conformance"), "server", "--suite", "all", "--output-dir", results];
  // It exits with 1 for the scenarios that do not apply.
  await run(tools("node/bin/node"), [...suite, "--url", shim.line]).catch(() => {});
  const failures = SCENARIOS.flatMap((scenario) => {
    const folder = readdirSync(results).find((name) => name.startsWith(`server-${scenario}-2`));
    const checks = readJson<{ status: string }[]>(join(results, folder ?? scenario, "checks.json"));
    assert.ok(checks.length > 0, scenario);
    return checks.filter(({ status }) => !["SUCCESS", "INFO"].includes(status));
  });
  assert.deepEqual(failures, []);
});
