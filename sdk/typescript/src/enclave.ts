import * as v from "valibot";

import { errorIn, MAX_SMALL_BYTES, readAnswer, readUpTo } from "./answers.js";
import type { ConnectionSource } from "./connection.js";
import { Conversation } from "./conversation.js";
import { credentialOf, type Identity } from "./credential.js";
import { Door } from "./door.js";
import { describe, usage } from "./error.js";
import { pinnedFetch, type Fetch } from "./fetch.js";
import { Files, type Options } from "./files.js";
import { ORIGIN, segment } from "./outgoing.js";
import { Receipt, type Contents } from "./receipt.js";
import { Answer, CallError, resultOf, type CallResult } from "./result.js";
import type { TrustedEnclave } from "./token.js";
import type { VerifiedReceipt } from "./verified.js";
import { openWebSocket, type AgentSocket, type WebSocketOptions } from "./websocket.js";

/** A tool's 64 MiB of output in base64, with its diagnostics and its receipt. */
const MAX_ANSWER_BYTES = 128 << 20;
const RECEIPT_PATH = /^\/receipts\/\d{1,20}(\?enclave=[0-9a-f]{1,64})?$/;

const Tool = v.looseObject({
  name: v.string(),
  description: v.optional(v.string()),
  inputSchema: v.record(v.string(), v.unknown()),
});
const CallerInfo = v.object({
  name: v.string(),
  tools: v.array(Tool),
  agents: v.array(v.string()),
  secrets: v.record(v.string(), v.boolean()),
});
export type Tool = v.InferOutput<typeof Tool>;
export type CallerInfo = v.InferOutput<typeof CallerInfo>;

export type EnclaveOptions = Identity & { conversation?: Conversation | undefined };

/** One caller's conversation with an enclave, which is checked before anything is sent. */
export class Enclave {
  readonly #door: Door;
  readonly conversation: Conversation;
  /** Reaches this enclave only, as this caller. It takes a path, or a URL from `agentUrl` or `mcpUrl`. */
  readonly fetch: Fetch;
  readonly mcpUrl: string = `${ORIGIN}/mcp`;

  constructor(connection: ConnectionSource, options: EnclaveOptions);
  /** @internal */
  constructor(door: Door, options: Partial<EnclaveOptions>);
  constructor(source: ConnectionSource | Door, options: Partial<EnclaveOptions> = {}) {
    this.#door = source instanceof Door ? source : new Door(source, credentialOf(options));
    this.conversation = options.conversation ?? new Conversation();
    if (!(this.conversation instanceof Conversation)) throw usage("`conversation` takes `new Conversation(name)`");
    this.fetch = pinnedFetch(this.#door, this.conversation);
  }

  /** Another object for the same caller, with no labels. It shares this one's connections. */
  newConversation(conversation?: Conversation): Enclave {
    return new Enclave(this.#door, { conversation });
  }

  /** Checks the enclave, unless its token is still good. Every request does this by itself. */
  async check(): Promise<TrustedEnclave> {
    return (await this.#door.route()).enclave;
  }

  agentUrl(agent: string, path = "/"): string {
    return `${ORIGIN}/agents/${segment(agent)}${path.startsWith("/") ? "" : "/"}${path}`;
  }

  /** For `new OpenAI(…)`, whose own retries would send a request twice. */
  openaiOptions(agent: string, path = "/v1"): { baseURL: string; apiKey: string; fetch: Fetch; maxRetries: 0 } {
    return { baseURL: this.agentUrl(agent, path), apiKey: "unused", fetch: this.fetch, maxRetries: 0 };
  }

  async websocket(agent: string, path = "/", options: WebSocketOptions = {}): Promise<AgentSocket> {
    return openWebSocket(this.#door, this.conversation, this.agentUrl(agent, path), options);
  }

  /** Who the enclave takes this caller for, and what they may use. */
  async caller(options: Options = {}): Promise<CallerInfo> {
    return readAnswer(CallerInfo, await this.#ask("GET", "/caller", options), MAX_ANSWER_BYTES);
  }

  async tools(options: Options = {}): Promise<Tool[]> {
    return (await this.caller(options)).tools;
  }

  /** Throws a {@link CallError}, which has the result, if the call took a place and failed. */
  async call(tool: string, input: object = {}, options: Options = {}): Promise<CallResult> {
    const body = jsonOf(input);
    const response = await this.#ask("POST", `/tools/${segment(tool)}`, options, body, "application/json");
    const answer = await readAnswer(Answer, response, MAX_ANSWER_BYTES);
    const result = resultOf(body, answer);
    if (result.receipt) this.verifyReceipt(result.receipt);
    if (answer.failure) throw new CallError(answer.failure, result);
    return result;
  }

  /** `volume` may be left out if the caller has only one. */
  files(volume?: string): Files {
    return new Files((tool, input, options) => this.call(tool, input, options), volume);
  }

  /** The receipt of a response or a WebSocket from an agent, or at a path. It waits until that has ended. */
  async receipt(of: { headers: Headers } | string, options: Options = {}): Promise<Receipt> {
    const path = typeof of === "string" ? of : of.headers.get("strongroom-receipt");
    if (path === null) throw usage("this response has no receipt, as no agent's work began", "no_receipt");
    if (!RECEIPT_PATH.test(path)) throw usage("a receipt's path is `/receipts/` and a number");
    const response = await this.#ask("GET", path, options);
    const receipt = new Receipt(await readAnswer(v.unknown(), response, MAX_ANSWER_BYTES));
    this.verifyReceipt(receipt);
    return receipt;
  }

  /** As `Receipt.verify`, and this conversation takes on the receipt's labels. */
  verifyReceipt(receipt: Receipt, contents: Contents = {}): VerifiedReceipt {
    const verified = receipt.verify(this.#door.expected, contents);
    this.conversation.addLabels(verified.statement.activity.labels);
    return verified;
  }

  /** Sets this caller's value of a `per_caller` secret. */
  async setSecret(name: string, value: string | Uint8Array, options: Options = {}): Promise<void> {
    if (typeof value !== "string" && !(value instanceof Uint8Array)) throw usage("a secret's value is text or bytes");
    await this.#ask("PUT", `/secrets/${segment(name)}`, options, Buffer.from(value), "application/octet-stream");
  }

  async deleteSecret(name: string, options: Options = {}): Promise<void> {
    await this.#ask("DELETE", `/secrets/${segment(name)}`, options);
  }

  /** Ends this caller's sandbox of an agent, so that the next request begins afresh. */
  async endSandbox(agent: string, options: Options = {}): Promise<void> {
    await this.#ask("DELETE", `/sandboxes/${segment(agent)}`, options);
  }

  /** Ends this caller's work, and deletes all that is held for them. */
  async deleteMyData(options: Options = {}): Promise<void> {
    await this.#ask("DELETE", "/caller", options);
  }

  /** For all conversations that share its connections. Requests under way finish. */
  close(): void {
    this.#door.close();
  }

  async #ask(method: string, path: string, { signal }: Options, body?: Buffer, type?: string): Promise<Response> {
    const response = await this.fetch(path, { method, body, signal, headers: type ? { "content-type": type } : {} });
    if (response.ok) return response;
    throw errorIn(response.status, await readUpTo(response.body, MAX_SMALL_BYTES));
  }
}

function jsonOf(input: object): Buffer {
  try {
    return Buffer.from(JSON.stringify(input));
  } catch (cause) {
    throw usage(`a tool's input must be JSON: ${describe(cause)}`, "input");
  }
}
