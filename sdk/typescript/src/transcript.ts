import { usage } from "./error.js";

const AGENT_PATH = /^\/agents\/[^/?]+\/?(.*)$/s;

const transcripts = new WeakMap<object, Transcript>();

/**
 * The bytes of a request to an agent and of its answer, as its receipt signs them.
 * A library that parses a stream does not keep its bytes, so they are kept here for as long as the response is.
 */
export class Transcript {
  readonly #input: Uint8Array[];
  readonly #output: Uint8Array[];

  private constructor(input: Uint8Array[], output: Uint8Array[]) {
    [this.#input, this.#output] = [input, output];
  }

  static of(response: object): Transcript {
    const transcript = transcripts.get(response);
    if (!transcript) throw usage("only an agent's response, got through this package, has a transcript");
    return transcript;
  }

  /**
   * Gives the list to add the answer's pieces to, if the request is to an agent.
   * @internal
   */
  static begin(response: Response, method: string, path: string, body: Uint8Array): Uint8Array[] | undefined {
    const rest = AGENT_PATH.exec(path)?.[1];
    if (rest === undefined) return undefined;
    const output: Uint8Array[] = [];
    transcripts.set(response, new Transcript([Buffer.from(`${method} /${rest}\n`), body], output));
    return output;
  }

  get input(): Buffer {
    return Buffer.concat(this.#input);
  }

  /** As much of the body as has been read. */
  get output(): Buffer {
    return Buffer.concat(this.#output);
  }
}
