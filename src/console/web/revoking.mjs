// Revoking and its undo, each after a question.

import { ask } from "./api.mjs";
import { fill, h } from "./dom.mjs";
import { announce, code, failure } from "./parts.mjs";

/** @import { Deployment } from "./types.mjs" */

/** @type {Record<string, string>} */
export const EFFECTS = {
  caller:
    "Its calls and sessions end at once, and its key is refused under any name. A new key works once it is pushed.",
  tool: "Its calls end at once, and nobody can call it under this name.",
  secret:
    "All that uses this value ends at once. A new value works once it is set. Its issuer still honours the old one.",
  enclave: "It loses its lease and wipes its secrets. Its host can still boot a new one.",
  deployment: "Every enclave and workload loses its lease, and every call ends.",
};

/**
 * @param {Deployment} deployment
 * @param {string} kind
 */
export const mayRevoke = ({ may }, kind) => (kind === "secret" ? may.revoke_secret : may.revoke);

/**
 * @param {string} deployment
 * @param {string} kind
 * @param {string} name
 * @param {boolean} undo
 */
export function confirmRevocation(deployment, kind, name, undo) {
  const subject = () => [`${kind} `, code(name), ...(kind === "deployment" ? [] : [" of ", code(deployment)])];
  const trouble = h("div", { role: "alert" });
  const go = h("button", { class: undo ? "primary" : "danger", click: send }, undo ? "Lift it" : "Revoke");
  const cancel = h("button", { autofocus: true, click: () => dialog.close() }, "Cancel");
  const content = [
    h("h2", { id: "question" }, undo ? "Lift the revocation of " : "Revoke ", subject(), "?"),
    h("p", { class: "quiet" }, undo ? "It is trusted again at once, as it was before." : EFFECTS[kind]),
    trouble,
    h("div", { class: "buttons" }, cancel, go),
  ];
  const attributes = { "aria-labelledby": "question", close: () => dialog.remove() };
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", attributes, h("div", { class: "stack" }, content));

  /** @param {MouseEvent} event */
  async function send(event) {
    // The second half of a double click on the button that asked is no answer.
    if (event.detail > 1) return;
    go.disabled = true;
    try {
      const { changed } = await ask("revoke", { deployment, subject: { [kind]: name }, undo });
      const [now, before] = undo ? ["is no longer revoked", "was not revoked"] : ["is revoked", "was revoked already"];
      dialog.close();
      announce(["The ", subject(), ` ${changed ? now : before}.`]);
    } catch (error) {
      fill(trouble, failure(error));
      go.disabled = false;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Nothing, unless the key's roles allow it.
 * @param {Deployment} deployment
 * @param {string} kind
 * @param {string} name
 * @param {string} [label] For a button that stands outside a table.
 */
export function revokeButton(deployment, kind, name, label) {
  const click = () => confirmRevocation(deployment.name, kind, name, false);
  const attributes = {
    class: !label && "small",
    "aria-label": `Revoke ${kind} ${name}`,
    "data-key": `${kind} ${name}`,
  };
  return mayRevoke(deployment, kind) && h("button", { ...attributes, click }, label ?? "Revoke");
}
