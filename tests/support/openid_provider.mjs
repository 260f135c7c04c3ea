// oidc-provider on loopback. PUT /keys gives it its signing keys, and GET /fetches counts the requests for them.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const { default: Provider } = await import(process.argv[2]);
let provider = null;
let fetches = 0;

const configuration = (jwks) => ({
  jwks,
  cookies: { keys: ["for the tests"] },
  clients: [{ client_id: "app", token_endpoint_auth_method: "none", redirect_uris: ["http://127.0.0.1/signed-in"] }],
  scopes: ["openid", "use", "approve"],
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  // ann@acme is of the organisation acme.
  extraTokenClaims: (_, token) => ({ org: token.accountId.split("@")[1] }),
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "use approve", accessTokenFormat: "jwt" }),
    },
  },
});

const server = createServer(async (request, response) => {
  if (request.url === "/keys") {
    const jwks = await json(request);
    provider = jwks.keys.length ? new Provider(issuer, configuration(jwks)).callback() : null;
    return response.end();
  }
  if (request.url === "/fetches") return response.end(String(fetches));
  fetches += request.url === "/.well-known/openid-configuration";
  return provider ? provider(request, response) : response.writeHead(503).end();
});
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;
console.log(issuer);
