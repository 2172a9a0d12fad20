/** `fetch` over pinned connections. It follows no redirect, uses no proxy, and repeats nothing that may have left. */

import { request as httpRequest, type IncomingMessage } from "node:http";

import { readUpTo } from "./answers.js";
import type { Conversation } from "./conversation.js";
import { unlessAborted, Unsent, unsentIfExpired, type Door, type Route } from "./door.js";
import { describe, unavailable, usage } from "./error.js";
import { enclaveUrl, headersFor } from "./outgoing.js";
import { responseOf } from "./response.js";
import { Transcript } from "./transcript.js";

const MAX_BODY_BYTES = 16 << 20;
const MAX_HEAD_BYTES = 64 << 10;
const STREAMING_PATH = /^\/(agents\/|mcp$)/;
const CATCH_UP_MS = 5000;

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

export function pinnedFetch(door: Door, conversation: Conversation): Fetch {
  return async (input, init) => {
    const url = enclaveUrl(input instanceof Request ? input.url : input);
    const request = new Request(input instanceof Request ? input : url, init);
    // A request's own signal stops following the given one when the request is collected.
    const signal = init?.signal ?? (input instanceof Request ? request.signal : undefined);
    // Read whole, so that it has a length, which many small servers need.
    const body = await unlessAborted(() => readUpTo(request.body, MAX_BODY_BYTES), signal);
    if (!body) throw usage("a request's body has at most 16 MiB; put large input in a volume", "input");
    const length = request.body && { "content-length": String(body.length) };

    const [method, path] = [request.method, url.pathname + url.search];
    const incoming = await door.attempt(async (route, bearer) => {
      const headers = { ...headersFor(request.headers, bearer, conversation), ...length };
      const incoming = await exchange(route, { method, path, headers }, body, signal);
      // Another address may have an enclave with a lease, or with room.
      if (incoming.statusCode === 503 && incoming.headers["strongroom-check"]) door.doubt(route);
      return incoming;
    }, signal);
    conversation.learnFromHeader(incoming.headers["strongroom-labels"]);
    const isStream = STREAMING_PATH.test(url.pathname) && !incoming.headers["content-length"];
    const response = responseOf(incoming, method, {
      signal,
      keep: (piece) => kept?.push(piece),
      atEnd: async () => (isStream ? catchUpOnLabels(door, conversation) : undefined),
    });
    const kept: Uint8Array[] | undefined = Transcript.begin(response, method, path, body);
    return Object.defineProperty(response, "url", { value: url.href });
  };
}

/** A stream's head leaves before its agent has read anything, so the labels in it are too few. */
export async function catchUpOnLabels(door: Door, conversation: Conversation): Promise<void> {
  try {
    const response = await pinnedFetch(door, conversation)("/caller", { signal: AbortSignal.timeout(CATCH_UP_MS) });
    await response.arrayBuffer();
  } catch {
    // The answer itself is good. The enclave has the labels, and its next response tells them.
  }
}

function exchange(route: Route, head: object, body: Buffer, signal?: AbortSignal): Promise<IncomingMessage> {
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
