/** Reading what the front door itself says. */

import * as v from "valibot";

import { fromJson, shaped } from "./encoding.js";
import { KINDS, StrongroomError, unavailable } from "./error.js";

export const MAX_SMALL_BYTES = 1 << 20;

export const Failure = v.object({
  kind: v.picklist(KINDS),
  check: v.pipe(v.string(), v.regex(/^[a-z0-9_]{1,64}$/)),
  message: v.string(),
});

/** `undefined` if there are more than `limit` bytes. */
export async function readUpTo(body: AsyncIterable<Uint8Array> | null, limit: number): Promise<Buffer | undefined> {
  const pieces = [];
  let length = 0;
  for await (const piece of body ?? []) {
    if ((length += piece.length) > limit) return undefined;
    pieces.push(piece);
  }
  return Buffer.concat(pieces);
}

export function malformedAnswer(flaw: string): StrongroomError {
  const remedy = "check that both ends run the same release";
  return unavailable("version", `the enclave's answer cannot be read: ${flaw}; ${remedy}`);
}

export async function readAnswer<T>(shape: v.GenericSchema<unknown, T>, response: Response, limit: number): Promise<T> {
  const bytes = await readUpTo(response.body, limit);
  if (!bytes) throw malformedAnswer(`it has more than ${limit} bytes`);
  return shaped(shape, fromJson(bytes), malformedAnswer);
}

/** The error in the body of a response that did not succeed. */
export function errorIn(status: number | undefined, body: Uint8Array | undefined): StrongroomError {
  const said = v.safeParse(v.object({ error: Failure }), fromJson(body));
  if (!said.success) return malformedAnswer(`it has status ${status} and names no check`);
  const { kind, check, message } = said.output.error;
  return new StrongroomError(kind, check, message);
}
