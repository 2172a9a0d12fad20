/** The enclaves of a connection file: whose turn it is, and where the caller's sessions are. */

import { createHash } from "node:crypto";
import { statSync } from "node:fs";
import { resolve } from "node:path";

import { readConnection, type Connection, type ConnectionSource } from "./connection.js";
import { Member } from "./member.js";

export class Fleet {
  expected: Connection;
  members: Member[] = [];
  /** Where the caller's sessions are, once a request has needed one. */
  home: Member | undefined;
  /** What ranks the caller's homes. */
  identity: string | undefined;
  /** The paths of the tools that an enclave has said belong at home. */
  readonly stateful = new Set<string>();
  readonly #path: string | URL | undefined;
  #stamp: string | undefined;
  #turns = 0;

  constructor(source: ConnectionSource) {
    this.#path = typeof source === "string" ? resolve(source) : source instanceof URL ? source : undefined;
    this.#stamp = this.#stampOfFile();
    this.expected = readConnection(source);
    this.#listMembers();
  }

  /** Follows the file, and tries the shunned members again. */
  refresh(): void {
    this.#followFile();
    if (this.members.length > 1) for (const member of this.members) member.revisit(this.expected);
  }

  /** The longest unused first. Requests that come together take different turns. */
  inTurn(members: Member[]): Member[] {
    members.sort((one, other) => Number(one.isShunned) - Number(other.isShunned) || one.lastTurn - other.lastTurn);
    if (members[0]) this.noteTurn(members[0]);
    return members;
  }

  /** The home first, and then by a hash that every client of this caller agrees on. */
  asHomes(members: Member[], identity: string): Member[] {
    const rank = ({ address }: Member) => createHash("sha256").update(`${identity}\n${address}`).digest();
    const isAway = (member: Member) => Number(member !== this.home);
    return members.sort((one, other) => isAway(one) - isAway(other) || rank(one).compare(rank(other)));
  }

  noteTurn(member: Member): void {
    member.lastTurn = ++this.#turns;
  }

  #listMembers(): void {
    const known = new Map(this.members.map((member) => [member.address, member]));
    this.members = [...new Set(this.expected.addresses)].map((address) => known.get(address) ?? new Member(address));
    for (const member of known.values()) if (!this.members.includes(member)) member.retire();
  }

  #stampOfFile(): string | undefined {
    try {
      const found = this.#path === undefined ? undefined : statSync(this.#path, { bigint: true });
      // A pipe can be read only once.
      return found?.isFile() ? `${found.ino} ${found.size} ${found.mtimeNs}` : undefined;
    } catch {
      return undefined;
    }
  }

  /** `push` and `up` rewrite the file. It never leads into another mode or deployment. */
  #followFile(): void {
    const stamp = this.#stampOfFile();
    if (this.#path === undefined || stamp === undefined || stamp === this.#stamp) return;
    let newer: Connection;
    try {
      newer = readConnection(this.#path);
    } catch {
      // Someone may be copying a new one into its place.
      return;
    }
    this.#stamp = stamp;
    if (newer.mode !== this.expected.mode || newer.name !== this.expected.name) return;
    const hasDroppedKey = this.expected.broker_keys.some((key) => !newer.broker_keys.includes(key));
    if (hasDroppedKey) for (const member of this.members) member.doubt();
    this.expected = newer;
    this.#listMembers();
  }
}
