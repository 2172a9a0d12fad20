/** The calls that move a file, a piece at a time. */

import { setTimeout as sleep } from "node:timers/promises";
import * as v from "valibot";

import { malformedAnswer } from "./answers.js";
import { Bytes, Count, shaped } from "./encoding.js";
import { StrongroomError, unavailable } from "./error.js";
import type { CallResult } from "./result.js";

const PIECE_BYTES = 2 << 20;
const MAX_LISTED = 10_000;
const MAX_GOT_BYTES = 1 << 30;
/** A caller's `rate` is per second. */
const RATE_PAUSE_MS = 250;
const MAX_PAUSES = 20;

const Entry = v.object({
  path: v.string(),
  type: v.picklist(["file", "folder", "link", "other"]),
  size: Count,
  modified: v.number(),
});
export type FileEntry = v.InferOutput<typeof Entry>;

const Page = v.object({ structuredContent: v.object({ files: v.array(Entry), next: v.nullish(v.string()) }) });
const Block = v.union([
  v.pipe(v.object({ data: Bytes }), v.transform((image) => image.data)),
  v.pipe(v.object({ resource: v.object({ blob: Bytes }) }), v.transform((block) => block.resource.blob)),
  v.pipe(v.object({ resource: v.object({ text: v.string() }) }), v.transform((b) => Buffer.from(b.resource.text))),
]);
const Piece = v.object({
  content: v.tuple([Block]),
  _meta: v.object({ "strongroom/file": v.looseObject({ size: Count, most: v.nullish(Count) }) }),
});

export interface Options {
  signal?: AbortSignal | undefined;
}
type Content = string | Uint8Array | AsyncIterable<Uint8Array>;
type Call = (tool: string, input: object, options: Options) => Promise<CallResult>;

/** A caller's files in one volume. `path` starts at the top of the volume, or at where a tool sees it. */
export class Files {
  readonly #callTool: Call;
  readonly #volume: string | undefined;

  /** @internal */
  constructor(call: Call, volume: string | undefined) {
    [this.#callTool, this.#volume] = [call, volume];
  }

  /** All or nothing. It replaces what had that name, and gives the file's size. */
  async put(path: string, content: Content, options: Options = {}): Promise<number> {
    let offset = 0;
    const send = async (piece: Buffer, more: boolean) => {
      await this.#call("put_file", { path, offset, more, base64: piece.toString("base64") }, options);
      offset += piece.length;
    };
    let held = Buffer.alloc(0);
    for await (const bytes of typeof content === "string" || content instanceof Uint8Array ? [content] : content) {
      held = Buffer.concat([held, typeof bytes === "string" ? Buffer.from(bytes) : bytes]);
      while (held.length > PIECE_BYTES) {
        await send(held.subarray(0, PIECE_BYTES), true);
        held = held.subarray(PIECE_BYTES);
      }
    }
    await send(held, false);
    return offset;
  }

  /** The whole file, of up to 1 GiB. */
  async get(path: string, options: Options = {}): Promise<Buffer> {
    const pieces = [];
    let length = 0;
    for await (const piece of this.stream(path, options)) {
      if ((length += piece.length) > MAX_GOT_BYTES) {
        throw new StrongroomError("usage", "output", `${path} has more than 1 GiB; use \`stream\``);
      }
      pieces.push(piece);
    }
    return Buffer.concat(pieces);
  }

  /** A file of any size, in pieces. It fails if the file changes meanwhile. */
  async *stream(path: string, options: Options = {}): AsyncGenerator<Buffer, void, undefined> {
    let first;
    for (let offset = 0, size = 1; offset < size; ) {
      const result = await this.#call("get_file", { path, offset, length: PIECE_BYTES }, options);
      const { content, _meta } = shaped(Piece, result.json(), malformedAnswer);
      const [[piece], facts] = [content, _meta["strongroom/file"]];
      size = facts.size;
      if ((first ??= JSON.stringify(facts)) !== JSON.stringify(facts) || (piece.length === 0 && offset < size)) {
        throw unavailable("volume", `${path} changed while it was read; get it again`);
      }
      if (size > (facts.most ?? size)) {
        const message = `${path} is mostly holes: it is ${size} bytes long, in a volume of ${facts.most}`;
        throw new StrongroomError("tool", "volume_size", `${message}; have a tool pack it`);
      }
      yield piece;
      offset += piece.length;
    }
  }

  /** All that is in a folder, at every depth unless `recursive` is false. */
  async list(path = "", options: Options & { recursive?: boolean } = {}): Promise<FileEntry[]> {
    const files = [];
    let after;
    do {
      const input = { path, recursive: options.recursive, limit: MAX_LISTED, after };
      const result = await this.#call("list_files", input, options);
      const page: v.InferOutput<typeof Page> = shaped(Page, result.json(), malformedAnswer);
      files.push(...page.structuredContent.files);
      after = page.structuredContent.next ?? undefined;
    } while (after !== undefined);
    return files;
  }

  async delete(path: string, options: Options & { recursive?: boolean } = {}): Promise<void> {
    await this.#call("delete_file", { path, recursive: options.recursive ?? false }, options);
  }

  async #call(tool: string, input: object, options: Options): Promise<CallResult> {
    for (let pauses = 0; ; pauses++) {
      try {
        return await this.#callTool(`strongroom__${tool}`, { volume: this.#volume, ...input }, options);
      } catch (error) {
        // Such a call was turned away before it ran.
        if (!(error instanceof StrongroomError && error.check === "rate") || pauses === MAX_PAUSES) throw error;
        await sleep(RATE_PAUSE_MS, undefined, { signal: options.signal });
      }
    }
  }
}
