/** One request on a pinned connection. */

import { request as httpRequest, type IncomingMessage } from "node:http";

import { Unsent, unsentIfExpired } from "./door.js";
import { describe, unavailable } from "./error.js";
import type { Route } from "./member.js";

const MAX_HEAD_BYTES = 64 << 10;

export function exchange(route: Route, head: object, body: Buffer, signal?: AbortSignal): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    const request = httpRequest({ ...head, agent: route.pool, maxHeaderSize: MAX_HEAD_BYTES, signal });
    let hasLeft = false;
    request.once("socket", () => {
      const expired = unsentIfExpired(route);
      hasLeft = !expired;
      if (expired) request.destroy(expired);
      else request.end(body);
    });
    request.once("response", resolve);
    request.on("error", (cause) => {
      if (signal?.aborted) reject(signal.reason as Error);
      else if (hasLeft) reject(lost(cause));
      else reject(cause instanceof Unsent ? cause : new Unsent(cause.message, { cause }));
    });
    // A switch of protocols that was not asked for ends the request with no error.
    request.once("close", () => reject(lost("it was closed")));
  });
}

export function lost(cause: unknown): Error {
  const message = `the connection to the enclave was lost: ${describe(cause)}`;
  return unavailable("connection", `${message}; the request may have run, and was not sent again`, cause);
}
