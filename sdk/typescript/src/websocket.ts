import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { WebSocket } from "ws";

import { errorIn, MAX_SMALL_BYTES, readUpTo } from "./answers.js";
import type { Conversation } from "./conversation.js";
import { Declined, unlessAborted, Unsent, unsentIfExpired, type Door, type Send } from "./door.js";
import { describe, StrongroomError, usage } from "./error.js";
import { lost } from "./exchange.js";
import type { Route } from "./member.js";
import { enclaveUrl, headersFor } from "./outgoing.js";
import { Unfinished } from "./unfinished.js";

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
  const send: Send<AgentSocket> = async ({ route, placement }, bearer) => {
    await unlessAborted(() => Unfinished.gatherFor(route, conversation), signal);
    const connection = await dial(route);
    let socket;
    try {
      socket = new WebSocket(url, protocols, {
        createConnection: () => connection as never,
        headers: headersFor(extra, bearer, conversation, placement),
        followRedirects: false,
        perMessageDeflate: false,
        maxPayload: MAX_MESSAGE_BYTES,
      });
    } catch (cause) {
      connection.destroy();
      throw usage(`cannot open that WebSocket: ${describe(cause)}`);
    }
    socket.once("upgrade", (head) => {
      door.noteReceipt(head.headers["strongroom-receipt"], route);
      const unfinished = Unfinished.of(door, conversation, route, head);
      socket.once("close", () => void unfinished?.finish());
    });
    const abort = () => socket.terminate();
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    try {
      return await opened(socket, conversation);
    } catch (error) {
      throw signal?.aborted ? signal.reason : error;
    } finally {
      signal?.removeEventListener("abort", abort);
    }
  };
  return door.attempt(url.pathname, send, signal);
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

function opened(socket: WebSocket, conversation: Conversation): Promise<AgentSocket | Declined<AgentSocket>> {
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
      const why = response.headers["strongroom-declined"];
      const refuse = (error: StrongroomError) => {
        const settle = () => {
          throw error;
        };
        return why ? resolve(new Declined(String(why), settle)) : reject(error);
      };
      void refusalIn(response)
        .then(refuse, fail)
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
