// Plays a person's browser at the issuer that serve.mjs runs.
import { once } from "node:events";
import https from "node:https";
import { text } from "node:stream/consumers";

export class Browser {
  /** @type {Map<string, string>} */
  #cookies = new Map();

  /** @param {number} port @param {Buffer} ca */
  constructor(port, ca) {
    this.server = { host: "127.0.0.1", port, ca };
  }

  /** A GET, or with a form a POST. @param {URL} url @param {Record<string, string>} [form] */
  async send(url, form) {
    const cookie = [...this.#cookies.values()].join("; ");
    const headers = { host: url.host, cookie, "content-type": "application/x-www-form-urlencoded" };
    const [method, path] = [form ? "POST" : "GET", url.pathname + url.search];
    const request = https.request({ ...this.server, servername: url.hostname, method, path, headers });
    const [response] = await once(request.end(form && `${new URLSearchParams(form)}`), "response");
    for (const line of response.headers["set-cookie"] ?? []) this.#cookies.set(line.split("=")[0], line.split(";")[0]);
    return { location: response.headers.location, body: await text(response) };
  }

  /** Follows the issuer's redirects, and gives the address that it sends the person back to. @param {URL} url */
  async authorize(url) {
    const { origin } = url;
    while (url.origin === origin) {
      const { location, body } = await this.send(url);
      if (!location) throw new Error(`the issuer stopped at ${url.pathname}: ${body}`);
      url = new URL(location, url);
    }
    return url;
  }
}
