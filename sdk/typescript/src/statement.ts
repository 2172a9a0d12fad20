/** What a receipt signs. The names are the format's own. */

import * as v from "valibot";

import { MODES } from "./connection.js";
import { malformedReceipt, openSigned } from "./cose.js";
import { Count, Digest, shaped } from "./encoding.js";
import { usage } from "./error.js";

const VERSION = 2;

const Names = v.optional(v.array(v.string()), () => []);

export const Denial = v.object({ check: v.string(), subject: v.string(), message: v.string() });
export type Denial = v.InferOutput<typeof Denial>;

const UpstreamRequest = v.object({
  upstream: v.string(),
  method: v.string(),
  host: v.string(),
  path: v.string(),
  status: v.nullable(Count),
  shared_with: v.optional(v.array(Count)),
});

const Activity = v.looseObject({
  requests: v.array(UpstreamRequest),
  unlisted_requests: Count,
  other_hosts: Names,
  secrets: Names,
  denials: v.array(Denial),
  unlisted_denials: Count,
  limits: Names,
  masked: v.optional(v.record(v.string(), Count), () => ({})),
  labels: Names,
  verdict: v.optional(v.string()),
  agent: v.optional(v.string()),
  status: v.optional(Count),
  children: v.optional(v.array(v.object({ call: Count, tool: v.string(), digest: Digest })), () => []),
});

const Statement = v.object({
  version: Count,
  mode: v.picklist(MODES),
  name: v.string(),
  deployment: Digest,
  sequence: Count,
  previous: Digest,
  call: v.optional(Count),
  started_ms: Count,
  duration_ms: Count,
  caller: v.string(),
  tool: v.string(),
  input: Digest,
  output: Digest,
  failure: v.nullable(v.string()),
  activity: Activity,
});
export type Statement = v.InferOutput<typeof Statement>;

/** Shows that `key` signed it. Says nothing of whose key that is. */
export function signedStatement(message: Buffer, key: string): Statement {
  const payload = openSigned(message, key);
  const { version } = shaped(v.object({ version: Count }), payload, malformedReceipt);
  if (version < 1 || version > VERSION) throw unknownVersion(version);
  return shaped(Statement, payload, malformedReceipt);
}

export function unknownVersion(version: number): Error {
  return usage(`the receipt has version ${version}, which this package does not read; upgrade it`, "receipt_format");
}
