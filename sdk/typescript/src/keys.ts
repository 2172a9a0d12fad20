/** Ed25519 public keys, written as `ed25519:` and 32 bytes in base64url. */

import { createPublicKey, verify, type KeyObject } from "node:crypto";

import { fromBase64 } from "./encoding.js";

export const KEY_PREFIX = "ed25519:";

export function isPublicKey(text: string): boolean {
  return text.startsWith(KEY_PREFIX) && fromBase64(text.slice(KEY_PREFIX.length), "base64url")?.length === 32;
}

/** `undefined` for a key of another kind. */
export function publicKeyText(key: KeyObject): string | undefined {
  return key.asymmetricKeyType === "ed25519" ? KEY_PREFIX + (key.export({ format: "jwk" }).x ?? "") : undefined;
}

export function signed(key: string, message: Uint8Array, signature: Uint8Array): boolean {
  const jwk = { kty: "OKP", crv: "Ed25519", x: key.slice(KEY_PREFIX.length) };
  return isPublicKey(key) && verify(null, message, createPublicKey({ key: jwk, format: "jwk" }), signature);
}
