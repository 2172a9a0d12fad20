import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { checkout, readJson } from "./support/basics.js";

const installed = readFileSync("installed.txt", "utf8").split("\n");

test("the install has no native code, and runs no script", () => {
  assert.ok(installed.includes("node_modules/strongroom/dist/index.d.ts"));
  assert.ok(installed.includes("node_modules/strongroom/LICENSE"));
  assert.deepEqual(installed.filter((path) => /\.(node|wasm|so|dll|dylib|gyp)$/.test(path)), []);
  const scripts = installed
    .filter((path) => path.endsWith("/package.json"))
    .flatMap((path) => Object.keys(readJson<{ scripts?: object }>(path).scripts ?? {}));
  assert.deepEqual(scripts.filter((name) => /^(pre|post)?install$/.test(name)), []);
});

test("the package has the release's version", () => {
  const release = /^version = "(.*)"$/m.exec(readFileSync(checkout("Cargo.toml"), "utf8"))?.[1];
  assert.equal(readJson<{ version: string }>("node_modules/strongroom/package.json").version, release);
});
