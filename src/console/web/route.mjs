// Where the reader is. It is all in the URL's fragment, so that Back and Reload work.

/** @typedef {Record<string, string | number | undefined>} Values */

export function here() {
  const [, page = "", query = ""] = /^#\/(\w*)\??(.*)$/.exec(location.hash) ?? [];
  return { page, query: new URLSearchParams(query) };
}

/**
 * A link that stays with the chosen deployment, unless `values` names another.
 * @param {string} page
 * @param {Values} values
 */
export function link(page, values = {}) {
  const all = Object.entries({ deployment: here().query.get("deployment"), ...values });
  const query = String(new URLSearchParams(all.flatMap(([name, value]) => (value ? [[name, String(value)]] : []))));
  return `#/${page}${query && "?"}${query}`;
}

/**
 * A link to this page, with some values changed.
 * @param {Values} values
 */
export function changed(values) {
  const { page, query } = here();
  return link(page, { ...Object.fromEntries(query), ...values });
}

/** @type {Map<string, string>} */
const visited = new Map();

export function remember() {
  visited.set(link(here().page), location.hash);
}

/**
 * A link to a page as the reader left it, with its search.
 * @param {string} page
 */
export function lastLink(page) {
  return visited.get(link(page)) ?? link(page);
}
