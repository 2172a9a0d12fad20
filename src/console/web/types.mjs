// Only types: what `api.rs` answers, and what a page is. The browser never loads this file.

/**
 * @typedef {object} State
 * @property {boolean} isLive False while the broker or the command does not answer.
 * @property {string} mark
 * @property {string} owner
 * @property {string} broker
 * @property {boolean} emulated
 * @property {Deployment[]} deployments
 * @property {Waiting[]} waiting
 * @property {number} unlisted
 *
 * @typedef {object} Deployment
 * @property {string} name
 * @property {string} mark
 * @property {number} waiting
 * @property {string[] | null} roles
 * @property {Record<"settle" | "read_log" | "revoke" | "revoke_secret" | "undo", boolean>} may
 *
 * @typedef {Record<"id" | "deployment" | "enclave" | "deadline" | "caller" | "tool" | "rule" | "shown", string>
 *   & { body_bytes: number }} Waiting
 */

/**
 * @typedef {object} Visit One stay on a page that is about one deployment.
 * @property {Deployment} deployment
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborted when the reader leaves.
 *
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(state: State) => void} [update]
 */

/**
 * @typedef {object} Status
 * @property {number} serial
 * @property {boolean} restored
 * @property {number} volumes_in_doubt
 * @property {Enclave[]} enclaves
 * @property {Record<"time" | "enclave" | "address" | "check" | "message", string>[]} refusals
 * @property {Unfinished[]} unfinished
 * @property {number} unlisted_unfinished
 * @property {Record<string, string | { caller: string, tool: string }>[]} revoked Each has one member: its kind.
 * @property {Record<string, Secret>} secret_status
 * @property {Record<string, { kind: string, expires: string | null, failure: { message: string } | null }>} minted
 * @property {Record<string, number>} per_caller
 *
 * @typedef {Record<"set" | "set_by" | "last_used", string | null> & { awaits_push: boolean }} Secret
 *
 * @typedef {object} Enclave
 * @property {string} id
 * @property {"connected" | "disconnected" | "revoked" | "expired"} state
 * @property {string | null} workload
 * @property {string} digest
 * @property {string} mode
 * @property {number} serial
 * @property {string | null} broker
 * @property {string} admitted
 * @property {string} lease_end
 * @property {number} receipts
 * @property {Record<string, string>} tools
 * @property {Record<string, { used: boolean, reason?: string } | undefined>} templates
 * @property {Evidence | null} evidence
 *
 * @typedef {Record<"platform" | "report" | "quote", string>
 *   & { claims: Record<string, unknown>, waivers: string[] }} Evidence
 *
 * @typedef {object} Unfinished
 * @property {string} enclave
 * @property {"cut_off" | "unclean" | "finished"} ending
 * @property {string} lease_end
 * @property {{ call: number, last_call: number, caller: string | null, tool: string | null, writes: number | null }[]}
 *   calls_without_receipt
 */

/**
 * @typedef {{ sections: Section[], pushes: Push[] }} Grants
 * @typedef {{ section: string, title: string, entries: Granted[] }} Section
 * @typedef {{ name: string, summary: string, facts: { label: string, values: string[] }[] }} Granted
 * @typedef {Record<"owner" | "digest" | "mode" | "retires", string | null>
 *   & { serial: number, pushed: string, is_current: boolean }} Push
 */

/**
 * @typedef {{ start_ms: number, calls: number, failures: number }} Bucket
 * @typedef {{ sequence: number, time: string, deployment: string, enclave: string, receipt: Receipt }} LoggedCall
 * @typedef {{ call: LoggedCall, parent: number | null, entries: string[] }} CallDetail
 * @typedef {Record<"mode" | "deployment" | "previous" | "caller" | "tool" | "input" | "output", string>
 *   & Record<"sequence" | "started_ms" | "duration_ms", number>
 *   & { failure: string | null, activity: Activity }} Receipt
 *
 * @typedef {object} Activity
 * @property {{ method: string, host: string, path: string, status: number | null }[]} requests
 * @property {{ check: string, subject: string, message: string }[]} denials
 * @property {number} unlisted_requests
 * @property {number} unlisted_denials
 * @property {string[]} secrets
 * @property {string[]} limits
 * @property {string[]} [other_hosts]
 * @property {Record<string, number>} [masked]
 * @property {string} [agent]
 * @property {number} [status]
 * @property {string[]} [labels]
 * @property {string} [verdict]
 */

export {};
