import * as v from "valibot";

import { readJsonFile } from "./disk.js";
import { Digest, shaped } from "./encoding.js";
import { usage } from "./error.js";
import { isPublicKey } from "./keys.js";

const VERSION = 1;
const MAX_FILE_MIB = 1;
const ADDRESS = /^(?:\[([0-9A-Za-z:.%]+)\]|([\w.-]+)):(\d{1,5})$/;

export const MODES = ["process", "vm", "hardware"] as const;
export type Mode = (typeof MODES)[number];

/** The connection file that `push` writes: where an enclave is, and how to know it. It holds no secret. */
export interface Connection {
  readonly version: number;
  /** Launchers, as `host:port`. Their order does not count. */
  readonly addresses: readonly string[];
  readonly broker_keys: readonly string[];
  /** The deployment's name. */
  readonly name: string;
  readonly mode: Mode;
  /** When set, only this very build is accepted. */
  readonly digest?: string | null | undefined;
}

/** A connection file's path, or its content. */
export type ConnectionSource = string | URL | Connection;

// Strict, so that a misspelt `digest` does not pass for no pin.
const Shape = v.strictObject({
  version: v.literal(VERSION),
  addresses: v.array(v.pipe(v.string(), v.check((address) => splitAddress(address) !== undefined))),
  broker_keys: v.array(v.pipe(v.string(), v.check(isPublicKey))),
  name: v.string(),
  mode: v.picklist(MODES),
  digest: v.nullish(Digest),
});

export function readConnection(source: ConnectionSource): Connection {
  const isPath = typeof source === "string" || source instanceof URL;
  const content = isPath ? readJsonFile("the connection file", source, MAX_FILE_MIB) : source;
  if (v.is(v.object({ version: v.number() }), content) && content.version > VERSION) {
    throw usage(`the connection file has version ${content.version}; use a newer release of this package`, "input");
  }
  const remedy = "give the NAME.connection.json that `strongroom push` writes";
  return shaped(Shape, content, (flaw) => usage(`this is not a connection file: ${flaw}; ${remedy}`, "input"));
}

export function splitAddress(address: string): { host: string; port: number } | undefined {
  const [, bracketed, plain, digits] = ADDRESS.exec(address) ?? [];
  const [host, port] = [bracketed ?? plain, Number(digits)];
  return host !== undefined && port > 0 && port < 1 << 16 ? { host, port } : undefined;
}
