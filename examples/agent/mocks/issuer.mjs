// A real oidc-provider. It asks for no password: whoever comes is `login_hint`, or else `user-a`.
// Those whose name starts with `user-` are in the group `eng`.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createRequire } from "node:module";

// Unlike `import`, this also looks in $NODE_PATH.
const { default: Provider } = await import(createRequire(import.meta.url).resolve("oidc-provider"));

const HOUR = 3600;
const provider = new Provider("https://login.acme.example", {
  // People sign in to the first, and let the second read their calendar.
  clients: ["strongroom", "calendar"].map((client_id) => ({
    client_id,
    application_type: "native",
    token_endpoint_auth_method: "none",
    redirect_uris: ["http://127.0.0.1/callback"],
    grant_types: ["authorization_code", "refresh_token"],
  })),
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  scopes: ["openid", "offline_access", "calendar"],
  claims: { openid: ["sub", "groups"] },
  conformIdTokenClaims: false,
  issueRefreshToken: () => true,
  features: { devInteractions: { enabled: false } },
  findAccount: (/** @type {unknown} */ _, /** @type {string} */ accountId) => ({
    accountId,
    claims: () => ({ sub: accountId, groups: accountId.startsWith("user-") ? ["eng"] : [] }),
  }),
  ttl: { AccessToken: HOUR, Grant: HOUR, IdToken: HOUR, Interaction: HOUR, RefreshToken: HOUR, Session: HOUR },
});
const oauth = provider.callback();

/** @type {import("./http.mjs").Handler} */
export async function issuer(request, response) {
  if (!request.url?.startsWith("/interaction/")) return oauth(request, response);
  const { params } = await provider.interactionDetails(request, response);
  const accountId = params.login_hint ?? "user-a";
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const consent = { grantId: await grant.save() };
  return provider.interactionFinished(request, response, { login: { accountId }, consent });
}

/** Whose calendar an access token opens. @type {(token: string) => Promise<string | undefined>} */
export async function ownerOf(token) {
  const found = token && (await provider.AccessToken.find(token));
  return found && found.scopes.has("calendar") ? found.accountId : undefined;
}
