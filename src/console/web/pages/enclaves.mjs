// The enclaves that were admitted, the evidence of each, and those that were refused.

import { h } from "../dom.mjs";
import { count, number, relative, stamp } from "../format.mjs";
import { following } from "../live.mjs";
import { back, badge, card, chips, code, digest, empty, figures, heading, listed, notice } from "../parts.mjs";
import { prose, quiet, table } from "../parts.mjs";
import { revokeButton } from "../revoking.mjs";
import { link } from "../route.mjs";

/** @import { Content } from "../dom.mjs" */
/** @import { Tone } from "../parts.mjs" */
/** @import { Enclave, Status, Unfinished, View, Visit } from "../types.mjs" */

/** @type {Record<string, Tone>} */
const TONES = { connected: "good", ready: "good", disconnected: "warn", revoked: "bad", failed: "bad", stopped: "bad" };
const ENDINGS = { cut_off: "Cut off, and may come back", unclean: "Ended uncleanly", finished: "Finished" };
/** @type {Record<string, string>} */
const CLAIMS = {
  measurement: "Launch measurement",
  pcr_digest: "Digest of the PCRs",
  host_data: "Host data",
  id_key_digest: "ID key's digest",
  product: "Processor",
  signer: "Signed by",
  chip_id: "Chip",
  reported_tcb: "Reported TCB",
  guest_policy: "Guest policy",
  debug: "Debugging allowed",
  vmpl: "VMPL",
};

/** @param {string} state */
const stateBadge = (state) => badge(TONES[state] ?? "plain", state);

/** @param {Enclave} enclave */
function evidenceBadges({ mode, evidence }) {
  if (!evidence) return quiet("none held");
  const signer = mode === "hardware" ? badge("good", "hardware") : badge("warn", "emulated");
  const waived = evidence.waivers.length > 0 && badge("bad", count(evidence.waivers.length, "waiver"));
  return h("span", { class: "chips" }, signer, waived);
}

/** @param {Status} status */
function holds({ restored, volumes_in_doubt }) {
  const resume = "Nothing is released until you have reviewed this deployment and run `strongroom resume`.";
  const volumes = `${count(volumes_in_doubt, "lasting volume")} cannot open after the restore.`;
  return [
    restored && notice("bad", "The broker's store was restored.", resume),
    volumes_in_doubt > 0 && notice("warn", volumes, "`strongroom volumes list` names them."),
  ];
}

/** @param {Unfinished} unfinished */
function unfinishedRow({ enclave, ending, lease_end, calls_without_receipt }) {
  const lost = calls_without_receipt.map(({ call, last_call, caller, tool, writes }) => {
    const what = tool && [": ", code(tool), " by ", code(caller), writes !== null && `, ${count(writes, "write")}`];
    return h("span", {}, last_call > call ? `Calls ${call} to ${last_call}` : `Call ${call}`, what);
  });
  const known = lost.length ? h("div", { class: "lines" }, lost) : quiet("none known");
  return [code(enclave), ENDINGS[ending], relative(lease_end), known];
}

/**
 * @param {Visit} visit
 * @returns {View}
 */
export function enclaves(visit) {
  const head = heading("Enclaves", "Each has proved what it runs, and proves it again to renew its lease.");
  return following(visit, head, (status) => {
    const { enclaves, refusals, unfinished, unlisted_unfinished } = status;
    const admitted = enclaves.map((enclave) => [
      h("a", { href: link("enclave", { id: enclave.id }), "data-key": enclave.id }, code(enclave.id)),
      stateBadge(enclave.state),
      evidenceBadges(enclave),
      [
        enclave.workload ? ["workload ", code(enclave.workload)] : digest(enclave.digest),
        quiet(` push ${enclave.serial}`),
      ],
      relative(enclave.admitted),
      relative(enclave.lease_end),
      number(enclave.receipts),
    ]);
    const refused = refusals.map(({ time, enclave, address, check, message }) => [
      relative(time),
      h("div", { class: "lines whole" }, code(enclave), quiet(address)),
      badge("bad", check),
      h("span", { class: "message" }, prose(message)),
    ]);
    const connected = enclaves.filter(({ state }) => state === "connected");
    const more = unlisted_unfinished > 0 && prose(`\`strongroom audit verify\` names ${unlisted_unfinished} more`);
    const lostColumns = ["Enclave", "Ending", "Lease ends", "Calls without a receipt"];
    const columns = ["Enclave", "State", "Evidence", "Runs", "Admitted", "Lease ends", "Receipts"];
    return [
      holds(status),
      figures([
        ["Connected", number(connected.length)],
        ["Builds in use", number(new Set(connected.map(({ digest }) => digest)).size)],
        ["Receipts", number(enclaves.reduce((sum, { receipts }) => sum + receipts, 0))],
        ["Latest refusal", refusals[0] ? relative(refusals[0].time) : "None"],
      ]),
      card("Admitted", "", table(columns, admitted, "No enclave has a lease. Start one with `strongroom launch`.")),
      card(
        "Latest refusals",
        "Evidence that got no lease",
        table(["When", "Enclave", "Check", "Why"], refused, "None."),
      ),
      unfinished.length > 0 &&
        card("Records that are not whole", more, table(lostColumns, unfinished.map(unfinishedRow), "")),
    ];
  });
}

/**
 * @param {unknown} value
 * @returns {Content}
 */
function claim(value) {
  if (value === null || value === undefined) return null;
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (/^0{32,}$/.test(String(value))) return quiet("all zeros");
  if (typeof value !== "object") return code(String(value));
  return chips(Object.entries(value).map(([name, part]) => `${name} ${JSON.stringify(part)}`));
}

/** @param {Enclave} enclave */
function evidenceCard({ mode, evidence }) {
  if (!evidence)
    return card("Evidence", "", h("p", { class: "none" }, "The broker holds none. The log has what it showed."));
  const { platform, report, quote, waivers, claims } = evidence;
  const names = new Set([...Object.keys(CLAIMS), ...Object.keys(claims)]);
  /** @type {[string, Content][]} */
  const claimed = [...names].map((name) => [CLAIMS[name] ?? name, claim(claims[name])]);
  const emulated = "It passed the real verifier, but the emulator signed it. It says nothing about any hardware.";
  return card(
    "Evidence",
    "As the broker last verified it",
    mode !== "hardware" && notice("warn", "This evidence is emulated.", emulated),
    listed([
      ["Platform", [code(platform), `, in ${mode} mode`]],
      ["SNP report", report],
      ["TPM quote", quote],
      [
        "Checks waived",
        waivers.length
          ? h(
              "span",
              { class: "chips" },
              waivers.map((name) => badge("bad", name)),
            )
          : "none",
      ],
      ...claimed,
    ]),
  );
}

/**
 * @param {Visit} visit
 * @returns {View}
 */
export function enclave(visit) {
  const id = visit.query.get("id");
  return following(visit, back("enclaves", "Enclaves"), ({ enclaves }) => {
    const found = enclaves.find((enclave) => enclave.id === id);
    const gone = "Its lease is over, or it never had one. `strongroom audit export` has its evidence.";
    if (!found) return h("div", { class: "card" }, empty("enclaves", "The broker no longer lists this enclave", gone));
    const revoke = found.state !== "revoked" && revokeButton(visit.deployment, "enclave", found.id, "Revoke");
    /** @param {string} name */
    const start = (name) => {
      const template = found.templates[name];
      return template?.used ? "From a template" : template ? `Afresh: ${template.reason}` : "Afresh";
    };
    const tools = Object.entries(found.tools).map(([name, state]) => [code(name), stateBadge(state), start(name)]);
    const lease = listed([
      ["State", stateBadge(found.state)],
      ["Lease ends", relative(found.lease_end)],
      ["Workload", found.workload && code(found.workload)],
      ["Build", [code(found.digest), quiet(` push ${found.serial}`)]],
      ["Broker instance", found.broker && code(found.broker)],
      ["Receipts", number(found.receipts)],
    ]);
    return [
      heading(["Enclave ", code(found.id)], `Admitted at ${stamp(found.admitted)} UTC`, revoke),
      evidenceCard(found),
      card("Lease", "", lease),
      tools.length > 0 && card("Programs", "", table(["Name", "State", "Start"], tools, "")),
    ];
  });
}
