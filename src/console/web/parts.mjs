// The pieces that pages are made of.

import { Problem } from "./api.mjs";
import { byId, fill, h, icon } from "./dom.mjs";
import { lastLink } from "./route.mjs";

/** @import { Content, Icon } from "./dom.mjs" */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/**
 * @param {Content} title
 * @param {Content} about
 * @param {Content[]} controls
 */
export function heading(title, about, ...controls) {
  return h("div", { class: "heading" }, h("h1", {}, title), h("p", {}, about), ...controls);
}

/**
 * @param {string} title
 * @param {Content} about
 * @param {Content[]} content
 */
export function card(title, about, ...content) {
  const head = h("div", { class: "card-head" }, h("h2", {}, title), about ? h("p", {}, about) : null);
  return h("section", { class: "card", "aria-label": title }, head, ...content);
}

/**
 * @param {Tone} tone
 * @param {Content[]} content
 */
export const badge = (tone, ...content) => h("span", { class: `badge ${tone}` }, ...content);

/** @param {Content} text */
export const code = (text) => h("code", {}, text);

/** @param {Content[]} content */
export const quiet = (...content) => h("span", { class: "quiet" }, ...content);

/** @param {string} hex */
export const digest = (hex) => h("code", { title: hex }, hex.slice(0, 12));

/** @param {string[]} names */
export function chips(names) {
  return names.length ? h("span", { class: "chips" }, names.map(code)) : quiet("none");
}

/**
 * One of our own messages, whose backticks stand for code.
 * @param {string} text
 */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? code(part) : part));

/**
 * @param {Icon} picture
 * @param {string} title
 * @param {string} about
 */
export function empty(picture, title, about) {
  return h("div", { class: "empty" }, icon(picture), h("h2", {}, title), h("p", {}, prose(about)));
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {string} text
 */
export function notice(tone, title, text) {
  return h("div", { class: `notice ${tone}` }, icon("warning"), h("p", {}, h("strong", {}, title), " ", prose(text)));
}

/** @param {unknown} error */
export function failure(error) {
  const { check, message } = Problem.of(error);
  return notice("bad", check ? `Failed by check ${check}:` : "Failed:", message);
}

/**
 * On a narrow screen each row becomes a block, and each cell shows its column's name.
 * @param {string[]} columns
 * @param {Content[][]} rows
 * @param {string} none What stands in place of a table with no rows.
 */
export function table(columns, rows, none) {
  if (!rows.length) return h("p", { class: "none" }, prose(none));
  const head = h(
    "tr",
    {},
    columns.map((name) => h("th", { scope: "col" }, name)),
  );
  /** @param {Content[]} cells */
  const row = (cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) => h("td", { "data-name": columns[at] }, h("div", {}, cell))),
    );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(row)));
}

/**
 * Leaves out those that have no value.
 * @param {[string, Content][]} pairs
 */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  const rows = known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "facts" }, rows);
}

/**
 * As `facts`, one to a line.
 * @param {[string, Content][]} pairs
 */
export function listed(pairs) {
  const list = facts(pairs);
  list.classList.add("listed");
  return list;
}

/**
 * @param {string} name
 * @param {HTMLElement} control
 */
export const field = (name, control) => h("label", { class: "field" }, h("span", {}, name), control);

/**
 * @param {string} name
 * @param {string[][]} choices Each is a value and its words.
 * @param {string | null} chosen
 */
export function select(name, choices, chosen) {
  const options = choices.map(([value, words]) => h("option", { value, selected: value === chosen }, words));
  return h("select", { name }, options);
}

/**
 * @param {string} page
 * @param {string} name
 */
export const back = (page, name) => h("a", { class: "back", href: lastLink(page) }, icon("back"), name);

/** @param {[string, Content][]} pairs */
export function figures(pairs) {
  const each = pairs.map(([name, value]) => h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "figures" }, each);
}

/**
 * Says something for a few seconds, over the page, so that nothing moves.
 * @param {Content} content
 */
export function announce(content) {
  const item = h("div", { class: "toast" }, content);
  fill(byId("news"), item);
  setTimeout(() => item.remove(), 8000);
}
