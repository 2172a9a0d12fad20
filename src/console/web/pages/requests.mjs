// The requests that wait for approval.
//
// No update moves a button. A new request goes to the end, and one that is over keeps its place and its height until the
// reader clears it. Whenever Approve does appear or move, it is off for a moment.

import { ask } from "../api.mjs";
import { fill, h, icon, redraw } from "../dom.mjs";
import { count, number, relative } from "../format.mjs";
import { announce, code, empty, facts, failure, heading } from "../parts.mjs";

/** @import { State, View, Waiting } from "../types.mjs" */

const ARMING_MS = 1000;
/** A longer request is folded, and cannot be approved until it is unfolded. */
const FOLD = { lines: 24, characters: 2000 };
/** Past this many runs of escapes the rest are not coloured, which keeps a page of binary data quick. */
const MAX_MARKS = 2000;
/** Past this many that are over, they are cleared unasked. */
const MAX_OVER = 200;
const NEEDS_ROLE = "Seeing and settling a request takes the role `approve` in its deployment.";
const ESCAPES = /(?:\\(?:u\{\w+\}|x\w\w|.)){1,256}/g;

/** @param {string} text In which a backslash always begins an escape. */
function marked(text) {
  const parts = [];
  let end = 0;
  for (const { 0: run, index } of text.matchAll(ESCAPES)) {
    if (parts.length >= 2 * MAX_MARKS) break;
    parts.push(text.slice(end, index), h("mark", {}, run));
    end = index + run.length;
  }
  return [...parts, text.slice(end)];
}

class Card {
  isOver = false;
  /** By this page, so for good. */
  isSettled = false;
  #isArmed = false;
  #isBusy = false;
  #isLive = true;
  #timer = 0;

  /**
   * @param {Waiting} request
   * @param {{ settled: () => void, moved: () => void }} page
   */
  constructor(request, page) {
    this.request = request;
    this.page = page;
    const { id, caller, tool, shown } = request;
    const lines = shown.split("\n");
    const start = lines.slice(0, FOLD.lines).join("\n").slice(0, FOLD.characters);
    this.isFolded = start !== shown;
    this.text = h("pre", { class: this.isFolded && "folded" }, marked(start));
    this.approve = h("button", { class: "primary", click: () => this.#settle(true) }, icon("check"), "Approve");
    this.deny = h("button", { click: () => this.#settle(false) }, icon("cross"), "Deny");
    this.state = h("p", { class: "state", tabindex: -1 }, "Times out ", relative(request.deadline));
    const unfold = h("button", { class: "unfold" }, "Show all of it before approving");
    unfold.addEventListener("click", () => this.#unfold(unfold));
    this.element = h(
      "article",
      { class: "card request", "data-id": id, "aria-label": `Request ${id}` },
      h("div", { class: "card-head" }, h("h2", {}, code(tool), " for ", code(caller)), h("p", {}, code(id))),
      facts([
        ["Deployment", request.deployment],
        ["Rule", code(request.rule)],
        ["Enclave", code(request.enclave)],
        ["Body", count(request.body_bytes, "byte")],
      ]),
      this.text,
      this.isFolded && unfold,
      h("div", { class: "actions" }, this.state, this.deny, this.approve),
    );
    this.rearm();
  }

  rearm() {
    window.clearTimeout(this.#timer);
    this.#isArmed = false;
    this.#enable();
    this.#timer = window.setTimeout(() => {
      this.#isArmed = true;
      this.#enable();
    }, ARMING_MS);
  }

  /** @param {boolean} isLive */
  setLive(isLive) {
    if (isLive === this.#isLive) return;
    this.#isLive = isLive;
    this.rearm();
  }

  /**
   * The broker no longer lists it. Our own answer may be why, and then its outcome is about to show.
   * @param {boolean} isCrowded More wait than are listed.
   */
  vanish(isCrowded) {
    if (this.isOver || this.#isBusy) return;
    const gone = isCrowded ? "No longer listed" : "No longer waiting";
    this.#end("plain", Date.parse(this.request.deadline) <= Date.now() ? "Timed out" : gone);
  }

  /**
   * The broker lists it, perhaps with another deadline. One that had gone may be back, as after a broker's restart.
   * @param {Waiting} request
   */
  listed(request) {
    if (this.isSettled) return;
    const wasOver = this.isOver;
    [this.request, this.isOver] = [request, false];
    this.element.classList.remove("over");
    redraw(this.state, "Times out ", relative(request.deadline));
    if (wasOver) this.rearm();
  }

  #enable() {
    this.deny.disabled = this.isOver || this.#isBusy || !this.#isLive;
    this.approve.disabled = this.deny.disabled || this.isFolded || !this.#isArmed;
  }

  /** @param {HTMLElement} button */
  #unfold(button) {
    fill(this.text, marked(this.request.shown));
    this.text.className = "";
    this.text.tabIndex = -1;
    this.text.focus({ preventScroll: true });
    this.isFolded = false;
    button.remove();
    this.page.moved();
  }

  /** @param {boolean} approve */
  async #settle(approve) {
    this.#isBusy = true;
    // A second press of Enter must not land on another button.
    this.state.focus({ preventScroll: true });
    this.#enable();
    try {
      await ask("settle", { id: this.request.id, approve });
      this.isSettled = true;
      this.#end(approve ? "good" : "bad", approve ? "Approved" : "Denied");
    } catch (error) {
      announce(failure(error));
    }
    this.#isBusy = false;
    this.#enable();
    this.page.settled();
  }

  /**
   * @param {string} tone
   * @param {string} outcome
   */
  #end(tone, outcome) {
    this.isOver = true;
    this.element.classList.add("over");
    fill(this.state, h("span", { class: `badge ${tone}` }, outcome));
    this.#enable();
  }
}

/** @param {State} state */
function nothing({ deployments }) {
  const closed = deployments.filter(({ may }) => !may.settle);
  const waiting = closed.reduce((sum, deployment) => sum + deployment.waiting, 0);
  if (waiting > 0) return empty("lock", `${count(waiting, "request")} for others to settle`, NEEDS_ROLE);
  if (closed.length > 0 && closed.length === deployments.length) return empty("lock", "Nothing is waiting", NEEDS_ROLE);
  const about = "A request that matches an `ask` rule, or that labels hold back, shows here as soon as it is made.";
  return empty("check", "Nothing is waiting", about);
}

/** @returns {View} */
export function requests() {
  /** @type {Map<string, Card>} */
  const cards = new Map();
  /** @type {State | undefined} */
  let latest;
  const list = h("div", { class: "stack" });
  const more = h("p", { class: "quiet unlisted" });
  const none = h("div", { class: "card" });
  const clear = h("button", { disabled: true, click: clearOver }, "Clear finished");
  const page = { settled: () => latest && update(latest), moved: () => cards.forEach((card) => card.rearm()) };

  function clearOver() {
    const waiting = latest?.waiting.filter(({ id }) => !cards.get(id)?.isSettled) ?? [];
    for (const [id, card] of cards) {
      if (card.isOver && cards.delete(id)) card.element.remove();
    }
    page.moved();
    if (latest) update({ ...latest, waiting });
  }

  /** @param {State} state */
  function update(state) {
    latest = state;
    const waiting = new Map(state.waiting.map((request) => [request.id, request]));
    for (const request of state.waiting.filter(({ id }) => !cards.has(id))) {
      const card = new Card(request, page);
      cards.set(request.id, card);
      list.append(card.element);
    }
    for (const [id, card] of cards) {
      card.setLive(state.isLive);
      const request = waiting.get(id);
      if (request) card.listed(request);
      else card.vanish(state.unlisted > 0);
    }
    const over = [...cards.values()].filter((card) => card.isOver).length;
    clear.disabled = !over;
    none.hidden = cards.size > 0;
    redraw(none, nothing(state));
    fill(more, state.unlisted > 0 && `${number(state.unlisted)} more will show as these are settled.`);
    if (over > MAX_OVER) clearOver();
  }

  const about = "Each is shown exactly as it will be sent, less its credential. An approval lets it through once.";
  return { element: h("div", { class: "stack" }, heading("Requests", about, clear), list, none, more), update };
}
