/** A server that ends TLS under a key of its own, shows any token, and remembers all that it is sent. */

import assert from "node:assert/strict";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer } from "node:https";
import type { Socket } from "node:net";
import type { TestContext } from "node:test";

import { listen } from "./basics.js";
import { Key, tokenFor } from "./signer.js";

const GREETING = /GET \/\.well-known\/strongroom HTTP\/1\.1\r\nhost: [\d.:]+\r\nConnection: close\r\n\r\n/g;

export class StandIn {
  key: Key;
  address = "";
  greetings = 0;
  /** It leaves the question before each request unanswered. */
  isFrozen = false;
  /** Each but the greetings. */
  readonly requests: IncomingMessage[] = [];
  token = () => tokenFor(this.key);
  greet = (response: ServerResponse): unknown => response.end(JSON.stringify({ version: 1, token: this.token() }));
  answer = (_request: IncomingMessage, response: ServerResponse): unknown => response.end("answered");
  #received = "";
  readonly #unanswered: ServerResponse[] = [];
  readonly #sockets = new Set<Socket>();
  readonly #server;

  private constructor(key: Key) {
    this.key = key;
    this.#server = createServer(key.certified(), (request, response) => {
      if (request.url !== "/.well-known/strongroom") {
        this.requests.push(request);
        return void this.answer(request, response);
      }
      if (request.method === "HEAD") {
        response.setHeader("content-length", 0);
        return void (this.isFrozen ? this.#unanswered.push(response) : response.end());
      }
      this.greetings++;
      this.greet(response);
    });
    this.#server.on("secureConnection", (socket: Socket) => {
      this.#sockets.add(socket.on("data", (bytes) => (this.#received += bytes.toString("latin1"))));
    });
  }

  static async start(context: TestContext, key = new Key()): Promise<StandIn> {
    const standIn = new StandIn(key);
    standIn.address = await listen(standIn.#server);
    context.after(() => standIn.stop());
    return standIn;
  }

  /** New connections meet another key. */
  rekey(): void {
    this.#server.setSecureContext((this.key = new Key()).certified());
  }

  thaw(): void {
    this.isFrozen = false;
    for (const response of this.#unanswered.splice(0)) response.end();
  }

  stop(): void {
    this.#server.close();
    this.#sockets.forEach((socket) => socket.destroy());
  }

  /** Of the bytes inside TLS, not one was anything else. */
  assertOnlyGreeted(): void {
    assert.ok(this.greetings > 0);
    assert.equal(this.#received.replace(GREETING, ""), "");
  }
}
