/** TLS to an address. The certificate is self-signed, so its key is all that is judged, and by the caller. */

import { connect, type TLSSocket } from "node:tls";

import { splitAddress } from "./connection.js";
import { usage } from "./error.js";
import { publicKeyText } from "./keys.js";

export const CONNECT_MS = 15_000;
const KEEPALIVE_MS = 15_000;

export interface Peer {
  socket: TLSSocket;
  /** The key that the handshake proved. `undefined` if it is not Ed25519. */
  key: string | undefined;
}

export function handshake(address: string, signal?: AbortSignal): Promise<Peer> {
  return new Promise((resolve, reject) => {
    const place = splitAddress(address);
    if (!place) throw usage(`${address} is not written as host:port`, "input");
    // No session is offered, so every handshake proves the key afresh.
    const socket = connect({ ...place, minVersion: "TLSv1.3", ALPNProtocols: ["http/1.1"], rejectUnauthorized: false });
    const timer = setTimeout(() => socket.destroy(new Error("it does not answer")), CONNECT_MS);
    const abort = () => socket.destroy();
    signal?.addEventListener("abort", abort);
    socket.on("error", reject);
    socket.once("close", () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      reject(new Error("it closed the connection"));
    });
    socket.once("secureConnect", () => {
      clearTimeout(timer);
      socket.setNoDelay(true).setKeepAlive(true, KEEPALIVE_MS);
      const certificate = socket.getPeerX509Certificate();
      resolve({ socket, key: certificate && publicKeyText(certificate.publicKey) });
    });
  });
}
