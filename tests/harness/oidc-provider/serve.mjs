// An OpenID Connect provider: serve.mjs PACKAGE SETTINGS. The settings file is read again for each account.
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const { default: Provider } = await import(process.argv[2]);
const settings = () => JSON.parse(readFileSync(process.argv[3]));
const { issuer, client } = settings();
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  clients: [{ ...client, grant_types: ["authorization_code", "refresh_token"] }],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  claims: { email: ["email", "email_verified"], profile: ["preferred_username", "groups"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  // The second use of a refresh token then revokes its whole grant.
  rotateRefreshToken: true,
  findAccount(_, sub) {
    const claims = settings().accounts[sub];
    return claims && { accountId: sub, claims: () => ({ sub, ...claims }) };
  },
});
provider.on("grant.success", (context) => console.log("granted", context.oidc.params.grant_type));

// Asks who is there, and gives consent without asking.
async function interact(request, response) {
  const { prompt, params, session } = await provider.interactionDetails(request, response);
  if (prompt.name === "login" && request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    response.end('<form method="post"><label>Account <input name="account"></label><button>Continue</button></form>');
    return;
  }
  const accountId = session?.accountId ?? new URLSearchParams(await text(request)).get("account");
  if (!settings().accounts[accountId]) {
    await provider.interactionFinished(request, response, { error: "access_denied" });
    return;
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
createServer((request, response) =>
  request.url.startsWith("/interaction/") ? interact(request, response) : serve(request, response),
).listen(new URL(issuer).port, "127.0.0.1");
