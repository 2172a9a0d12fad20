import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { encode } from "cborg";
import { Receipt, type Connection, type Contents } from "strongroom";

import { checkOf, checkout, mutated, readJson, scratch, seeded } from "./support/basics.js";
import { connectionTo, DIGEST, Key, tokenFor } from "./support/signer.js";

const [ENCLAVE, SALT] = [new Key(), Buffer.alloc(32, 7)];
const HEADER = new Map<number, unknown>([[1, -8], [3, "application/vnd.strongroom.receipt+cbor"]]);

const sha256 = (...parts: (Buffer | string)[]) =>
  createHash("sha256").update(Buffer.concat(parts.map((part) => Buffer.from(part)))).digest("hex");

interface Branch {
  signed: string;
  salt: string;
  children?: Branch[];
}
interface Change {
  key?: Key;
  header?: Map<number, unknown>;
  unprotected?: object;
  fields?: object;
  listed?: object;
}

function branch(children: Branch[] = [], { key = ENCLAVE, header = HEADER, ...change }: Change = {}): Branch {
  const list = ({ signed }: Branch) => ({ call: 1, tool: "echo", digest: sha256(Buffer.from(signed, "base64")) });
  const activity = { requests: [], unlisted_requests: 0, denials: [], unlisted_denials: 0, labels: ["private"] };
  const payload = encode({
    ...{ version: 2, mode: "hardware", name: "shop", deployment: DIGEST, sequence: 1, previous: DIGEST, call: 1 },
    ...{ started_ms: 1_800_000_000_000, duration_ms: 1, caller: "first", tool: "echo", failure: null },
    ...{ input: sha256(SALT, "in"), output: sha256(SALT, "out") },
    activity: { ...activity, children: children.map((child) => ({ ...list(child), ...change.listed })) },
    ...change.fields,
  });
  const signature = key.sign(encode(["Signature1", encode(header), new Uint8Array(), payload]));
  const parts = [encode(header), change.unprotected ?? {}, payload, signature];
  const message = Buffer.concat([Buffer.of(0xd2), encode(parts)]);
  return { signed: message.toString("base64"), salt: SALT.toString("base64"), children };
}

// Long expired, as a receipt outlives its token.
const token = tokenFor(ENCLAVE, { age: 86_400 });
const proof = { binding: { enclave_key: ENCLAVE.text } };
const whole = (top: object) => new Receipt({ version: 1, token, proof, ...top });
const verdict = (top: object, contents: Contents = {}, file: Partial<Connection> = {}) =>
  checkOf(() => whole(top).verify({ ...connectionTo(), ...file }, contents));

interface Vector {
  name: string;
  receipt: unknown;
  connection: Connection;
  input: string | null;
  output: string | null;
  check: string | null;
}

test("each shared vector gets its check", () => {
  const { cases } = readJson<{ cases: Vector[] }>(checkout("sdk/vectors/receipts.json"));
  const bytes = (text: string | null) => (text === null ? undefined : Buffer.from(text, "base64"));
  const verify = ({ receipt, connection, input, output }: Vector) =>
    new Receipt(receipt).verify(connection, { input: bytes(input), output: bytes(output) });
  assert.ok(cases.length > 10);
  assert.deepEqual(
    cases.map((given) => [given.name, checkOf(() => verify(given))]),
    cases.map(({ name, check }) => [name, check]),
  );
});

test("a tree is saved for its owner alone, loaded and verified", () => {
  const file = join(scratch(), "receipt.json");
  whole(branch([branch([branch()]), branch()])).save(file);
  assert.equal(statSync(file).mode & 0o777, 0o600);
  const verified = Receipt.load(file).verify(connectionTo(), { input: "in", output: Buffer.from("out") });
  assert.deepEqual(verified.walk().map(({ children }) => children.length), [2, 1, 0, 0]);
  assert.deepEqual(verified.statement.activity.labels, ["private"]);
  assert.throws(() => Reflect.construct(verified.constructor, [Symbol()]), /only Receipt.verify/);
  writeFileSync(file, "{");
  assert.throws(() => Receipt.load(file).verify(connectionTo()), { check: "receipt_format" });
});

test("each change to a receipt fails its own check", () => {
  const [good, other] = [branch(), branch([], { fields: { sequence: 2 } })];
  const longSalt = Buffer.concat([SALT, Buffer.from("i")]).toString("base64");
  const chain = (depth: number): Branch => branch(depth > 1 ? [chain(depth - 1)] : []);
  const cases: [string | null, ...Parameters<typeof verdict>][] = [
    [null, good],
    [null, branch([], { fields: { version: 1 } })],
    [null, chain(17)],
    ["receipt_format", { ...good, version: 2 }],
    ["receipt_format", { ...good, signed: `${good.signed}\n` }],
    ["receipt_format", branch([], { fields: { version: 3 } })],
    ["receipt_format", branch([], { fields: { caller: 7 } })],
    ["receipt_format", branch([], { unprotected: { a: 1 } })],
    ["receipt_format", branch([], { header: new Map([[1, -8]]) })],
    ["receipt_signature", branch([], { key: new Key() })],
    ["receipt_signature", branch([branch([], { key: new Key() })])],
    ["token_signature", { ...good, token: tokenFor(ENCLAVE, { broker: new Key() }) }],
    ["token_key", { ...good, token: tokenFor(new Key()) }],
    ["token_status", { ...good, token: tokenFor(ENCLAVE, { status: "warning" }) }],
    ["token_deployment", good, {}, { name: "other" }],
    ["token_deployment", branch([], { fields: { name: "other" } })],
    ["token_digest", good, {}, { digest: "cd".repeat(32) }],
    ["token_digest", branch([branch([], { fields: { deployment: "cd".repeat(32) } })])],
    ["token_mode", good, {}, { mode: "vm" }],
    ["token_mode", branch([], { fields: { mode: "process" } })],
    ["receipt_input", good, { input: "in\n" }],
    ["receipt_input", { ...good, salt: longSalt }, { input: "n" }],
    ["receipt_output", good, { output: "" }],
    ["receipt_tree", { ...branch([good]), children: undefined }],
    ["receipt_tree", { ...good, children: [other] }],
    ["receipt_tree", { ...branch([good]), children: [other] }],
    ["receipt_tree", { ...branch([good, other]), children: [other, good] }],
    ["receipt_tree", branch([good], { listed: { call: 2 } })],
    ["receipt_tree", branch([good], { listed: { tool: "other" } })],
    ["receipt_tree", chain(18)],
  ];
  assert.deepEqual(cases.map(([, ...given]) => verdict(...given)), cases.map(([check]) => check));
});

test("no change of one byte leaves a receipt good", () => {
  const [good, random] = [branch(), seeded(3)];
  const change = () => mutated(Buffer.from(good.signed, "base64"), random).toString("base64");
  const checks = new Set(Array.from({ length: 1000 }, () => verdict({ ...good, signed: change() })));
  assert.deepEqual(checks, new Set(["receipt_format", "receipt_signature"]));
});
