import type { Connection, ConnectionSource } from "./connection.js";
import { identityIn, type Credential } from "./credential.js";
import { unavailable, usage } from "./error.js";
import { Fleet } from "./fleet.js";
import type { Route } from "./member.js";
import { Search, type Found } from "./search.js";

const MAX_RECEIPTS = 4096;

/** An attempt failed before a byte of it left, so it may be made again. No other error is ever retried. */
export class Unsent extends Error {}

/** The enclave says that the request has not run, so another may be asked. */
export class Declined<T> {
  readonly why: string;
  /** What the caller gets if no other takes it. */
  readonly settle: () => T;

  constructor(why: string, settle: () => T) {
    this.why = why;
    this.settle = settle;
  }
}

export type Send<T> = (found: Found, bearer: string) => Promise<T | Declined<T>>;

/** Takes each request to a checked enclave. It is the only way to the caller's token. */
export class Door {
  readonly #fleet: Fleet;
  readonly #credential: Credential;
  /** Each enclave numbers its receipts from 1, so one must be fetched where it was promised. */
  readonly #receipts = new Map<string, Route>();
  #isClosed = false;

  constructor(source: ConnectionSource, credential: Credential) {
    this.#fleet = new Fleet(source);
    this.#credential = credential;
  }

  get expected(): Connection {
    return this.#fleet.expected;
  }

  /** Any checked enclave. */
  async route(): Promise<Route> {
    return (await this.#next(this.#search("/caller"))).route;
  }

  async attempt<T>(path: string, send: Send<T>, signal?: AbortSignal): Promise<T> {
    this.#checkOpen();
    const holder = this.#receipts.get(path);
    if (holder) return this.attemptAt(holder, send, signal);
    const search = this.#search(path);
    let declined: Declined<T> | undefined;
    for (;;) {
      let found;
      try {
        found = await unlessAborted(() => this.#next(search), signal);
      } catch (error) {
        if (declined && !signal?.aborted) return declined.settle();
        throw error;
      }
      const outcome = await this.#offer(found, send, signal);
      if (outcome instanceof Unsent) search.unsent(found.route, outcome.cause);
      else if (outcome instanceof Declined) search.declined(found.route, (declined = outcome).why);
      else {
        search.taken(found.route);
        return outcome;
      }
    }
  }

  /** For what only the enclave of an earlier response knows. */
  async attemptAt<T>(earlier: Route, send: Send<T>, signal?: AbortSignal): Promise<T> {
    const renew = () => earlier.member.route(this.expected);
    const route = earlier.enclave.isCurrent() ? earlier : await unlessAborted(renew, signal);
    if (route.enclave.key !== earlier.enclave.key) {
      throw usage("the enclave has been replaced; fetch a receipt soon after its response", "no_receipt");
    }
    const outcome = await this.#offer({ route, placement: undefined }, send, signal);
    if (outcome instanceof Unsent) throw outcome.cause;
    return outcome instanceof Declined ? outcome.settle() : outcome;
  }

  noteReceipt(path: string | string[] | null | undefined, route: Route): void {
    if (typeof path !== "string") return;
    this.#receipts.delete(path);
    const [oldest] = this.#receipts.set(path, route).keys();
    if (oldest && this.#receipts.size > MAX_RECEIPTS) this.#receipts.delete(oldest);
  }

  close(): void {
    this.#isClosed = true;
    for (const member of this.#fleet.members) member.retire();
  }

  #search(path: string): Search {
    return new Search(this.#fleet, path, async (enclave) => identityIn(await this.#credential(enclave)));
  }

  async #next(search: Search): Promise<Found> {
    this.#checkOpen();
    return search.next().finally(() => this.#checkOpen());
  }

  async #offer<T>(found: Found, send: Send<T>, signal?: AbortSignal): Promise<T | Declined<T> | Unsent> {
    const bearer = await unlessAborted(async () => this.#credential(found.route.enclave), signal);
    try {
      return await send(found, bearer);
    } catch (error) {
      if (error instanceof Unsent) return error;
      throw error;
    }
  }

  #checkOpen(): void {
    if (this.#isClosed) throw usage("this `Enclave` has been closed; make a new one");
  }
}

/** For the last look, with the connection in hand: getting it, or the caller's token, may have taken long. */
export function unsentIfExpired({ enclave }: Route): Unsent | undefined {
  if (enclave.isCurrent()) return undefined;
  const message = "the enclave's token expires before a request can be sent; give it a longer lease";
  return new Unsent(message, { cause: unavailable("token_expired", message) });
}

/** Stops waiting, and leaves the work to the others who wait for it. */
export async function unlessAborted<T>(work: () => Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work();
  signal.throwIfAborted();
  let stop = () => {};
  const aborted = new Promise<void>((resolve) => (stop = resolve));
  signal.addEventListener("abort", stop);
  try {
    const working = work();
    await Promise.race([working, aborted]);
    signal.throwIfAborted();
    return await working;
  } finally {
    signal.removeEventListener("abort", stop);
  }
}
