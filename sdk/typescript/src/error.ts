/** The same four kinds as the command line's exit codes, in their order. */
export const KINDS = ["tool", "usage", "refused", "unavailable"] as const;
export type Kind = (typeof KINDS)[number];

const MAX_MESSAGE_CHARACTERS = 4000;

/** Why something did not happen. */
export class StrongroomError extends Error {
  override readonly name: string = "StrongroomError";
  readonly kind: Kind;
  /** The stable name of the rule that failed. */
  readonly check: string;

  constructor(kind: Kind, check: string, message: string, options?: ErrorOptions) {
    super(printable(message), options);
    this.kind = kind;
    this.check = check;
  }
}

export const usage = (message: string, check = "usage") => new StrongroomError("usage", check, message);
export const refused = (check: string, message: string) => new StrongroomError("refused", check, message);
export const unavailable = (check: string, message: string, cause?: unknown) =>
  new StrongroomError("unavailable", check, message, cause === undefined ? undefined : { cause });

export function describe(cause: unknown): string {
  // An attempt on several addresses of one name has a code and no message.
  return cause instanceof Error ? cause.message || String((cause as NodeJS.ErrnoException).code) : String(cause);
}

/** A message may quote a tool or a stranger, and ends up in terminals and logs. */
function printable(text: string): string {
  const escape = (character: string) => `\\u{${character.codePointAt(0)?.toString(16) ?? ""}}`;
  return text.slice(0, MAX_MESSAGE_CHARACTERS).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escape);
}
