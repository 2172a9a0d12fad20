import { closeSync, openSync, readSync } from "node:fs";

import { fromJson } from "./encoding.js";
import { describe, usage } from "./error.js";

const PIECE_BYTES = 64 << 10;

/** `undefined` if it is not JSON. The file's size is not asked, as a pipe has none. */
export function readJsonFile(what: string, path: string | URL, limitMib: number): unknown {
  const pieces = [];
  let [file, length] = [-1, 0];
  try {
    file = openSync(path, "r");
    for (let read = 1; read > 0 && length <= limitMib << 20; length += read) {
      const piece = Buffer.allocUnsafe(PIECE_BYTES);
      read = readSync(file, piece);
      pieces.push(piece.subarray(0, read));
    }
  } catch (cause) {
    // Not the whole message: it quotes the path, which may be a key that was given by mistake.
    const reason = (cause as NodeJS.ErrnoException).code ?? describe(cause);
    throw usage(`cannot read ${what} (${reason}); correct its path`, "input");
  } finally {
    if (file >= 0) closeSync(file);
  }
  if (length > limitMib << 20) throw usage(`${what} is larger than ${limitMib} MiB; correct its path`, "input");
  return fromJson(Buffer.concat(pieces));
}
