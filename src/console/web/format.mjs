// Numbers and times in words. Times are in UTC, as in the log.

import { h } from "./dom.mjs";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/**
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  return ms < MINUTE ? `${(ms / 1000).toFixed(1)} s` : span(ms);
}

/** @param {number} ms */
export function span(ms) {
  if (ms < MINUTE) return `${Math.floor(ms / 1000)} s`;
  if (ms < HOUR) return `${Math.floor(ms / MINUTE)} min`;
  return ms < 2 * DAY ? `${Math.floor(ms / HOUR)} h` : count(Math.floor(ms / DAY), "day");
}

/**
 * Such as `2027-01-02 03:04:05`. An enclave states some of these times, so one may be out of range.
 * @param {string | number} time
 */
export function stamp(time) {
  return new Date(time).toJSON()?.slice(0, 19).replace("T", " ") ?? String(time);
}

/** @param {string} time */
function fromNow(time) {
  const ahead = Date.parse(time) - Date.now();
  if (Math.abs(ahead) < 5000) return "now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

/**
 * Such as "3 min ago". `tick` keeps it right.
 * @param {string} time
 */
export function relative(time) {
  return h("time", { class: "relative", datetime: time, title: `${stamp(time)} UTC` }, fromNow(time));
}

export function tick() {
  for (const element of document.querySelectorAll("time.relative")) {
    const text = fromNow(element.getAttribute("datetime") ?? "");
    if (element.textContent !== text) element.textContent = text;
  }
}
