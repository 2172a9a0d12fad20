// Chooses the page, and hands it each new state.

import { takeToken } from "./api.mjs";
import { byId, fill, h } from "./dom.mjs";
import { tick } from "./format.mjs";
import { clearFrame, drawFrame, drawLink } from "./frame.mjs";
import { watch } from "./live.mjs";
import { call } from "./pages/call.mjs";
import { calls } from "./pages/calls.mjs";
import { enclave, enclaves } from "./pages/enclaves.mjs";
import { grants } from "./pages/grants.mjs";
import { requests } from "./pages/requests.mjs";
import { revocation } from "./pages/revocation.mjs";
import { empty } from "./parts.mjs";
import { here, link, remember } from "./route.mjs";

/** @import { Icon } from "./dom.mjs" */
/** @import { Deployment, State, View, Visit } from "./types.mjs" */

/**
 * The pages about one deployment, each with the link that it stands under.
 * @type {Map<string, [string, (visit: Visit) => View]>}
 */
const PAGES = new Map([
  ["enclaves", ["enclaves", enclaves]],
  ["enclave", ["enclaves", enclave]],
  ["grants", ["grants", grants]],
  ["calls", ["calls", calls]],
  ["call", ["calls", call]],
  ["revocation", ["revocation", revocation]],
]);

const main = byId("page");
/** @type {State | undefined} */
let state;
/** @type {{ key: string, view: View, leave: AbortController } | undefined} */
let shown;

/**
 * @param {Icon} picture
 * @param {string} title
 * @param {string} about
 * @returns {View}
 */
const only = (picture, title, about) => ({ element: h("div", { class: "card" }, empty(picture, title, about)) });

/**
 * @param {Deployment | undefined} deployment
 * @param {AbortSignal} signal
 */
function open(deployment, signal) {
  const { page, query } = here();
  const [section, make] = PAGES.get(page) ?? [];
  if (!make) return requests();
  if (!deployment) {
    const title = query.has("deployment") ? "No such deployment" : "No deployment yet";
    return only("enclaves", title, "One shows here once it is pushed, if your key has a role in it.");
  }
  if (section === "calls" && !deployment.may.read_log) {
    return only("lock", "Your key may not read this deployment's calls", "That takes the role `audit`.");
  }
  return make({ deployment, query, signal });
}

function draw() {
  if (!state) return;
  const { page, query } = here();
  const named = query.get("deployment");
  const deployment = state.deployments.find(({ name }) => !named || name === named);
  drawFrame(state, deployment, PAGES.get(page)?.[0] ?? "requests");
  const key = PAGES.has(page) ? JSON.stringify([deployment?.name, deployment?.may]) : "";
  if (shown?.key !== key) {
    shown?.leave.abort();
    const leave = new AbortController();
    shown = { key, view: open(deployment, leave.signal), leave };
    fill(main, shown.view.element);
  }
  shown.view.update?.(state);
}

function navigate() {
  if (takeToken()) return location.reload();
  const focused = document.activeElement;
  const control = main.contains(focused) && focused?.getAttribute("name");
  shown?.leave.abort();
  shown = undefined;
  document.querySelector("dialog")?.close();
  remember();
  draw();
  scrollTo(0, 0);
  // Whoever has just searched goes on from the same field.
  const next = (control && main.querySelector(`[name="${CSS.escape(control)}"]`)) || main;
  if (focused !== byId("deployment") && next instanceof HTMLElement) next.focus({ preventScroll: true });
}

function lock() {
  shown?.leave.abort();
  state = shown = undefined;
  clearFrame();
  const about = "Open the whole URL that `strongroom console` printed. It holds for one run of the command.";
  fill(main, only("lock", "This tab needs the console's token", about).element);
}

takeToken();
remember();
addEventListener("hashchange", navigate);
byId("skip").addEventListener("click", () => main.focus());
byId("deployment").addEventListener("change", ({ target }) => {
  const deployment = /** @type {HTMLSelectElement} */ (target).value;
  location.assign(link(PAGES.get(here().page)?.[0] ?? "requests", { deployment }));
});
setInterval(tick, 1000);
void watch(
  (now) => {
    state = now;
    drawLink();
    draw();
  },
  (problem) => {
    if (problem.status === 401) return lock();
    state &&= { ...state, isLive: false };
    drawLink(problem);
    draw();
  },
);
