/** An agent goes on reading after its response's head has left, and only its own enclave knows the labels of that. */

import type { IncomingMessage } from "node:http";

import type { Conversation } from "./conversation.js";
import type { Door } from "./door.js";
import { exchange } from "./exchange.js";
import type { Route } from "./member.js";
import { headersFor } from "./outgoing.js";

const ASKING_MS = 5000;

const open = new WeakMap<Conversation, Set<Unfinished>>();

/** An agent's response that has not ended, in a deployment that has labels. */
export class Unfinished {
  readonly #door: Door;
  readonly #conversation: Conversation;
  readonly #route: Route;
  /** All that the enclave's build can give. */
  readonly #atMost: string[];

  /** `undefined` if there will be nothing to learn. */
  static of(door: Door, conversation: Conversation, route: Route, head: IncomingMessage): Unfinished | undefined {
    const atMost = head.headers["strongroom-labels-at-most"];
    return atMost ? new Unfinished(door, conversation, route, String(atMost).split(/[\s,]+/)) : undefined;
  }

  /** Before a request to this enclave, asks the others for the labels that it must be told. */
  static async gatherFor({ enclave }: Route, conversation: Conversation): Promise<void> {
    const byKey = new Map([...(open.get(conversation) ?? [])].map((one) => [one.#route.enclave.key, one]));
    byKey.delete(enclave.key);
    for (const other of byKey.values()) await other.#catchUp();
  }

  private constructor(door: Door, conversation: Conversation, route: Route, atMost: string[]) {
    [this.#door, this.#conversation, this.#route, this.#atMost] = [door, conversation, route, atMost];
    open.set(conversation, (open.get(conversation) ?? new Set<Unfinished>()).add(this));
  }

  async finish(): Promise<void> {
    await this.#catchUp();
    open.get(this.#conversation)?.delete(this);
  }

  /** If the enclave cannot say, the conversation takes on all that it could have read there. */
  async #catchUp(): Promise<void> {
    const conversation = this.#conversation;
    if (this.#atMost.every((label) => conversation.labels.includes(label))) return;
    const signal = AbortSignal.timeout(ASKING_MS);
    const ask = ({ route }: { route: Route }, bearer: string) => {
      const headers = headersFor(new Headers(), bearer, conversation, undefined);
      return exchange(route, { method: "HEAD", path: "/caller", headers }, Buffer.alloc(0), signal);
    };
    const answer = await this.#door.attemptAt(this.#route, ask, signal).catch(() => undefined);
    conversation.learnFromHeader(answer?.resume().headers["strongroom-labels"] ?? this.#atMost);
  }
}
