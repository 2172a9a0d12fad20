/** What a request may say, and where it may go. */

import type { Conversation } from "./conversation.js";
import { usage } from "./error.js";

/** No such name can exist, so a library that was not given our `fetch` reaches nobody. */
export const HOST = "strongroom.invalid";
export const ORIGIN = `https://${HOST}`;

/** These are not the user's to set. With `expect`, Node would write the head before the last look at the token. */
const DROPPED = [
  ...["connection", "keep-alive", "upgrade", "te", "trailer", "transfer-encoding", "content-length", "expect"],
  ...["proxy-authorization", "strongroom-labels", "strongroom-placement"],
];

/** Takes a path, or a URL under {@link ORIGIN}. */
export function enclaveUrl(given: string | URL): URL {
  const url = URL.canParse(String(given), ORIGIN) ? new URL(given, ORIGIN) : undefined;
  if (url?.host === HOST && ["https:", "wss:"].includes(url.protocol) && !url.username && !url.password) return url;
  throw usage(`this fetch reaches only the enclave; give it a path, or a URL that starts with ${ORIGIN}/`);
}

/** A name as one segment of a path. */
export function segment(name: string): string {
  // A URL parser takes these for a step, also when they are percent-encoded.
  if (typeof name === "string" && !["", ".", ".."].includes(name) && !/\p{Surrogate}/u.test(name)) {
    return encodeURIComponent(name);
  }
  throw usage("a name must be text, and neither empty nor `.` nor `..`");
}

export function headersFor(
  given: Headers,
  bearer: string,
  conversation: Conversation,
  placement: string | undefined,
): Record<string, string> {
  conversation.learnFromHeader(given.get("strongroom-labels"));
  return {
    ...Object.fromEntries([...given].filter(([name]) => !DROPPED.includes(name))),
    ...conversation.headers(),
    ...(placement && { "strongroom-placement": placement }),
    host: HOST,
    authorization: `Bearer ${bearer}`,
    // A receipt signs the bytes that the agent wrote, so they are handed on as they are.
    "accept-encoding": "identity",
  };
}
