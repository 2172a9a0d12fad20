// What stands revoked, and a form to revoke more.

import { ask } from "../api.mjs";
import { fill, h } from "../dom.mjs";
import { following } from "../live.mjs";
import { card, code, field, heading, prose, quiet, select, table } from "../parts.mjs";
import { EFFECTS, confirmRevocation, mayRevoke } from "../revoking.mjs";

/** @import { Deployment, Grants, Status, View, Visit } from "../types.mjs" */

/** @param {string} word */
const capital = (word) => word[0].toUpperCase() + word.slice(1);

/**
 * @param {Deployment} deployment
 * @param {Status["revoked"][number]} subject
 */
function row(deployment, subject) {
  const [[kind, name]] = Object.entries(subject);
  if (typeof name !== "string") {
    return ["Grant", [code(name.caller), " calling ", code(name.tool), quiet(", which a push took away")], null];
  }
  const click = () => confirmRevocation(deployment.name, kind, name, true);
  const attributes = { class: "small", "aria-label": `Undo for ${kind} ${name}`, "data-key": `${kind} ${name}`, click };
  return [capital(kind), code(name), deployment.may.undo && h("button", attributes, "Undo")];
}

/**
 * @param {Deployment} deployment
 * @param {Record<string, string[]>} names What to suggest, for each kind.
 */
function form(deployment, names) {
  const kinds = Object.keys(EFFECTS).filter((kind) => mayRevoke(deployment, kind));
  if (!kinds.length)
    return h("p", { class: "none" }, prose("Your key may not revoke here. That takes the role `revoke`."));
  const kind = select(
    "kind",
    kinds.map((kind) => [kind, capital(kind)]),
    null,
  );
  const suggested = h("datalist", { id: "names" });
  const suggest = () =>
    fill(
      suggested,
      names[kind.value]?.map((value) => h("option", { value })),
    );
  const attributes = { name: "name", list: "names", required: true, maxlength: 1024, autocomplete: "off" };
  const name = h("input", { ...attributes, spellcheck: "false", focus: suggest });
  const effect = h("p", { class: "none" });

  function choose() {
    name.readOnly = kind.value === "deployment";
    name.value = name.readOnly ? deployment.name : "";
    name.placeholder = kind.value === "caller" ? "agent, or staff/ada for one person" : "";
    fill(effect, EFFECTS[kind.value]);
  }

  /** @param {SubmitEvent} event */
  function submit(event) {
    event.preventDefault();
    confirmRevocation(deployment.name, kind.value, name.value.trim(), false);
  }

  kind.addEventListener("change", choose);
  choose();
  const fields = [field("Kind", kind), field("Name", name), h("button", { class: "danger" }, "Revoke…"), suggested];
  return [h("form", { class: "revoke", submit }, fields), effect];
}

/**
 * @param {Visit} visit
 * @returns {View}
 */
export function revocation(visit) {
  const { deployment, signal } = visit;
  /** @type {Record<string, string[]>} */
  const names = {};
  /** @param {Grants} grants */
  const learn = ({ sections }) => {
    const of = (/** @type {string} */ wanted) => sections.find(({ section }) => section === wanted)?.entries ?? [];
    [names.caller, names.tool] = [of("caller"), of("program")].map((entries) => entries.map(({ name }) => name));
  };
  // Without these suggestions a name can still be typed.
  ask("grants", { deployment: deployment.name }, signal).then(learn, () => {});
  const about = "Connected enclaves obey at once. One that its host has cut off goes on until its lease ends.";
  const head = [heading("Revocation", about), card("Revoke", "", form(deployment, names))];
  return following(visit, head, (status) => {
    names.secret = Object.keys(status.secret_status);
    names.enclave = status.enclaves.map(({ id }) => id);
    const rows = status.revoked.map((subject) => row(deployment, subject));
    const undoing = !deployment.may.undo && rows.length > 0 && prose("Undoing takes the role `admin`");
    return card("Revoked now", undoing, table(["Kind", "Name", ""], rows, "Nothing is revoked."));
  });
}
