/** The one form of COSE_Sign1 (RFC 9052) that an enclave signs. */

import { decode, encode } from "cborg";
import * as v from "valibot";

import { refused } from "./error.js";
import { signed } from "./keys.js";

/** Tag 18, in CBOR. */
const SIGN1_TAG = 0xd2;
const [ALGORITHM, CONTENT_TYPE, EDDSA] = [1, 3, -8];
const PROTECTED = encode(
  new Map<number, unknown>([
    [ALGORITHM, EDDSA],
    [CONTENT_TYPE, "application/vnd.strongroom.receipt+cbor"],
  ]),
);
const Bytes = v.instance(Uint8Array);
const Sign1 = v.tuple([Bytes, v.unknown(), Bytes, Bytes]);

export const malformedReceipt = (flaw = "it is not a COSE_Sign1 message with a Strongroom receipt in it") =>
  refused("receipt_format", `the receipt is malformed: ${flaw}`);

/** The decoded payload, if `key` signed the message. */
export function openSigned(message: Buffer, key: string): unknown {
  const parts = fromCbor(message.subarray(1));
  if (!v.is(Sign1, parts)) throw malformedReceipt();
  const [, , payload, signature] = parts;
  // A parent hashes whole messages, so the parts that the signature leaves out must have one spelling.
  const canonical = Buffer.concat([Buffer.of(SIGN1_TAG), encode([PROTECTED, {}, payload, signature])]);
  if (!canonical.equals(message)) throw malformedReceipt();
  if (!signed(key, encode(["Signature1", PROTECTED, new Uint8Array(), payload]), signature)) {
    throw refused("receipt_signature", "the enclave's key did not sign this receipt");
  }
  return fromCbor(payload);
}

function fromCbor(bytes: Uint8Array): unknown {
  try {
    return decode(bytes, { rejectDuplicateMapKeys: true });
  } catch {
    return undefined;
  }
}
