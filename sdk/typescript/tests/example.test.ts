/** examples/agent/typescript, with a real issuer, a scripted model and a mock calendar. */

import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test, type TestContext } from "node:test";
import OpenAI from "openai";
import { Enclave, Receipt, Transcript } from "strongroom";

import { checkout, readJson, scratch, tools } from "./support/basics.js";
import { daemon, Project, run, type Daemon } from "./support/stack.js";

const MODEL_KEY = { OPENAI_API_KEY: "sk-the-models-own-key" };
const QUESTION = { model: "assistant", messages: [{ role: "user" as const, content: "How long are my meetings?" }] };

const [node, folder] = [tools("node/bin/node"), scratch()];
const [project, manifest] = [new Project(folder, MODEL_KEY), join(folder, "strongroom.toml")];
let mocks: Daemon | undefined;
let port = "";

before(async () => {
  cpSync(checkout("examples/agent/typescript"), folder, { recursive: true });
  const env = { ...process.env, ...MODEL_KEY, NODE_PATH: tools("oauth/node_modules") };
  mocks = await daemon(node, [checkout("examples/agent/mocks/serve.mjs"), folder], { env });
  port = mocks.line.split(" ")[1];
  const [dial, ca] = [`dial = "127.0.0.1:${port}"`, 'ca = "mock.pem"'];
  const aimed = readFileSync(manifest, "utf8").replace(/^url = /gm, `${dial}\n${ca}\n$&`);
  writeFileSync(manifest, aimed.replace("oidc = { ", `$&${dial}, ${ca}, `));
  await project.up();
});
after(() => Promise.all([project.down(), mocks?.stop()]));

async function signIn(context: TestContext, user: string): Promise<[Enclave, string]> {
  const { stdout } = await run(node, [checkout("examples/agent/mocks/sign-in.mjs"), port, `${folder}/mock.pem`, user]);
  const tokens = JSON.parse(stdout) as { id_token: string; calendar_token: string };
  const client = new Enclave(project.connectionFile, { idToken: tokens.id_token });
  context.after(() => client.close());
  return [client, tokens.calendar_token];
}

const answerFor = (user: string) => `You have Stand-up of ${user} and Review of ${user}. That is 75 minutes.`;

test("a user signs in, gets a streamed answer from their own calendar, and verifies the receipt", async (context) => {
  const [client, calendarToken] = await signIn(context, "user-a");
  await client.setSecret("calendar", calendarToken);
  const { data, response } = await new OpenAI(client.openaiOptions("assistant")).chat.completions
    .create({ ...QUESTION, stream: true })
    .withResponse();
  const pieces = [];
  for await (const chunk of data) pieces.push(chunk.choices[0].delta.content ?? "");
  assert.equal(pieces.join(""), answerFor("user-a"));
  assert.ok(pieces.length > 10);

  const file = join(folder, "receipt.json");
  (await client.receipt(response)).save(file);
  const { statement, children } = Receipt.load(file).verify(project.connectionFile, Transcript.of(response));
  assert.equal(statement.caller, (await client.caller()).name);
  assert.deepEqual(statement.activity.requests.map(({ host }) => host), Array(3).fill("api.openai.com"));
  assert.deepEqual(
    children.map(({ statement }) => [statement.tool, statement.activity.secrets]),
    [["calendar", ["calendar"]], ["python", []]],
  );
  const output = join(folder, "answer");
  writeFileSync(output, Transcript.of(response).output);
  const verdict = await project.verifyReceipt(file, "--output", output);
  assert.match(verdict, /calendar[^]*python[^]*Your broker admitted/);
  assert.match(verdict, /checked: .*answer is the call's/);
});

test("another user has only their own calendar, and one outside the group has no agent", async (context) => {
  const ask = async (client: Enclave) =>
    (await new OpenAI(client.openaiOptions("assistant")).chat.completions.create(QUESTION)).choices[0].message.content;
  const [[client, calendarToken], [outsider]] = await Promise.all(["user-b", "guest"].map((u) => signIn(context, u)));
  assert.match((await ask(client)) ?? "", /could not read your calendar.*caller_secret/);
  await client.setSecret("calendar", calendarToken);
  assert.equal(await ask(client), answerFor("user-b"));
  await assert.rejects(outsider.caller(), { kind: "refused", check: "claims" });
});

test("the enclave runs the packages that the agent's types were checked against", () => {
  const { dependencies } = readJson<{ dependencies: object }>(join(folder, "agent/package.json"));
  const listed = /^npm_packages = (.*)$/m.exec(readFileSync(manifest, "utf8"))?.[1] ?? "";
  assert.deepEqual(JSON.parse(listed), Object.entries(dependencies).map((pair) => pair.join("@")));
});
