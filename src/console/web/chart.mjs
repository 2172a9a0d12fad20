// Calls over time, as bars. Each is a button that narrows the page to its own stretch of time.

import { h } from "./dom.mjs";
import { DAY, HOUR, MINUTE, count, number, stamp } from "./format.mjs";
import { changed } from "./route.mjs";

/** @import { Bucket } from "./types.mjs" */

const MAX_BARS = 62;
const STEPS = [1000, 5000, 15_000, MINUTE, 5 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 12 * HOUR, DAY];

/**
 * The width of a bar.
 * @param {number} length Of all the bars together.
 */
export function stepFor(length) {
  return STEPS.find((step) => length / step <= MAX_BARS) ?? Math.ceil(length / MAX_BARS / DAY) * DAY;
}

/**
 * A round number whose half is round too.
 * @param {number} least
 */
function ceiling(least) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return unit * ([2, 4, 6, 8].find((times) => times * unit >= least) ?? 10);
}

/**
 * The chart is one stop for Tab, and the arrow keys move inside it.
 * @param {KeyboardEvent} event
 */
function move({ key, target }) {
  if (!(target instanceof HTMLElement)) return;
  const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[key];
  if (next instanceof HTMLElement) next.focus();
}

/**
 * @param {Bucket[]} buckets
 * @param {number} step
 */
export function chart(buckets, step) {
  const top = ceiling(Math.max(...buckets.map(({ calls }) => calls)));
  /**
   * @param {string} kind
   * @param {number} calls
   */
  const piece = (kind, calls) => {
    const element = h("span", { class: kind });
    element.style.height = `${(100 * calls) / top}%`;
    return calls > 0 && element;
  };
  const bars = buckets.map(({ start_ms, calls, failures }, index) => {
    const label = `${stamp(start_ms)}: ${count(calls, "call")}, ${number(failures)} failed`;
    const click = () => location.assign(changed({ last: undefined, since: start_ms, until: start_ms + step }));
    const tabindex = index === buckets.length - 1 ? 0 : -1;
    const attributes = { class: "bar", title: label, "aria-label": label, "data-key": start_ms, tabindex, click };
    return h("button", attributes, piece("failed", failures), piece("done", calls - failures));
  });
  const [start, length] = [buckets[0]?.start_ms ?? 0, buckets.length * step];
  const [from, to] = length > 20 * DAY ? [0, 10] : length > 2 * DAY ? [5, 16] : [11, step < MINUTE ? 19 : 16];
  const times = [0, 1, 2, 3, 4].map((quarter) => stamp(start + (length * quarter) / 4).slice(from, to));
  return h(
    "div",
    { class: "chart" },
    h(
      "div",
      { class: "scale" },
      [top, top / 2, 0].map((value) => h("span", {}, number(value))),
    ),
    h("div", { class: "bars", role: "toolbar", "aria-label": "Calls over time", keydown: move }, bars),
    h(
      "div",
      { class: "axis" },
      times.map((time) => h("span", {}, time)),
    ),
  );
}
