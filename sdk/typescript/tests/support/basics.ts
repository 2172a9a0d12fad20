import assert from "node:assert/strict";
import { mkdtempSync, readFileSync } from "node:fs";
import type { AddressInfo, Server } from "node:net";
import { once } from "node:events";
import { join } from "node:path";
import { StrongroomError } from "strongroom";

function variable(name: string): string {
  return process.env[name] ?? assert.fail(`${name} is not set; run scripts/test-sdk-typescript`);
}

export const checkout = (path: string) => join(variable("STRONGROOM_CHECKOUT"), path);
export const tools = (path: string) => join(variable("STRONGROOM_TOOLS"), path);
export const binary = () => variable("STRONGROOM");

/** In the folder of the install, which the script removes. */
export const scratch = () => mkdtempSync(join(process.cwd(), "scratch-"));

export const readJson = <T>(path: string) => JSON.parse(readFileSync(path, "utf8")) as T;

/** The check that fails the work, or `null`. Any other error is the test's failure. */
export function checkOf(work: () => unknown): string | null {
  try {
    work();
    return null;
  } catch (error) {
    if (error instanceof StrongroomError) return error.check;
    throw error;
  }
}

export async function listen(server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Whole numbers below a bound, the same on every run. */
export function seeded(seed: number): (below: number) => number {
  return (below) => (seed = (seed * 48_271) % 0x7fffffff) % below;
}

/** Changes, drops or adds one byte. */
export function mutated(bytes: Buffer, random: (below: number) => number): Buffer {
  const at = random(bytes.length);
  const middle = [[bytes[at] ^ (1 + random(127))], [], [random(128), bytes[at]]][random(3)];
  return Buffer.concat([bytes.subarray(0, at), Buffer.from(middle), bytes.subarray(at + 1)]);
}
