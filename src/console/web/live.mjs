// Keeps the page in step with the broker.

import { Problem, ask } from "./api.mjs";
import { h, redraw } from "./dom.mjs";
import { failure } from "./parts.mjs";

/** @import { Content } from "./dom.mjs" */
/** @import { State, Status, View, Visit, Waiting } from "./types.mjs" */

const PAUSE_MS = 100;
const RETRY_MS = 1000;
/** The broker logs each refusal of a key. */
const REFUSED_RETRY_MS = 30_000;
/** Leases and calls wake no watcher, so a page that shows them asks this often. */
const POLL_MS = 3000;

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Tells of each change, and of each failure. It ends only if the token is refused.
 * @param {(state: State) => void} changed
 * @param {(problem: Problem) => void} failed
 */
export async function watch(changed, failed) {
  /** @type {Map<string, Waiting>} */
  let known = new Map();
  let seen;
  for (;;) {
    try {
      /** @type {State} */
      const answer = await ask("state", { seen, known: [...known.keys()] });
      const waiting = answer.waiting.map((request) => ({ ...known.get(request.id), ...request }));
      known = new Map(waiting.map((request) => [request.id, request]));
      seen = answer.mark;
      changed({ ...answer, waiting, isLive: true });
      await sleep(PAUSE_MS);
    } catch (error) {
      const problem = Problem.of(error);
      failed(problem);
      if (problem.status === 401) return;
      seen = undefined;
      await sleep(problem.status === 403 ? REFUSED_RETRY_MS : RETRY_MS);
    }
  }
}

/**
 * A page that is drawn from a deployment's status, again and again. When the broker is away, what it last said stays.
 * @param {Visit} visit
 * @param {Content} head
 * @param {(status: Status, mark: string) => Content | Promise<Content>} draw `mark` changes with what is granted.
 * @returns {View}
 */
export function following({ deployment, signal }, head, draw) {
  const [trouble, body] = [h("div"), h("div", { class: "stack" })];
  let { mark } = deployment;
  let [isLive, turn, timer] = [true, 0, 0];

  async function load() {
    window.clearTimeout(timer);
    const own = ++turn;
    try {
      if (isLive && (own === 1 || !document.hidden)) {
        const content = await draw(await ask("status", { deployment: deployment.name }, signal), mark);
        if (own !== turn) return;
        redraw(body, content);
        redraw(trouble);
      }
    } catch (error) {
      if (own === turn && isLive) redraw(trouble, failure(error));
    }
    if (own === turn && !signal.aborted) timer = window.setTimeout(load, POLL_MS);
  }

  /** @param {State} state */
  function update(state) {
    const now = state.deployments.find(({ name }) => name === deployment.name)?.mark ?? mark;
    const isNews = turn === 0 || now !== mark || state.isLive !== isLive;
    [mark, isLive] = [now, state.isLive];
    if (isNews) void load();
  }

  signal.addEventListener("abort", () => window.clearTimeout(timer));
  return { element: h("div", { class: "stack" }, head, trouble, body), update };
}
