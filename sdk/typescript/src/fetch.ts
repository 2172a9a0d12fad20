/** `fetch` over pinned connections. It follows no redirect, uses no proxy, and repeats nothing that may have left. */

import { readUpTo } from "./answers.js";
import type { Conversation } from "./conversation.js";
import { Declined, unlessAborted, type Door, type Send } from "./door.js";
import { usage } from "./error.js";
import { exchange } from "./exchange.js";
import { enclaveUrl, headersFor } from "./outgoing.js";
import { responseOf } from "./response.js";
import { Transcript } from "./transcript.js";
import { Unfinished } from "./unfinished.js";

const MAX_BODY_BYTES = 16 << 20;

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
    const send: Send<Response> = async ({ route, placement }, bearer) => {
      await unlessAborted(() => Unfinished.gatherFor(route, conversation), signal);
      const headers = { ...headersFor(request.headers, bearer, conversation, placement), ...length };
      const incoming = await exchange(route, { method, path, headers }, body, signal);
      conversation.learnFromHeader(incoming.headers["strongroom-labels"]);
      door.noteReceipt(incoming.headers["strongroom-receipt"], route);
      const unfinished = Unfinished.of(door, conversation, route, incoming);
      const response = responseOf(incoming, method, {
        signal,
        keep: (piece) => kept?.push(piece),
        atEnd: async () => unfinished?.finish(),
      });
      const kept: Uint8Array[] | undefined = Transcript.begin(response, method, path, body);
      if (!response.body) await unfinished?.finish();
      const why = response.headers.get("strongroom-declined");
      if (why === null) return response;
      // Read now, so that its connection is free.
      const copy = new Response(await response.arrayBuffer(), response);
      return new Declined(why, () => copy);
    };
    return Object.defineProperty(await door.attempt(path, send, signal), "url", { value: url.href });
  };
}
