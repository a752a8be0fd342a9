// oidc-provider on loopback, over HTTPS. It reads accounts.json at each use, so that a test can change an account.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const pem = readFileSync("provider.pem");
const server = createServer({ key: pem, cert: pem }).listen(0, "127.0.0.1");
await once(server, "listening");

const issuer = `https://127.0.0.1:${server.address().port}`;
const provider = new Provider(issuer, {
  clients: [{ ...JSON.parse(process.argv[2]), grant_types: ["authorization_code", "refresh_token"] }],
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["dummy"] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  // Its own pages load a font from another host.
  features: { devInteractions: { enabled: false } },
  renderError: (context, error) => (context.body = error),
  findAccount(_, accountId) {
    const claims = JSON.parse(readFileSync("accounts.json"))[accountId];
    return claims && { accountId, claims: () => ({ sub: accountId, ...claims }) };
  },
});
const answer = provider.callback();

server.on("request", async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return answer(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><label>Account<input name="account"></label><button>Allow</button></form>');
  }
  const { params } = await provider.interactionDetails(request, response);
  const accountId = new URLSearchParams(await text(request)).get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
});
console.log(issuer);
