// Calls over time, and the search for one.

import { ask } from "../api.mjs";
import { chart, stepFor } from "../chart.mjs";
import { fill, h, icon, redraw } from "../dom.mjs";
import { DAY, HOUR, MINUTE, count, duration, number, span, stamp } from "../format.mjs";
import { badge, card, chips, code, empty, failure, field, heading, notice, quiet, select, table } from "../parts.mjs";
import { link } from "../route.mjs";

/** @import { Bucket, LoggedCall, Receipt, Visit, View } from "../types.mjs" */

/** @type {Record<string, [string, number]>} */
const RANGES = {
  "5m": ["Last 5 minutes", 5 * MINUTE],
  "1h": ["Last hour", HOUR],
  "24h": ["Last 24 hours", DAY],
  "7d": ["Last 7 days", 7 * DAY],
  "30d": ["Last 30 days", 30 * DAY],
  "1y": ["Last year", 365 * DAY],
};
const USUAL_RANGE = "24h";
const REFRESH_MS = 3000;
/** Refreshing takes at most one part in this many of the broker's time. */
const REFRESH_SHARE = 20;

/** @param {Receipt} receipt */
export function outcome({ failure, activity }) {
  if (failure) return badge("bad", failure);
  return activity.denials.length ? badge("warn", count(activity.denials.length, "denial")) : badge("good", "done");
}

/** @param {URLSearchParams} query */
function period(query) {
  const [since, until] = [Number(query.get("since")), Number(query.get("until"))];
  if (since > 0 && until > since) return { last: "", since, until, step: stepFor(until - since) };
  const last = Object.keys(RANGES).find((name) => name === query.get("last")) ?? USUAL_RANGE;
  const [length, step] = [RANGES[last][1], stepFor(RANGES[last][1])];
  const end = (Math.floor(Date.now() / step) + 1) * step;
  return { last, since: end - Math.ceil(length / step) * step, until: end, step };
}

/** @param {URLSearchParams} query */
function filters(query) {
  const { last, since, until } = period(query);
  /**
   * @param {string} name
   * @param {string} placeholder
   */
  const text = (name, placeholder) => h("input", { name, placeholder, value: query.get(name), maxlength: 256 });
  /**
   * @param {string} name
   * @param {number} ms
   */
  const time = (name, ms) => {
    const value = stamp(ms).replace(" ", "T");
    return h("input", { name, type: "datetime-local", step: 1, required: true, min: "2000-01-01T00:00", value });
  };
  const [from, to] = [time("since", since), time("until", until)];
  const times = h("div", { class: "times", hidden: last !== "" }, field("From, in UTC", from), field("Until", to));
  const ranges = Object.entries(RANGES).map(([value, [name]]) => [value, name]);
  const range = select("last", [...ranges, ["", "Between…"]], last);
  const result = select(
    "outcome",
    [
      ["", "Any"],
      ["ok", "Done"],
      ["failed", "Failed"],
    ],
    query.get("outcome"),
  );
  range.addEventListener("change", () => (range.value ? form.requestSubmit() : (times.hidden = false)));
  result.addEventListener("change", () => form.requestSubmit());

  /** @param {SubmitEvent} event */
  function submit(event) {
    event.preventDefault();
    const [since, until] = range.value ? [] : [from.valueAsNumber, to.valueAsNumber];
    to.setCustomValidity(Number(since) >= Number(until) ? "The end must come after the start." : "");
    if (!to.reportValidity()) return to.setCustomValidity("");
    const typed = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    const target = link("calls", { ...typed, since, until });
    if (target === location.hash) dispatchEvent(new Event("hashchange"));
    else location.assign(target);
  }

  const form = h(
    "form",
    { class: "card filters", role: "search", submit },
    field("Search", text("text", "Any name, host, path or check")),
    field("Time", range),
    times,
    ["Caller", "Tool", "Secret"].map((name) => field(name, text(name.toLowerCase(), "Any"))),
    field("Result", result),
    h("button", { class: "primary", "data-key": "find" }, icon("search"), "Find"),
  );
  return form;
}

/** @param {LoggedCall} call */
function row({ sequence, time, receipt }) {
  const { tool, caller, activity, duration_ms } = receipt;
  const hosts = [...new Set([...activity.requests.map(({ host }) => host), ...(activity.other_hosts ?? [])])];
  const others = hosts.length > 1 && quiet(` and ${hosts.length - 1} more`);
  return [
    h("a", { href: link("call", { entry: sequence }), "data-key": `entry ${sequence}` }, h("time", {}, stamp(time))),
    [code(tool), activity.agent && quiet(" by ", activity.agent)],
    code(caller),
    outcome(receipt),
    hosts.length > 0 && [code(hosts[0]), others],
    activity.secrets.length > 0 && chips(activity.secrets),
    h("time", {}, duration(duration_ms)),
  ];
}

/**
 * @param {Bucket[]} buckets
 * @param {number} step
 * @param {boolean} hasText
 */
function overTime(buckets, step, hasText) {
  const calls = buckets.reduce((sum, bucket) => sum + bucket.calls, 0);
  const failures = buckets.reduce((sum, bucket) => sum + bucket.failures, 0);
  const legend = [
    h("span", {}, `${number(calls - failures)} done`),
    h("span", { class: "failed" }, `${number(failures)} failed`),
  ];
  const about = `A bar is ${span(step)}${hasText ? ", and counts without the search text" : ""}`;
  return card(count(calls, "call"), h("span", { class: "legend" }, about, legend), chart(buckets, step));
}

/**
 * @param {Visit} visit
 * @returns {View}
 */
export function calls({ deployment, query, signal }) {
  const [trouble, graph, list] = [h("div"), h("div"), h("div", { class: "calls" })];
  const text = query.get("text") || undefined;
  /** @type {LoggedCall[]} */
  let found = [];
  let [shown, isPaged, timer] = [period(query), false, 0];

  function filter() {
    const names = (/** @type {string} */ name) => query.getAll(name);
    const [callers, tools, secrets] = ["caller", "tool", "secret"].map(names);
    const outcome = query.get("outcome") || undefined;
    return {
      deployments: [deployment.name],
      since_ms: shown.since,
      until_ms: shown.until,
      callers,
      tools,
      secrets,
      outcome,
    };
  }

  /** @param {number} [before] */
  async function loadList(before) {
    const { items, next, archived } = await ask("calls", { filter: { ...filter(), text }, before }, signal);
    found = before ? [...found, ...items] : items;
    const older = () => {
      isPaged = true;
      loadList(next).catch((error) => fill(trouble, failure(error)));
    };
    const label = found.length ? "Show older calls" : "None so far. Search further back";
    const more =
      next && h("div", { class: "more" }, h("button", { "data-key": "older", "data-next": next, click: older }, label));
    const columns = ["Logged, in UTC", "Tool", "Caller", "Result", "Reached", "Secrets", "Took"];
    const none = !next && empty("search", "No call matches", "Try a longer time, or fewer filters.");
    const body = found.length ? table(columns, found.map(row), "") : none;
    redraw(list, h("section", { class: "card bare", "aria-label": "Calls" }, body, more));
    const where = "They are not counted or searched here, and are in the files that `strongroom audit archive` wrote.";
    redraw(trouble, archived && notice("plain", `Entries up to ${stamp(archived.latest)} are archived.`, where));
  }

  async function load() {
    const began = performance.now();
    let isDone = false;
    try {
      shown = period(query);
      const { buckets } = await ask("counts", { filter: filter(), step_ms: shown.step }, signal);
      redraw(graph, overTime(buckets, shown.step, text !== undefined));
      await loadList();
      // No index helps with a text, so that search is not repeated.
      isDone = text !== undefined || shown.until < Date.now() - MINUTE;
    } catch (error) {
      redraw(trouble, failure(error));
    }
    if (!isDone) refreshIn(Math.max(REFRESH_MS, REFRESH_SHARE * (performance.now() - began)));
  }

  /** @param {number} ms */
  function refreshIn(ms) {
    if (signal.aborted) return;
    const isInUse = () => document.hidden || isPaged || list.querySelector("tbody:hover");
    timer = window.setTimeout(() => (isInUse() ? refreshIn(REFRESH_MS) : load()), ms);
  }

  signal.addEventListener("abort", () => window.clearTimeout(timer));
  void load();
  const about =
    "Every call leaves a signed receipt in the broker's log. Choose a bar to look closer, or a call for its receipt.";
  return { element: h("div", { class: "stack" }, heading("Calls", about), filters(query), trouble, graph, list) };
}
