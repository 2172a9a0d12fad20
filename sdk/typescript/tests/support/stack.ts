/** Real programs: a project's emulated stack, and whatever runs beside it. */

import assert from "node:assert/strict";
import { execFile, spawn, type SpawnOptions } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { readConnection, type Connection } from "strongroom";

import { binary, tools } from "./basics.js";

/** Kept between runs, as it holds the example's Node and packages. */
const CACHE = tools("typescript-cache");

export const run = promisify(execFile);

export interface Daemon {
  /** The first that it printed. */
  line: string;
  stop(): Promise<void>;
}

export async function daemon(program: string, args: string[], options: SpawnOptions = {}): Promise<Daemon> {
  const child = spawn(program, args, { ...options, stdio: ["ignore", "pipe", "pipe"] });
  let errors = "";
  child.stderr.on("data", (bytes: Buffer) => (errors += bytes.toString()));
  const ended = once(child, "close");
  const failed = ended.then(() => assert.fail(`${program} ended: ${errors}`));
  const [line] = (await Promise.race([once(createInterface(child.stdout), "line"), failed])) as [string];
  const stop = async () => {
    child.kill();
    await ended;
  };
  return { line, stop };
}

export class Project {
  readonly folder: string;
  readonly #options;
  #up: Daemon | undefined;
  #connectionFile = "";

  constructor(folder: string, variables: Record<string, string> = {}) {
    this.folder = folder;
    const own = { STRONGROOM_CACHE: CACHE, XDG_STATE_HOME: `${folder}/.state` };
    this.#options = { cwd: folder, env: { ...process.env, ...own, ...variables } };
  }

  async command(...args: string[]): Promise<string> {
    return (await run(binary(), args, this.#options)).stdout;
  }

  async up(): Promise<void> {
    this.#up = await daemon(binary(), ["up", "--json"], this.#options);
    const ready = JSON.parse(this.#up.line) as { connection_file?: string };
    this.#connectionFile = resolve(this.folder, ready.connection_file ?? assert.fail(this.#up.line));
  }

  get connectionFile(): string {
    return this.#connectionFile;
  }

  get connection(): Connection {
    return readConnection(this.#connectionFile);
  }

  async down(): Promise<void> {
    await this.#up?.stop();
  }

  /** The command's own verdict, which goes back to the evidence. */
  async verifyReceipt(file: string, ...more: string[]): Promise<string> {
    const trust = ["--broker-key", this.connection.broker_keys[0], "--emulated-root", `${CACHE}/emulator/root.pem`];
    return this.command("verify", "receipt", file, ...trust, ...more);
  }
}
