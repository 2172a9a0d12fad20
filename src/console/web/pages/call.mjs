// One call's receipt, with the calls that its agent made and the requests of each.

import { ask } from "../api.mjs";
import { fill, h } from "../dom.mjs";
import { count, duration, number, stamp } from "../format.mjs";
import { back, badge, card, chips, code, failure, heading, listed, notice, prose, quiet, table } from "../parts.mjs";
import { revokeButton } from "../revoking.mjs";
import { link } from "../route.mjs";
import { outcome } from "./calls.mjs";

/** @import { Content } from "../dom.mjs" */
/** @import { CallDetail, Deployment, Receipt, Visit, View } from "../types.mjs" */

/**
 * @param {Content[]} content
 */
const leaf = (...content) => h("li", {}, h("div", { class: "step" }, ...content));

/** @param {Receipt} receipt */
function activity({
  activity: { requests, denials, limits, masked, unlisted_requests, unlisted_denials, other_hosts },
}) {
  const unlisted = `${count(unlisted_requests, "more request")} and ${count(unlisted_denials, "more denial")}`;
  return [
    ...requests.map(({ method, host, path, status }) =>
      leaf(code(`${method} ${host}${path}`), badge(status && status >= 400 ? "warn" : "plain", status ?? "no status")),
    ),
    ...denials.map(({ check, subject, message }) =>
      leaf(code(subject), badge("bad", `denied by ${check}`), h("span", { class: "message quiet" }, prose(message))),
    ),
    ...limits.map((name) => leaf(badge("bad", "limit hit"), code(name))),
    ...Object.entries(masked ?? {}).map(([name, times]) =>
      leaf(badge("warn", "masked"), code(name), count(times, "time")),
    ),
    unlisted_requests + unlisted_denials > 0 &&
      leaf(quiet(`${unlisted} are not listed`), other_hosts && chips(other_hosts)),
  ];
}

/**
 * Where a call lies in the time of the whole request.
 * @param {Receipt} part
 * @param {Receipt} whole
 */
function timeline(part, whole) {
  const share = (/** @type {number} */ ms) => Math.min(Math.max((100 * ms) / (whole.duration_ms || 1), 0), 100);
  const [bar, start] = [h("span"), Math.min(share(part.started_ms - whole.started_ms), 99)];
  bar.style.marginLeft = `${start}%`;
  bar.style.width = `${Math.min(share(part.duration_ms), 100 - start)}%`;
  return h("span", { class: "timeline" }, bar);
}

/** @param {CallDetail[]} calls The root comes first. */
function tree(calls) {
  const lists = calls.map(({ call }) => h("ul", {}, activity(call.receipt)));
  const root = h("ul", { class: "tree" });
  const began = (/** @type {number} */ index) => calls[index].call.receipt.started_ms;
  for (const index of [...calls.keys()].sort((one, other) => began(one) - began(other))) {
    const { call, parent } = calls[index];
    const name = h("a", { href: link("call", { entry: call.sequence }) }, code(call.receipt.tool));
    const when = calls.length > 1 && timeline(call.receipt, calls[0].call.receipt);
    const item = leaf(name, outcome(call.receipt), quiet(duration(call.receipt.duration_ms)), when);
    item.append(lists[index]);
    (parent === null ? root : lists[parent]).append(item);
  }
  return root;
}

/** @param {string} line */
function entryRow(line) {
  const { sequence, time, kind, method, host, path, url, owner, settlement, check, subject, limit } = JSON.parse(line);
  const request = method && code(`${method} ${url ?? host + path}`);
  const settled = settlement && [settlement.replace("_", " "), owner && [" by ", code(owner)]].flat();
  const what = request || settled || (check && [code(subject), " by ", code(check)]) || limit;
  return [number(sequence), h("time", {}, stamp(time)), kind.replaceAll("_", " "), what];
}

/**
 * @param {{ calls: CallDetail[], is_partial: boolean }} found
 * @param {Deployment} chosen
 */
function show({ calls, is_partial }, chosen) {
  const [{ call, entries }] = calls;
  const { receipt, deployment, enclave } = call;
  const { agent, status, secrets, labels, verdict } = receipt.activity;
  const about = ["Called by ", code(receipt.caller), ` at ${stamp(receipt.started_ms)} UTC`];
  const revoke = deployment === chosen.name && revokeButton(chosen, "caller", receipt.caller, "Revoke caller");
  const command = `strongroom verify receipt log.jsonl --entry ${call.sequence} --broker-key broker.pub`;
  const isEmulated = receipt.mode !== "hardware";
  return [
    heading(["Call of ", code(receipt.tool)], about, revoke),
    is_partial && notice("warn", "This tree may not be whole.", "Part of it is archived, or it is too large to show."),
    card("What it did", count(calls.length, "receipt"), tree(calls)),
    card(
      "Receipt",
      "As the broker logged it",
      listed([
        ["Result", [outcome(receipt), status && quiet(` with status ${status}`)]],
        ["Made by agent", agent && code(agent)],
        ["Secrets used", chips(secrets)],
        ["Labels", labels && chips(labels)],
        ["Held back by labels", verdict && badge(verdict === "approved" ? "good" : "bad", verdict)],
        ["Signed by enclave", h("a", { href: link("enclave", { deployment, id: enclave }) }, code(enclave))],
        ["Mode", badge(isEmulated ? "warn" : "good", receipt.mode, isEmulated && ", emulated")],
        ["Build", code(receipt.deployment)],
        ["Input's salted digest", code(receipt.input)],
        ["Output's salted digest", code(receipt.output)],
        ["Place in its chain", [`Receipt ${number(receipt.sequence)}, after `, code(receipt.previous)]],
        ["To check it offline", code(command)],
      ]),
    ),
    card(
      "Its other entries in the log",
      "",
      table(["Entry", "Time, in UTC", "Kind", "About"], entries.map(entryRow), "None."),
    ),
  ];
}

/**
 * @param {Visit} visit
 * @returns {View}
 */
export function call({ deployment, query, signal }) {
  const body = h("div", { class: "stack" });
  ask("call", { entry: Number(query.get("entry")) }, signal)
    .then((found) => fill(body, show(found, deployment)))
    .catch((error) => fill(body, failure(error)));
  return { element: h("div", { class: "stack" }, back("calls", "Calls"), body) };
}
