// Serves the issuer, the model and the calendar on one port of loopback, and prints `ready PORT`.
// It writes FOLDER/mock.pem, the certificate of all three. The model asks for the key in $OPENAI_API_KEY.
// usage: node serve.mjs FOLDER [PORT]
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import https from "node:https";
import { join } from "node:path";

import { calendar } from "./calendar.mjs";
import { issuer, ownerOf } from "./issuer.mjs";
import { model } from "./model.mjs";

/** @type {Record<string, import("./http.mjs").Handler>} */
const hosts = { "login.acme.example": issuer, "api.openai.com": model, "calendar.acme.example": calendar(ownerOf) };

const [folder, port = "0"] = process.argv.slice(2);
if (!folder || !process.env.OPENAI_API_KEY) {
  console.error("usage: OPENAI_API_KEY=… node serve.mjs FOLDER [PORT]");
  process.exit(2);
}

const [cert, key] = [join(folder, "mock.pem"), join(folder, "mock.key")];
const names = Object.keys(hosts).map((name) => `DNS:${name}`);
const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=mock".split(" ");
const extensions = ["-addext", `subjectAltName=${names}`, "-addext", "basicConstraints=critical,CA:FALSE"];
execFileSync("openssl", [...request, ...extensions, "-keyout", key, "-out", cert], { stdio: "pipe" });

const server = https.createServer({ cert: readFileSync(cert), key: readFileSync(key) }, async (request, response) => {
  try {
    const host = request.headers.host ?? "";
    if (Object.hasOwn(hosts, host)) await hosts[host](request, response);
    else response.writeHead(421).end();
  } catch (error) {
    console.error(error);
    response.destroy();
  }
});
await once(server.listen(Number(port), "127.0.0.1"), "listening");
console.log(`ready ${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`);
