import { randomBytes } from "node:crypto";

import { usage } from "./error.js";

const NAME = /^[\w-]{1,64}$/;
const LABEL = /^[a-z][a-z_-]{0,31}$/;
const MAX_LABELS = 32;

/** A name that requests share, and every label that they have been told. Labels are never taken away. */
export class Conversation {
  readonly name: string;
  readonly #labels = new Set<string>();

  /** To go on in another process, store `name` and `labels` and give them here. */
  constructor(name = randomBytes(16).toString("base64url"), labels: readonly string[] = []) {
    if (typeof name !== "string" || !NAME.test(name)) {
      throw usage("a conversation's name has 1 to 64 letters, digits, `-` and `_`");
    }
    if (typeof labels === "string" || !labels.every((label) => LABEL.test(label))) {
      throw usage("`labels` is a list of names such as `private` and `untrusted`");
    }
    this.name = name;
    this.addLabels(labels);
  }

  toJSON(): { name: string; labels: string[] } {
    return { name: this.name, labels: this.labels };
  }

  get labels(): string[] {
    return [...this.#labels].sort();
  }

  /** Text that is no label's name is left out, as it could not be sent. */
  addLabels(labels: readonly string[]): void {
    for (const label of labels) if (LABEL.test(label) && this.#labels.size < MAX_LABELS) this.#labels.add(label);
  }

  /** @internal */
  learnFromHeader(header: string | string[] | null | undefined): void {
    this.addLabels(String(header ?? "").split(/[\s,]+/));
  }

  /** @internal */
  headers(): Record<string, string> {
    const labels = this.labels.join(",");
    return { "strongroom-conversation": this.name, ...(labels && { "strongroom-labels": labels }) };
  }
}
