/** Checks a receipt offline, back to the broker's token. AMD's chain is left to `strongroom verify receipt`. */

import * as v from "valibot";

import type { Connection } from "./connection.js";
import { malformedReceipt } from "./cose.js";
import { Bytes, Count, sha256, shaped } from "./encoding.js";
import { refused } from "./error.js";
import { signedStatement, unknownVersion, type Statement } from "./statement.js";
import { signedClaims, TrustedEnclave } from "./token.js";

const VERSION = 1;
const SALT_BYTES = 32;
/** A chain of 16 agents, and the last one's tools. */
const MAX_DEPTH = 17;

const Proof = v.object({ binding: v.object({ enclave_key: v.string() }) });
const Head = v.object({ version: Count, token: v.string(), proof: Proof });
const Branch = v.object({ signed: Bytes, salt: Bytes, children: v.optional(v.array(v.unknown()), () => []) });

/** Held only by this file, so that nothing else can make a verified receipt. */
const CHECKED = Symbol();

/** A receipt of an enclave that your broker admitted as your deployment. Only `Receipt.verify` makes one. */
export class VerifiedReceipt {
  readonly #salt: Buffer;
  readonly statement: Readonly<Statement>;
  /** The calls that an agent made, in the order of `statement.activity.children`. */
  readonly children: readonly VerifiedReceipt[];

  constructor(checked: typeof CHECKED, statement: Statement, salt: Buffer, children: VerifiedReceipt[]) {
    if (checked !== CHECKED) throw new TypeError("only Receipt.verify makes a VerifiedReceipt");
    [this.statement, this.#salt, this.children] = [statement, salt, children];
  }

  /** This one, and then all under it, each before its own children. */
  walk(): VerifiedReceipt[] {
    return [this, ...this.children.flatMap((child) => child.walk())];
  }

  /** Throws unless these are the very bytes that it signs. */
  checkInput(data: string | Uint8Array): void {
    this.#open("input", data);
  }

  checkOutput(data: string | Uint8Array): void {
    this.#open("output", data);
  }

  #open(what: "input" | "output", data: string | Uint8Array): void {
    // The salt is not signed, so one of another length could move bytes between it and the data.
    if (this.#salt.length === SALT_BYTES && sha256(this.#salt, data) === this.statement[what]) return;
    throw refused(`receipt_${what}`, `that is not this call's ${what}; every byte counts, a final line break too`);
  }
}

/** @internal */
export function verifyTree(receipt: unknown, expected: Connection): VerifiedReceipt {
  const { version, token, proof } = shaped(Head, receipt, malformedReceipt);
  if (version !== VERSION) throw unknownVersion(version);
  const { iat } = signedClaims(token, expected.broker_keys);
  // A receipt outlives its token, so the token is held to the time at which it was issued.
  const admitted = (as: Connection) => TrustedEnclave.check(token, as, proof.binding.enclave_key, iat);
  const enclave = admitted(expected);

  const verify = (given: unknown, depth: number): VerifiedReceipt => {
    const { signed, salt, children } = shaped(Branch, given, malformedReceipt);
    const statement = signedStatement(signed, enclave.key);
    const { name, mode, deployment: digest, activity } = statement;
    if (name !== enclave.name || mode !== enclave.mode || digest !== enclave.digest) {
      admitted({ ...expected, name, mode, digest });
    }
    if (children.length !== activity.children.length) {
      throw otherTree(`it signs ${activity.children.length} children and comes with ${children.length}`);
    }
    const verified = activity.children.map(({ call, tool, digest }, index) => {
      const other = () => otherTree(`its child ${index + 1} is not the receipt of call ${call}`);
      if (depth === MAX_DEPTH) throw otherTree(`it is more than ${MAX_DEPTH} deep`);
      if (sha256(shaped(Branch, children[index], malformedReceipt).signed) !== digest) throw other();
      const child = verify(children[index], depth + 1);
      if (child.statement.call !== call || child.statement.tool !== tool) throw other();
      return child;
    });
    return new VerifiedReceipt(CHECKED, statement, salt, verified);
  };
  return verify(receipt, 1);
}

function otherTree(flaw: string): Error {
  return refused("receipt_tree", `the receipt was changed: ${flaw}`);
}
