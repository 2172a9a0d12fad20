// What a deployment grants, its secrets, and its pushes.

import { ask } from "../api.mjs";
import { h } from "../dom.mjs";
import { count, relative, stamp } from "../format.mjs";
import { following } from "../live.mjs";
import { badge, card, chips, code, digest, heading, prose, quiet, table } from "../parts.mjs";
import { revokeButton } from "../revoking.mjs";
import { link } from "../route.mjs";

/** @import { Deployment, Granted, Grants, Push, Section, Status, View, Visit } from "../types.mjs" */

/**
 * The sections whose entries can be revoked, and as what.
 * @type {Record<string, string | undefined>}
 */
const KINDS = { caller: "caller", program: "tool" };
/** In these a backtick is the pusher's own. */
const VERBATIM = ["runs", "allowed", "on approval"];
const LATEST_PUSHES = 5;
const KEYS = /(ed25519:[\w-]+|\b[0-9a-f]{64,}\b)/;

/**
 * @param {Deployment} deployment
 * @param {Status} status
 * @param {string} kind
 * @param {string} name
 */
function standing(deployment, { revoked }, kind, name) {
  return revoked.some((subject) => subject[kind] === name)
    ? badge("bad", "revoked")
    : revokeButton(deployment, kind, name);
}

/**
 * @param {Deployment} deployment
 * @param {Status} status
 */
function secrets(deployment, status) {
  const [minted, perCaller] = [new Map(Object.entries(status.minted)), new Map(Object.entries(status.per_caller))];
  const rows = Object.entries(status.secret_status).map(([name, { set, set_by, last_used, awaits_push }]) => {
    const [minting, callers] = [minted.get(name), perCaller.get(name)];
    const token = minting && [
      `Minted by ${minting.kind}`,
      minting.expires && quiet(", ends ", relative(minting.expires)),
    ];
    const trouble = minting?.failure && [badge("bad", "no new token"), quiet(prose(minting.failure.message))];
    const kind = callers === undefined ? token || "Stored value" : `Per caller, given by ${count(callers, "caller")}`;
    const uses = { href: link("calls", { secret: name, last: "30d" }), "data-key": `uses ${name}` };
    const used = last_used && (deployment.may.read_log ? h("a", uses, relative(last_used)) : relative(last_used));
    return [
      code(name),
      h("div", { class: "lines" }, h("span", {}, kind), awaits_push && badge("warn", "awaits a push"), trouble),
      set ? [relative(set), set_by && quiet(" by ", set_by)] : quiet("not known"),
      used || quiet("no use logged"),
      standing(deployment, status, "secret", name),
    ];
  });
  const columns = ["Secret", "Kind", "Set", "Last used", ""];
  return card("Secrets", "The broker never gives a value back", table(columns, rows, "It has none."));
}

/** @param {string} text */
function words(text) {
  return text.split(KEYS).map((part, index) => (index % 2 ? code(part) : prose(part)));
}

/**
 * @param {Granted["facts"][number]} fact
 * @param {number} index
 * @param {Granted["facts"]} all
 */
function factRow({ label, values }, index, all) {
  const isWarning = /[A-Z]{2}/.test(label) && label === label.toUpperCase();
  const name = h("dt", { class: all[index - 1]?.label === label && "again" }, isWarning ? badge("warn", label) : label);
  const areNames = values.length > 0 && values.every((value) => /^`[^`]+`$/.test(value));
  const lines = values.map((value) => h("div", {}, VERBATIM.includes(label) ? code(value) : words(value)));
  return h("div", {}, name, h("dd", {}, areNames ? chips(values.map((value) => value.slice(1, -1))) : lines));
}

/**
 * @param {Deployment} deployment
 * @param {Status} status
 * @param {Section} section
 */
function granted(deployment, status, { section, title, entries }) {
  const kind = KINDS[section];
  const items = entries.map(({ name, summary, facts }) =>
    h(
      "li",
      {},
      name && h("h3", {}, code(name)),
      h("div", { class: "terms" }, summary && h("p", {}, words(summary)), h("dl", {}, facts.map(factRow))),
      kind && h("div", { class: "standing" }, standing(deployment, status, kind, name)),
    ),
  );
  return card(section === "secret" ? "Where secrets go" : title, "", h("ul", { class: "granted" }, items));
}

/** @param {Push} push */
function pushRow({ serial, pushed, owner, digest: build, mode, is_current, retires }) {
  const leaving = retires ? badge("warn", "retires ", relative(retires)) : quiet("retired");
  const what = build ? [digest(build), quiet(` ${mode} mode`)] : "Workloads only";
  return [serial, h("time", {}, stamp(pushed)), owner, what, is_current ? badge("good", "current") : leaving];
}

/**
 * @param {Visit} visit
 * @returns {View}
 */
export function grants(visit) {
  const { deployment, signal } = visit;
  /** @type {{ mark: string, grants: Grants } | undefined} */
  let known;
  const head = heading("Grants", "What the current build may do. An earlier one may do more until it retires.");
  return following(visit, head, async (status, mark) => {
    if (known?.mark !== mark) known = { mark, grants: await ask("grants", { deployment: deployment.name }, signal) };
    const { sections, pushes } = known.grants;
    const ordered = sections.toSorted(
      (one, other) => Number(one.section === "broker") - Number(other.section === "broker"),
    );
    const earlier = pushes.slice(LATEST_PUSHES);
    const columns = ["Push", "Time, in UTC", "By", "Build", "State"];
    return [
      secrets(deployment, status),
      card(
        "Pushes",
        "",
        table(columns, pushes.slice(0, LATEST_PUSHES).map(pushRow), "Nothing is pushed yet. Run `strongroom push`."),
      ),
      ordered.map((section) => granted(deployment, status, section)),
      earlier.length > 0 && card("Earlier pushes", "", table(columns, earlier.map(pushRow), "")),
    ];
  });
}
