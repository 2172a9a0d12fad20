/** Asks whoever answers at an address for its token, and checks it. Nothing of the caller's is sent. */

import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import * as v from "valibot";

import { errorIn, MAX_SMALL_BYTES, readUpTo } from "./answers.js";
import type { Connection } from "./connection.js";
import { fromJson } from "./encoding.js";
import { describe, refused, StrongroomError, unavailable } from "./error.js";
import { CONNECT_MS, handshake } from "./tls.js";
import { TrustedEnclave } from "./token.js";

const VERSION = 1;
export const WELL_KNOWN = "/.well-known/strongroom";

export async function findEnclave(address: string, expected: Connection, signal: AbortSignal): Promise<TrustedEnclave> {
  try {
    return await greet(address, expected, signal);
  } catch (cause) {
    throw cause instanceof StrongroomError ? cause : unreachable(address, cause);
  }
}

export function unreachable(address: string, cause: unknown): StrongroomError {
  const message = `no enclave answers at ${address}: ${describe(cause)}; check that it is launched and ready`;
  return unavailable("connection", message, cause);
}

async function greet(address: string, expected: Connection, signal: AbortSignal): Promise<TrustedEnclave> {
  const { socket, key } = await handshake(address, signal);
  const timer = setTimeout(() => socket.destroy(new Error("it does not answer")), CONNECT_MS);
  try {
    const request = get({ createConnection: () => socket, path: WELL_KNOWN, headers: { host: address }, signal });
    request.on("error", () => socket.destroy());
    const [response] = (await once(request, "response")) as [IncomingMessage];
    const body = await readUpTo(response, MAX_SMALL_BYTES);
    if (response.statusCode !== 200) throw unproven(address, response, body);
    return TrustedEnclave.check(tokenIn(body), expected, key);
  } finally {
    clearTimeout(timer);
    socket.destroy();
  }
}

function tokenIn(body: Buffer | undefined): string {
  const greeting = fromJson(body);
  if (v.is(v.object({ version: v.number() }), greeting) && greeting.version !== VERSION) {
    const older = greeting.version > VERSION ? "this package" : "the enclave";
    const versions = `the front door has version ${greeting.version}, and this package speaks version ${VERSION}`;
    throw unavailable("version", `${versions}; upgrade ${older}`);
  }
  if (v.is(v.object({ version: v.number(), token: v.string() }), greeting)) return greeting.token;
  throw refused("token_format", "the answer is not a Strongroom enclave's token, in at most 1 MiB; check the address");
}

/** It comes before any token, so anyone could have written it. It must not pass for a tool's or a user's fault. */
function unproven(address: string, response: IncomingMessage, body: Buffer | undefined): StrongroomError {
  if (!response.headers["strongroom-check"]) return unreachable(address, `it answers ${response.statusCode}`);
  const { check, message } = errorIn(response.statusCode, body);
  return unavailable(check, `${address} shows no token, and says: ${message}`);
}
