// Makes elements. Every string becomes a text node, with what could hide or reorder it spelled out.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | { [index: number]: Content, length: number }} Content Lists may nest. */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

const UNSEEN = /(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {Content[]} content
 * @returns {(Node | string)[]}
 */
function nodes(content) {
  return content.flatMap((item) => {
    if (Array.isArray(item)) return nodes(item);
    if (item instanceof Node) return [item];
    return item || item === 0 ? [visible(String(item))] : [];
  });
}

/**
 * A function among the attributes listens to the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0 || value === "") element.setAttribute(name, String(value));
  }
  fill(element, ...content);
  return element;
}

/**
 * @param {Element} element
 * @param {Content[]} content
 */
export function fill(element, ...content) {
  const fragment = new DocumentFragment();
  nodes(content).forEach((node) => fragment.append(node));
  element.replaceChildren(fragment);
}

/**
 * As `fill`, for a live update. What is the same is left alone, so that a selection lasts, and the focus returns to the
 * element with the same `data-key`.
 * @param {Element} element
 * @param {Content[]} content
 */
export function redraw(element, ...content) {
  const focused = element.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  const [old, fresh] = [[...element.childNodes], [...h("div", {}, ...content).childNodes]];
  fresh.forEach((node, index) => {
    if (!old[index]) element.append(node);
    else if (!old[index].isEqualNode(node)) old[index].replaceWith(node);
  });
  old.slice(fresh.length).forEach((node) => node.remove());
  const again = focused && element.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

const ICONS = {
  requests: "M3 13h5l2 3h4l2-3h5M3 13l3-8h12l3 8v6H3z",
  enclaves: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  grants: "M4 16a4 4 0 1 0 8 0 4 4 0 1 0-8 0M11 13l9-9M16 8l3 3",
  calls: "M5 20v-7M10 20V5M15 20v-10M20 20v-4",
  revocation: "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0M6 6l12 12",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
  check: "M5 13l4 4 10-10",
  cross: "M6 6l12 12M18 6L6 18",
  warning: "M12 4l10 17H2zM12 10v5M12 18v.1",
  back: "M15 5l-7 7 7 7",
  search: "M4 11a7 7 0 1 0 14 0 7 7 0 1 0-14 0M16 16l5 5",
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
