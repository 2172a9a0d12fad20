import * as v from "valibot";

import { Failure } from "./answers.js";
import { Bytes, Count, fromJson } from "./encoding.js";
import { StrongroomError } from "./error.js";
import { Receipt } from "./receipt.js";
import { Denial } from "./statement.js";

/** @internal */
export const Answer = v.object({
  output: Bytes,
  format: v.picklist(["bytes", "mcp"]),
  diagnostics: Bytes,
  denials: v.array(Denial),
  masked: v.record(v.string(), Count),
  failure: v.nullish(Failure),
  receipt: v.optional(v.unknown()),
});

const Blocks = v.object({ content: v.array(v.object({ type: v.string(), text: v.optional(v.string()) })) });

/** What a tool's call gave. */
export interface CallResult {
  /** The bytes that were sent, and those that came back. The receipt signs both. */
  readonly input: Uint8Array;
  readonly output: Uint8Array;
  /** With `mcp`, the output is an MCP tool result as JSON. */
  readonly format: "bytes" | "mcp";
  /** What the tool wrote to standard error. */
  readonly diagnostics: string;
  readonly denials: readonly Denial[];
  /** How often each secret was masked. */
  readonly masked: Readonly<Record<string, number>>;
  readonly receipt: Receipt | undefined;
  /** The output as text. Of an MCP result, its blocks of text. */
  text(): string;
  /** The whole output, parsed. */
  json(): unknown;
}

/** A call that took a place in the enclave, and failed. */
export class CallError extends StrongroomError {
  override readonly name = "CallError";
  /** Has the receipt, and what the tool wrote before it failed. */
  declare readonly result: CallResult;

  constructor({ kind, check, message }: Pick<StrongroomError, "kind" | "check" | "message">, result: CallResult) {
    super(kind, check, message);
    // Not enumerable, so that logging the error does not log the user's data.
    Object.defineProperty(this, "result", { value: result });
  }
}

/** @internal */
export function resultOf(input: Uint8Array, answer: v.InferOutput<typeof Answer>): CallResult {
  const { output, format, denials, masked } = answer;
  const json = () => {
    const parsed = fromJson(output);
    if (parsed !== undefined) return parsed;
    throw new StrongroomError("tool", "output", "the tool's output is not JSON; read it with `text()`");
  };
  const text = () => {
    const result = format === "mcp" ? fromJson(output) : undefined;
    if (!v.is(Blocks, result)) return output.toString();
    return result.content.flatMap((block) => (block.type === "text" ? (block.text ?? []) : [])).join("\n");
  };
  const receipt = answer.receipt ? new Receipt(answer.receipt) : undefined;
  return { input, output, format, diagnostics: answer.diagnostics.toString(), denials, masked, receipt, text, json };
}
