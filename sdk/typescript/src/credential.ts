/** Who calls. The key or the token lives in a closure, so printing a client cannot show it. */

import { createPrivateKey, createPublicKey, KeyObject, sign } from "node:crypto";
import * as v from "valibot";

import { fromBase64, fromJson } from "./encoding.js";
import { usage } from "./error.js";
import { publicKeyText } from "./keys.js";
import { nowSeconds, type TrustedEnclave } from "./token.js";

/** The enclave takes up to 10 minutes, so either clock may be off by 5. */
const KEY_TOKEN_SECONDS = 300;
const MAX_ID_TOKEN_BYTES = 32 << 10;
const JWT = /^[\w-]+\.[\w-]+\.[\w-]+$/;

/** An ID token, or a function that is asked for the current one before each request. */
export type IdToken = string | (() => string | Promise<string>);

export type Identity =
  /** What the `.key` file from `strongroom keygen` holds. */
  | { key: string | Uint8Array | KeyObject; idToken?: undefined }
  | { idToken: IdToken; key?: undefined };

/** Gives a bearer token only to one who shows a checked enclave. */
export type Credential = (enclave: TrustedEnclave) => string | Promise<string>;

export function credentialOf({ key, idToken }: Partial<Identity> = {}): Credential {
  if (key !== undefined && idToken === undefined) return keyCredential(privateKey(key));
  if (key !== undefined || idToken === undefined) throw usage("say who calls: give either `key` or `idToken`");
  if (typeof idToken === "function") return async () => wellFormed(await idToken());
  const token = wellFormed(idToken);
  return () => token;
}

/** A person's `sub`, or a caller's public key. It is the same in every client of this caller. */
export function identityIn(bearer: string): string {
  const claims = fromJson(fromBase64(bearer.split(".")[1] ?? "", "base64url"));
  if (v.is(v.object({ sub: v.string() }), claims)) return claims.sub;
  return v.is(v.object({ iss: v.string() }), claims) ? claims.iss : "";
}

function keyCredential(key: KeyObject): Credential {
  const part = (value: object) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const header = part({ alg: "EdDSA", typ: "strongroom-caller+jwt" });
  const iss = publicKeyText(createPublicKey(key));
  return (enclave) => {
    const message = `${header}.${part({ iss, aud: enclave.key, exp: nowSeconds() + KEY_TOKEN_SECONDS })}`;
    return `${message}.${sign(null, Buffer.from(message), key).toString("base64url")}`;
  };
}

function privateKey(given: string | Uint8Array | KeyObject): KeyObject {
  let key;
  try {
    key = given instanceof KeyObject ? given : createPrivateKey(Buffer.from(given));
  } catch {
    // OpenSSL's reason names no remedy.
  }
  if (key?.type === "private" && key.asymmetricKeyType === "ed25519") return key;
  const remedy = "give the content of the .key file that `strongroom keygen` writes, not its path or the .pub file";
  throw usage(`\`key\` is not an Ed25519 private key in PEM; ${remedy}`);
}

function wellFormed(given: unknown): string {
  const token = typeof given === "string" && given.length <= MAX_ID_TOKEN_BYTES ? given.trim() : "";
  if (JWT.test(token)) return token;
  throw usage("`idToken` is not a JWT of at most 32 KiB; give the ID token from the person's sign-in");
}
