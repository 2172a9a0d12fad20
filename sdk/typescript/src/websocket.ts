import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { WebSocket } from "ws";

import { errorIn, MAX_SMALL_BYTES, readUpTo } from "./answers.js";
import type { Conversation } from "./conversation.js";
import { Unsent, unsentIfExpired, type Door, type Route } from "./door.js";
import { describe, StrongroomError, usage } from "./error.js";
import { catchUpOnLabels, lost } from "./fetch.js";
import { enclaveUrl, headersFor } from "./outgoing.js";

const MAX_MESSAGE_BYTES = 64 << 20;

export interface WebSocketOptions {
  protocols?: string[];
  headers?: Record<string, string>;
  /** Gives up on opening it. */
  signal?: AbortSignal;
}

/** An open socket of the `ws` package. `headers` are those of the answer that opened it. */
export type AgentSocket = WebSocket & { readonly headers: Headers };

export async function openWebSocket(
  door: Door,
  conversation: Conversation,
  given: string | URL,
  { protocols, headers, signal }: WebSocketOptions = {},
): Promise<AgentSocket> {
  const url = enclaveUrl(given);
  const extra = new Headers(headers);
  return door.attempt(async (route, bearer) => {
    const connection = await dial(route);
    let socket;
    try {
      socket = new WebSocket(url, protocols, {
        createConnection: () => connection as never,
        headers: headersFor(extra, bearer, conversation),
        followRedirects: false,
        perMessageDeflate: false,
        maxPayload: MAX_MESSAGE_BYTES,
      });
    } catch (cause) {
      connection.destroy();
      throw usage(`cannot open that WebSocket: ${describe(cause)}`);
    }
    const abort = () => socket.terminate();
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    try {
      return (await opened(socket, conversation)).once("close", () => void catchUpOnLabels(door, conversation));
    } catch (error) {
      throw signal?.aborted ? signal.reason : error;
    } finally {
      signal?.removeEventListener("abort", abort);
    }
  }, signal);
}

async function dial(route: Route): Promise<Duplex> {
  const connection = await route.pool.dial().catch((cause: unknown) => {
    throw new Unsent(describe(cause), { cause });
  });
  const expired = unsentIfExpired(route);
  if (!expired) return connection;
  connection.destroy();
  throw expired;
}

function opened(socket: WebSocket, conversation: Conversation): Promise<AgentSocket> {
  return new Promise((resolve, reject) => {
    const headers = new Headers();
    const fail = (cause: Error) => reject(lost(cause));
    socket.on("error", fail);
    socket.once("upgrade", (response) => {
      conversation.learnFromHeader(response.headers["strongroom-labels"]);
      for (const [name, value] of Object.entries(response.headers)) headers.set(name, String(value));
    });
    socket.once("unexpected-response", (_request, response) => {
      conversation.learnFromHeader(response.headers["strongroom-labels"]);
      void refusalIn(response)
        .then(reject, fail)
        .finally(() => socket.terminate());
    });
    socket.once("open", () => {
      // An agent may speak first. That must wait until whoever awaits the socket has added its listeners.
      socket.pause();
      setImmediate(() => socket.resume());
      resolve(Object.assign(socket.off("error", fail), { headers }));
    });
  });
}

async function refusalIn(response: IncomingMessage): Promise<StrongroomError> {
  const status = response.statusCode;
  if (response.headers["strongroom-check"]) return errorIn(status, await readUpTo(response, MAX_SMALL_BYTES));
  return usage(`the agent answered ${status} and opened no WebSocket; check the path`);
}
