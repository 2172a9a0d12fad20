// Signs a user in by the code flow, and prints their `id_token`, `calendar_token` and `calendar_refresh_token`.
// usage: node sign-in.mjs PORT mock.pem USER
import { createHash, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";

import { Browser } from "./browser.mjs";

const ISSUER = "https://login.acme.example";
const [port, ca, user] = process.argv.slice(2);
const browser = new Browser(Number(port), readFileSync(ca));

/** @param {string} client_id @param {string} scope */
async function tokens(client_id, scope) {
  const client = { client_id, redirect_uri: "http://127.0.0.1/callback" };
  const code_verifier = randomBytes(32).toString("base64url");
  const code_challenge = createHash("sha256").update(code_verifier).digest("base64url");
  const query = { ...client, scope, login_hint: user, response_type: "code", code_challenge_method: "S256" };
  const back = await browser.authorize(new URL(`/auth?${new URLSearchParams({ ...query, code_challenge })}`, ISSUER));
  const code = back.searchParams.get("code");
  if (!code) throw new Error(`the issuer refused: ${back.search}`);
  const form = { ...client, grant_type: "authorization_code", code, code_verifier };
  return JSON.parse((await browser.send(new URL("/token", ISSUER), form)).body);
}

const { id_token } = await tokens("strongroom", "openid");
const { access_token, refresh_token } = await tokens("calendar", "calendar");
console.log(JSON.stringify({ id_token, calendar_token: access_token, calendar_refresh_token: refresh_token }));
