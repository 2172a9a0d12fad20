/** Strict readers. Node's own skip over what they do not understand. */

import { createHash } from "node:crypto";
import * as v from "valibot";

/** Accepts only the one spelling that encoding the bytes gives. */
export function fromBase64(text: string, alphabet: "base64" | "base64url"): Buffer | undefined {
  const bytes = Buffer.from(text, alphabet);
  return bytes.toString(alphabet) === text ? bytes : undefined;
}

/** The parser's error is dropped, as it quotes the text, which may be a key that was given by mistake. */
export function fromJson(bytes: Uint8Array | undefined): unknown {
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    return undefined;
  }
}

export function sha256(...parts: (Uint8Array | string)[]): string {
  return parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");
}

/** `fail` is told which member is wrong, and never its value. */
export function shaped<T>(shape: v.GenericSchema<unknown, T>, value: unknown, fail: (flaw: string) => Error): T {
  const result = v.safeParse(shape, value, { abortEarly: true });
  if (result.success) return result.output;
  const path = v.getDotPath(result.issues[0]);
  throw fail(path ? `\`${path.slice(0, 100)}\` is missing, unknown or malformed` : "it is not a JSON object");
}

export const Count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const Digest = v.pipe(v.string(), v.regex(/^[0-9a-f]{64}$/));
export const Bytes = v.pipe(
  v.string(),
  v.transform((text) => fromBase64(text, "base64")),
  v.custom<Buffer>((bytes) => bytes !== undefined),
);
