/** The check that a caller makes before it sends anything. */

import * as v from "valibot";

import { MODES, type Connection, type Mode } from "./connection.js";
import { Count, Digest, fromBase64, fromJson, shaped } from "./encoding.js";
import { refused } from "./error.js";
import { KEY_PREFIX, signed } from "./keys.js";

const MAX_TOKEN_BYTES = 64 << 10;
/** How far a broker's clock may run ahead of a caller's. */
const CLOCK_SKEW_SECONDS = 60;

const Header = v.strictObject({ alg: v.literal("EdDSA"), typ: v.string(), kid: v.string() });
const Claims = v.object({
  eat_profile: v.literal("tag:ietf.org,2026:rats/ear#04"),
  iat: Count,
  exp: Count,
  cnf: v.object({ jwk: v.object({ x: v.string() }) }),
  submods: v.object({
    enclave: v.object({
      ear_status: v.picklist(["none", "affirming", "warning", "contraindicated"]),
      ear_verifier_claims: v.object({
        name: v.string(),
        deployment: Digest,
        mode: v.picklist(MODES),
        platform: v.string(),
        waivers: v.array(v.string()),
      }),
    }),
  }),
});
type Claims = v.InferOutput<typeof Claims>;

export const nowSeconds = () => Math.floor(Date.now() / 1000);

/** A broker's word that the peer on a connection is the enclave that a connection file asks for. */
export class TrustedEnclave {
  readonly #claims: Claims;
  /** As `ed25519:…`. */
  readonly key: string;
  /** The deployment's name and digest. */
  readonly name: string;
  readonly digest: string;
  readonly mode: Mode;
  readonly platform: string;
  /** The checks that the owner has waived. */
  readonly waivers: readonly string[];
  /** In seconds since 1970. */
  readonly expires: number;

  /** `peer` is the key that ended the connection, and `now` is in seconds since 1970. */
  static check(token: string, expected: Connection, peer: string | undefined, now = nowSeconds()): TrustedEnclave {
    return new TrustedEnclave(token, expected, peer, now);
  }

  // The checks are here, as `private` does not stop plain JavaScript from calling it.
  private constructor(token: string, expected: Connection, peer: string | undefined, now: number) {
    this.#claims = signedClaims(token, expected.broker_keys);
    const { ear_status: status, ear_verifier_claims: admitted } = this.#claims.submods.enclave;
    if (status !== "affirming") throw refused("token_status", `the broker's verdict on the enclave is ${status}`);
    this.key = KEY_PREFIX + this.#claims.cnf.jwk.x;
    if (this.key !== peer) {
      const message = "the token belongs to another key than this connection's";
      throw refused("token_key", `${message}; something stands between you and the enclave`);
    }
    checkSame("token_deployment", "deployment", admitted.name, expected.name);
    checkSame("token_digest", "deployment digest", admitted.deployment, expected.digest ?? admitted.deployment);
    checkSame("token_mode", "mode", admitted.mode, expected.mode);
    if (!this.isCurrent(now)) {
      const times = `the enclave's token is for ${this.#claims.iat} to ${this.#claims.exp} and it is ${now}`;
      const remedy = "check that the enclave reaches its broker, and that this machine's clock is right";
      throw refused("token_expired", `${times}; ${remedy}`);
    }
    ({ name: this.name, deployment: this.digest, mode: this.mode, platform: this.platform } = admitted);
    this.waivers = Object.freeze(admitted.waivers);
    this.expires = this.#claims.exp;
    Object.freeze(this);
  }

  isCurrent(now = nowSeconds()): boolean {
    return now >= this.#claims.iat - CLOCK_SKEW_SECONDS && now < this.#claims.exp;
  }
}

/**
 * Shows that one of `brokers` signed the token. Judges none of its claims.
 * @internal
 */
export function signedClaims(token: string, brokers: readonly string[]): Claims {
  const malformed = () => refused("token_format", "the enclave's token is not a Strongroom attestation result");
  const parts = Buffer.byteLength(token) <= MAX_TOKEN_BYTES ? token.split(".") : [];
  const [header, claims, signature] = parts.map((part) => fromBase64(part, "base64url"));
  if (parts.length !== 3 || !v.is(Header, fromJson(header)) || !signature) throw malformed();
  const message = Buffer.from(token.slice(0, token.lastIndexOf(".")));
  if (!brokers.some((broker) => signed(broker, message, signature))) {
    const remedy = "if its key was rotated, get a new connection file";
    throw refused("token_signature", `the enclave's token is not from your broker; ${remedy}`);
  }
  return shaped(Claims, fromJson(claims), malformed);
}

function checkSame(check: string, what: string, actual: string, expected: string): void {
  if (actual === expected) return;
  const remedy = "check the address, or get the connection file of the newest push";
  throw refused(check, `the enclave's ${what} is ${actual}, not ${expected}; ${remedy}`);
}
