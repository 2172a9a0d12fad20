import assert from "node:assert/strict";
import { test } from "node:test";
import { readConnection, TrustedEnclave, type Connection } from "strongroom";

import { checkOf, checkout, mutated, readJson, seeded } from "./support/basics.js";

interface Case {
  name: string;
  token: string;
  connection: Connection;
  peer: string;
  now: number;
  check: string | null;
}

const { cases } = readJson<{ cases: Case[] }>(checkout("sdk/vectors/tokens.json"));
const verdict = ({ token, connection, peer, now }: Case) =>
  checkOf(() => TrustedEnclave.check(token, readConnection(connection), peer, now));

test("each shared vector gets its check", () => {
  assert.ok(cases.length > 50);
  assert.deepEqual(
    cases.map((given) => [given.name, verdict(given)]),
    cases.map(({ name, check }) => [name, check]),
  );
});

test("no change of one byte leaves a token good", () => {
  const [good, random] = [cases.find(({ check }) => check === null) ?? assert.fail(), seeded(1)];
  const change = () => mutated(Buffer.from(good.token), random).toString();
  const checks = new Set(Array.from({ length: 1000 }, () => verdict({ ...good, token: change() })));
  assert.deepEqual(checks, new Set(["token_format", "token_signature"]));
});
