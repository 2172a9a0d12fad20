// What stands around every page: the links to the others, whose key this is, the mode, and whether all is live.

import { byId, fill, h, icon, redraw } from "./dom.mjs";
import { number } from "./format.mjs";
import { badge, code, facts, notice, quiet } from "./parts.mjs";
import { link } from "./route.mjs";

/** @import { Problem } from "./api.mjs" */
/** @import { Icon } from "./dom.mjs" */
/** @import { Deployment, State } from "./types.mjs" */

/** @type {[Icon, string][]} */
const PAGES = [
  ["requests", "Requests"],
  ["enclaves", "Enclaves"],
  ["grants", "Grants"],
  ["calls", "Calls"],
  ["revocation", "Revocation"],
];

/**
 * @param {State} state
 * @param {Deployment | undefined} deployment
 * @param {string} current
 */
export function drawFrame(state, deployment, current) {
  const waiting = state.waiting.length + state.unlisted;
  const links = PAGES.filter(([page]) => page !== "calls" || deployment?.may.read_log !== false).map(([page, name]) => {
    const attributes = { href: link(page), "aria-current": page === current && "page", "data-key": page };
    return h("a", attributes, icon(page), name, page === "requests" && waiting > 0 && h("b", {}, number(waiting)));
  });
  redraw(byId("pages"), links);
  const name = PAGES.find(([page]) => page === current)?.[1];
  document.title = `${waiting ? `(${waiting}) ` : ""}${name} · Strongroom${state.emulated ? " (emulated)" : ""}`;

  const roles = deployment?.roles?.join(", ");
  const identity = facts([
    ["Acting as", state.owner],
    [`Roles in ${deployment?.name}`, roles],
    ["Broker's key", code(state.broker)],
  ]);
  redraw(byId("identity"), identity);

  const choice = /** @type {HTMLSelectElement} */ (byId("deployment"));
  redraw(
    choice,
    state.deployments.map(({ name }) => h("option", { value: name }, name)),
  );
  choice.value = deployment?.name ?? "";
  byId("choice").hidden = !state.deployments.length || current === "requests";

  const emulated = [quiet("Secrets are shielded from tools, not from the machine's owner"), badge("warn", "Emulated")];
  redraw(byId("mode"), state.emulated ? emulated : badge("good", "Production"));
}

/** @param {Problem} [problem] */
export function drawLink(problem) {
  byId("link").className = problem ? "" : "live";
  redraw(byId("link"), problem ? "Cut off" : "Live");
  redraw(byId("trouble"), problem && notice("bad", "Cut off, so this page may be out of date:", problem.message));
}

export function clearFrame() {
  ["pages", "identity", "mode", "link", "trouble"].forEach((id) => fill(byId(id)));
  byId("choice").hidden = true;
  document.title = "Strongroom";
}
