import { writeFileSync } from "node:fs";

import { readConnection, type ConnectionSource } from "./connection.js";
import { readJsonFile } from "./disk.js";
import { describe, unavailable } from "./error.js";
import { verifyTree, type VerifiedReceipt } from "./verified.js";

const MAX_FILE_MIB = 128;

/** What the call must have taken and given. Text stands for its UTF-8. */
export interface Contents {
  input?: string | Uint8Array | undefined;
  output?: string | Uint8Array | undefined;
}

/** A receipt as it travels. Nothing in it can be read until it has been verified. */
export class Receipt {
  readonly #json: unknown;

  /** `json` is parsed JSON from anyone, such as an MCP result's `_meta["strongroom/receipt"]`. */
  constructor(json: unknown) {
    this.#json = json;
  }

  static load(path: string | URL): Receipt {
    return new Receipt(readJsonFile("the receipt", path, MAX_FILE_MIB));
  }

  toJSON(): unknown {
    return this.#json;
  }

  /** Writes what `strongroom verify receipt` takes. Only its owner can read a new file: the salts open the digests. */
  save(path: string | URL): void {
    try {
      writeFileSync(path, `${JSON.stringify(this.#json)}\n`, { mode: 0o600 });
    } catch (cause) {
      throw unavailable("output", `cannot write the receipt: ${describe(cause)}; give another path`, cause);
    }
  }

  /** Needs no network. */
  verify(connection: ConnectionSource, { input, output }: Contents = {}): VerifiedReceipt {
    const verified = verifyTree(this.#json, readConnection(connection));
    if (input !== undefined) verified.checkInput(input);
    if (output !== undefined) verified.checkOutput(output);
    return verified;
  }
}
