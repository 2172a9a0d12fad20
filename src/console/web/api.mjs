// Requests to the command that serves this page.

const TOKEN = "token";

/** A refusal, with the check and the message that the command line would print. */
export class Problem extends Error {
  /**
   * @param {number} status 0 if the command did not answer.
   * @param {string} check
   * @param {string} message
   */
  constructor(status, check, message) {
    super(message);
    this.status = status;
    this.check = check;
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Problem ? error : new Problem(500, "", String(error));
  }
}

/**
 * Moves a token out of the address bar, and says whether one was there. A browser sends a URL's fragment nowhere, and
 * keeps session storage to one tab and one port.
 */
export function takeToken() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!token) return false;
  sessionStorage.setItem(TOKEN, token);
  history.replaceState(null, "", "/");
  return true;
}

/**
 * @param {string} name
 * @param {object} question
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(name, question, signal) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`, "content-type": "application/json" };
  let response, answer;
  try {
    response = await fetch(`/api/${name}`, { method: "POST", headers, body: JSON.stringify(question), signal });
    answer = await response.json();
  } catch {
    throw new Problem(0, "", "`strongroom console` does not answer. If it has ended, start it and open its new URL.");
  }
  if (!response.ok) throw new Problem(response.status, answer.check, answer.message);
  return answer;
}
