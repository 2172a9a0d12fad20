/** Finds the enclave for one request. It moves on only from an enclave that was sent nothing, or that declined. */

import { KINDS, StrongroomError, usage } from "./error.js";
import type { Fleet } from "./fleet.js";
import { unreachable } from "./greeting.js";
import type { Member, Route } from "./member.js";
import type { TrustedEnclave } from "./token.js";

/** After this long the next address is tried too, and the first to answer gets the request. */
const PATIENCE_MS = 300;
/** A caller that moves loses its sessions, so its home gets longer. */
const PATIENCE_WITH_HOME_MS = 5000;
/** An address may lead to a new enclave the next time, after a restart or behind a load balancer. */
const MAX_ROUNDS = 3;

/** `undefined` where any enclave will do, or where there is no better place to go. */
export type Placement = "spread" | "home" | undefined;

export interface Found {
  route: Route;
  placement: Placement;
}

type Identify = (enclave: TrustedEnclave) => Promise<string>;
type Outcome = { member: Member; route: Route } | { member: Member; error: unknown };

export class Search {
  readonly #fleet: Fleet;
  readonly #path: string;
  readonly #identify: Identify;
  #placement: Placement;
  /** In this round. */
  readonly #tried = new Set<Member>();
  /** Those that would take the request if nobody else does, each with why it would rather not. */
  readonly #reluctant = new Map<Member, string>();
  /** An enclave lacked the tool, which is no reason for the caller's other sessions to move. */
  #isVisiting = false;
  /** The newest first. */
  readonly #failures: StrongroomError[] = [];
  #round = 1;
  #isWorthAnotherRound = false;

  constructor(fleet: Fleet, path: string, identify: Identify) {
    [this.#fleet, this.#path, this.#identify] = [fleet, path, identify];
    const group = path.split("/")[1] ?? "";
    if (group === "tools" && !fleet.stateful.has(path)) this.#placement = "spread";
    else if (!["caller", "secrets"].includes(group)) this.#placement = "home";
  }

  /** If no address is left, a refusal is thrown before an outage. */
  async next(): Promise<Found> {
    this.#fleet.refresh();
    for (;;) {
      const canDoWithout = [...this.#reluctant.values()].includes("retiring");
      const route = await this.#firstToAnswer(await this.#untried(), canDoWithout);
      if (route && this.#reluctant.size === 0) this.#settleAt(route.member);
      if (route) return { route, placement: this.#fleet.members.length > 1 ? this.#placement : undefined };

      const lacksIt = (member: Member) => Number(this.#reluctant.get(member) === "missing");
      const lastResort = await this.#firstToAnswer([...this.#reluctant.keys()].sort((a, b) => lacksIt(a) - lacksIt(b)));
      if (lastResort) return { route: lastResort, placement: undefined };
      if (canDoWithout) continue;

      if (!this.#isWorthAnotherRound || this.#round === MAX_ROUNDS) break;
      this.#isWorthAnotherRound = false;
      this.#tried.clear();
      this.#round++;
    }
    this.#failures.sort((one, other) => KINDS.indexOf(one.kind) - KINDS.indexOf(other.kind));
    throw this.#failures[0] ?? usage("the connection file has no address; give `push` the launcher's", "input");
  }

  taken({ member }: Route): void {
    if (this.#reluctant.size > 0 && !this.#isVisiting) this.#settleAt(member);
  }

  declined(route: Route, why: string): void {
    const { member } = route;
    if (why === "stateful" && this.#placement === "spread") {
      this.#fleet.stateful.add(this.#path);
      [this.#placement, this.#isVisiting] = ["home", false];
      this.#tried.clear();
      this.#reluctant.clear();
    } else if (["retiring", "missing"].includes(why) && !this.#reluctant.has(member)) {
      this.#isVisiting ||= why === "missing";
      this.#tried.add(member);
      this.#reluctant.set(member, why);
    } else {
      this.#isWorthAnotherRound ||= why === "stopping";
      member.doubt(route);
      member.shun();
      this.#giveUpOn(member);
    }
  }

  /** No byte of the request has left. */
  unsent(route: Route, cause: unknown): void {
    this.#isWorthAnotherRound = true;
    route.member.doubt(route);
    this.#fail(route.member, cause instanceof StrongroomError ? cause : unreachable(route.member.address, cause));
  }

  #fail(member: Member, error: unknown): void {
    if (!(error instanceof StrongroomError)) throw error;
    this.#failures.unshift(error);
    this.#giveUpOn(member);
  }

  #giveUpOn(member: Member): void {
    this.#reluctant.delete(member);
    this.#tried.add(member);
  }

  #settleAt(member: Member): void {
    if (this.#placement === "home") this.#fleet.home = member;
  }

  /** The best first. */
  async #untried(): Promise<Member[]> {
    const fleet = this.#fleet;
    const members = fleet.members.filter((member) => !this.#tried.has(member));
    if (members.length < 2) return members;
    if (this.#placement !== "home") return fleet.inTurn(members);
    // A person's token is not asked for until some enclave has been checked.
    const anywhere = () => new Search(fleet, "/caller", this.#identify).next();
    fleet.identity ??= await this.#identify((await anywhere()).route.enclave);
    return fleet.asHomes(members, fleet.identity);
  }

  /** With `canDoWithout`, it does not wait for those that are slow. */
  async #firstToAnswer(members: Member[], canDoWithout = false): Promise<Route | undefined> {
    const { expected, members: all } = this.#fleet;
    const patience = this.#placement === "home" ? PATIENCE_WITH_HOME_MS : PATIENCE_MS;
    const waiting = new Map<Member, Promise<Outcome>>();
    while (members.length > 0 || (waiting.size > 0 && !canDoWithout)) {
      const member = members.shift();
      if (member) {
        const reaching = all.length > 1 ? member.reach(expected) : member.route(expected);
        waiting.set(member, reaching.then((route) => ({ member, route }), (error: unknown) => ({ member, error })));
      }
      const outcome = await firstOf([...waiting.values()], member && patience);
      if (!outcome) member?.shun();
      else if ("route" in outcome) {
        this.#fleet.noteTurn(outcome.member);
        return outcome.route;
      } else {
        waiting.delete(outcome.member);
        this.#fail(outcome.member, outcome.error);
      }
    }
    return undefined;
  }
}

/** `undefined` if none has settled in time. */
async function firstOf<T>(promises: Promise<T>[], timeMs: number | undefined): Promise<T | undefined> {
  let timer;
  const late = new Promise<undefined>((resolve) => (timer = timeMs && setTimeout(() => resolve(undefined), timeMs)));
  try {
    return await Promise.race([...promises, late]);
  } finally {
    clearTimeout(timer);
  }
}
