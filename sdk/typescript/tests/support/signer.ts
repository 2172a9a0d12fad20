/** Keys, and a broker that signs whatever a test asks for. */

import { execFileSync } from "node:child_process";
import { createPublicKey, generateKeyPairSync, sign } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Connection } from "strongroom";

import { scratch } from "./basics.js";

export const DIGEST = "ab".repeat(32);

export class Key {
  readonly #key;

  constructor(kind: "ed25519" | "ec" = "ed25519") {
    const pair = kind === "ec" ? generateKeyPairSync(kind, { namedCurve: "P-256" }) : generateKeyPairSync(kind);
    this.#key = pair.privateKey;
  }

  get pem(): string {
    return this.#key.export({ format: "pem", type: "pkcs8" }).toString();
  }

  get x(): string {
    return createPublicKey(this.#key).export({ format: "jwk" }).x ?? "";
  }

  get text(): string {
    return `ed25519:${this.x}`;
  }

  sign(message: Uint8Array): Buffer {
    return sign(null, message, this.#key);
  }

  /** For a TLS server. */
  certified(): { key: string; cert: Buffer } {
    const file = join(scratch(), "key.pem");
    writeFileSync(file, this.pem);
    return { key: this.pem, cert: execFileSync("openssl", ["req", "-x509", "-subj", "/CN=enclave", "-key", file]) };
  }
}

export const BROKER = new Key();

export function connectionTo(...addresses: string[]): Connection {
  return { version: 1, addresses, broker_keys: [BROKER.text], name: "shop", mode: "hardware" };
}

export interface Verdict {
  broker?: Key;
  status?: string;
  age?: number;
  admitted?: object;
}

/** Good for five minutes. */
export function tokenFor(enclave: Key, { broker = BROKER, status = "affirming", age = 0, admitted }: Verdict = {}) {
  const part = (value: object) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const iat = Math.floor(Date.now() / 1000) - age;
  const ear_verifier_claims = { name: "shop", deployment: DIGEST, mode: "hardware", platform: "snp", waivers: [] };
  const claims = {
    eat_profile: "tag:ietf.org,2026:rats/ear#04",
    iat,
    exp: iat + 300,
    cnf: { jwk: { x: enclave.x } },
    submods: { enclave: { ear_status: status, ear_verifier_claims: { ...ear_verifier_claims, ...admitted } } },
  };
  const message = `${part({ alg: "EdDSA", typ: "JWT", kid: "broker" })}.${part(claims)}`;
  return `${message}.${broker.sign(Buffer.from(message)).toString("base64url")}`;
}
