/** Node's answer, as the `Response` that `fetch` gives. */

import type { IncomingMessage } from "node:http";

import { malformedAnswer } from "./answers.js";
import { unavailable } from "./error.js";

const STATUSES_WITHOUT_BODY = [204, 205, 304];

export interface Reading {
  signal: AbortSignal | undefined;
  keep(piece: Buffer): void;
  /** The reader is told that the body has ended, or was cut off, only after this. */
  atEnd(): Promise<void>;
}

export function responseOf(incoming: IncomingMessage, method: string, reading: Reading): Response {
  const status = incoming.statusCode ?? 0;
  if (status < 200 || status > 599) {
    incoming.destroy();
    throw malformedAnswer(`it has status ${status}`);
  }
  const headers = new Headers();
  for (const [name, values = []] of Object.entries(incoming.headersDistinct)) {
    for (const value of values) headers.append(name, value);
  }
  const hasBody = method !== "HEAD" && !STATUSES_WITHOUT_BODY.includes(status);
  if (!hasBody) incoming.resume();
  return new Response(hasBody ? streamOf(incoming, reading) : null, { status, headers });
}

function streamOf(incoming: IncomingMessage, reading: Reading): ReadableStream<Uint8Array> {
  const pieces = incoming[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  let isCancelled = false;
  return new ReadableStream({
    async pull(stream) {
      const { value } = await pieces.next().catch(async (cause: unknown) => {
        if (isCancelled) return { value: undefined };
        await reading.atEnd();
        const message = "the response was cut off; if it is an agent's, its receipt says why";
        throw reading.signal?.aborted ? reading.signal.reason : unavailable("connection", message, cause);
      });
      if (!value && !isCancelled) await reading.atEnd();
      if (isCancelled) return;
      if (!value) return stream.close();
      reading.keep(value);
      // A copy, as Node's buffers share their memory with other data.
      stream.enqueue(new Uint8Array(value));
    },
    async cancel() {
      isCancelled = true;
      incoming.destroy();
      await reading.atEnd();
    },
  });
}
