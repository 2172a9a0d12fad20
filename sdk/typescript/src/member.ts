/** One address of a connection file: its checked enclave, and whether it answers. */

import { setMaxListeners } from "node:events";
import { request } from "node:http";

import type { Connection } from "./connection.js";
import { findEnclave, WELL_KNOWN } from "./greeting.js";
import { HOST } from "./outgoing.js";
import { Pool } from "./pool.js";
import { CONNECT_MS } from "./tls.js";
import type { TrustedEnclave } from "./token.js";

/** An address that is passed over is tried again this often, beside the calls. */
const REVISIT_MS = 1000;

/** A checked enclave, and the connections that are pinned to it. */
export interface Route {
  member: Member;
  enclave: TrustedEnclave;
  pool: Pool;
}

/** Checks again when the token expires, or when the enclave no longer answers with its key. */
export class Member {
  readonly address: string;
  /** Below every real turn, and random, so that short programs do not all begin at one address. */
  lastTurn = -Math.random();
  /** It has failed, declined or been slow, so it comes last. */
  isShunned = false;
  #attempts = 0;
  #lastAttempt = -Infinity;
  #route: Route | undefined;
  #pool: Pool | undefined;
  #finding: Promise<Route> | undefined;
  readonly #retired = new AbortController();

  constructor(address: string) {
    this.address = address;
    setMaxListeners(0, this.#retired.signal);
  }

  async route(expected: Connection): Promise<Route> {
    if (this.#route?.enclave.isCurrent()) return this.#route;
    return (this.#finding ??= this.#find(expected).finally(() => (this.#finding = undefined)));
  }

  /** As `route`, but the enclave is heard from first. A request that is sent to a frozen one could go nowhere else. */
  async reach(expected: Connection): Promise<Route> {
    this.#attempts++;
    try {
      const known = this.#route;
      if (known?.enclave.isCurrent() && !(await this.#takesRequests(known))) this.doubt(known);
      const route = await this.route(expected);
      this.isShunned = false;
      return route;
    } catch (error) {
      this.shun();
      throw error;
    } finally {
      this.#attempts--;
    }
  }

  /** Tries it again if it is shunned, without waiting for it. */
  revisit(expected: Connection): void {
    const hasRested = performance.now() - this.#lastAttempt >= REVISIT_MS;
    if (this.isShunned && this.#attempts === 0 && hasRested) this.reach(expected).catch(() => {});
  }

  shun(): void {
    [this.isShunned, this.#lastAttempt] = [true, performance.now()];
  }

  /** The next request checks afresh. */
  doubt(route = this.#route): void {
    if (this.#route === route) this.#route = undefined;
  }

  /** Requests under way finish. */
  retire(): void {
    this.#retired.abort();
    this.#pool?.retire();
  }

  async #find(expected: Connection): Promise<Route> {
    const enclave = await findEnclave(this.address, expected, this.#retired.signal);
    if (this.#pool?.key !== enclave.key) {
      this.#pool?.retire();
      this.#pool = new Pool(this.address, enclave);
    }
    if (this.#retired.signal.aborted) this.#pool.retire();
    return (this.#route = { member: this, enclave, pool: this.#pool });
  }

  #takesRequests({ pool }: Route): Promise<boolean> {
    return new Promise((resolve) => {
      const head = { method: "HEAD", path: WELL_KNOWN, headers: { host: HOST } };
      const probe = request({ ...head, agent: pool, signal: this.#retired.signal });
      const timer = setTimeout(() => probe.destroy(), CONNECT_MS).unref();
      let isServing = false;
      probe.on("error", () => resolve(false));
      probe.once("response", (response) => (isServing = response.resume().statusCode === 200));
      // By then its connection is free for the request itself.
      probe.once("close", () => {
        clearTimeout(timer);
        setImmediate(() => resolve(isServing));
      });
      probe.end();
    });
  }
}
