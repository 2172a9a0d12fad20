import { Agent } from "node:http";
import type { Duplex } from "node:stream";

import { refused } from "./error.js";
import { unreachable } from "./greeting.js";
import { handshake } from "./tls.js";
import type { TrustedEnclave } from "./token.js";

/** Half of what the enclave allows, so that a request does not meet a connection that is being closed. */
const IDLE_MS = 60_000;
const MAX_IDLE_CONNECTIONS = 16;

/** Connections to one enclave. None is handed out until its handshake has proved that enclave's key. */
export class Pool extends Agent {
  readonly address: string;
  readonly key: string;

  constructor(address: string, enclave: TrustedEnclave) {
    super({ keepAlive: true, timeout: IDLE_MS, maxFreeSockets: MAX_IDLE_CONNECTIONS });
    this.address = address;
    this.key = enclave.key;
  }

  async dial(): Promise<Duplex> {
    const { socket, key } = await handshake(this.address).catch((cause: unknown) => {
      throw unreachable(this.address, cause);
    });
    if (key === this.key) return socket;
    socket.destroy();
    const message = `another key than the enclave's answers at ${this.address}`;
    throw refused("token_key", `${message}; give each enclave an address of its own`);
  }

  override createConnection(_options: unknown, done?: (error: Error | null, socket: Duplex) => void): undefined {
    const fail = done as (error: unknown) => void;
    this.dial().then((socket) => done?.(null, socket), fail);
  }

  /** Lets the requests under way finish, and keeps no connection after them. */
  retire(): void {
    this.maxFreeSockets = 0;
    for (const socket of Object.values(this.freeSockets).flat()) socket?.destroy();
  }
}
