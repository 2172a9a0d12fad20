import type { Connection } from "./connection.js";
import type { Credential } from "./credential.js";
import { unavailable, usage } from "./error.js";
import { findEnclave } from "./greeting.js";
import { Pool } from "./pool.js";
import type { TrustedEnclave } from "./token.js";

/** A restart and an expiry may each cost one. */
const ATTEMPTS = 3;

/** A checked enclave, and the connections that are pinned to it. */
export interface Route {
  enclave: TrustedEnclave;
  pool: Pool;
}

/** An attempt failed before a byte of it left, so it may be made again. No other error is ever retried. */
export class Unsent extends Error {}

/** Keeps one checked enclave, and checks again when its token expires or it no longer answers with its key. */
export class Door {
  readonly expected: Connection;
  readonly #credential: Credential;
  #route: Route | undefined;
  #pool: Pool | undefined;
  #finding: Promise<Route> | undefined;
  #isClosed = false;

  constructor(expected: Connection, credential: Credential) {
    this.expected = expected;
    this.#credential = credential;
  }

  async route(): Promise<Route> {
    this.#checkOpen();
    if (this.#route?.enclave.isCurrent()) return this.#route;
    return (this.#finding ??= this.#find().finally(() => (this.#finding = undefined)));
  }

  /** The only way to the caller's token. */
  async attempt<T>(send: (route: Route, bearer: string) => Promise<T>, signal?: AbortSignal): Promise<T> {
    for (let attempts = 1; ; attempts++) {
      const route = await unlessAborted(() => this.route(), signal);
      const bearer = await unlessAborted(async () => this.#credential(route.enclave), signal);
      try {
        return await send(route, bearer);
      } catch (error) {
        if (!(error instanceof Unsent)) throw error;
        this.doubt(route);
        if (attempts === ATTEMPTS) throw error.cause;
      }
    }
  }

  /** The next request checks afresh, from the first address. */
  doubt(route: Route): void {
    if (this.#route === route) this.#route = undefined;
  }

  close(): void {
    this.#isClosed = true;
    this.#pool?.retire();
  }

  async #find(): Promise<Route> {
    const found = await findEnclave(this.expected);
    this.#checkOpen();
    if (this.#pool?.key !== found.enclave.key || this.#pool.address !== found.address) {
      this.#pool?.retire();
      this.#pool = new Pool(found);
    }
    return (this.#route = { enclave: found.enclave, pool: this.#pool });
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
