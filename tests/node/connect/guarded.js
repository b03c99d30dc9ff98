// The SDK's own HTTP server and authorization server, each on a port of its own.
//
// /mcp wants an OAuth token, /keyed/... the header X-Key, and /lazy a token only for a call. A refresh token works
// once, and a second use ends the whole login, as with strict providers. POST /control changes `state`.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const state = { access: {}, refresh: {}, key: "k3y-for-the-header", refreshes: 0, reuses: 0, held: false };
const [clients, codes] = [new Map(), new Map()];

async function listen() {
  const app = createMcpExpressApp();
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  return [app, `http://127.0.0.1:${server.address().port}`];
}
const [resource, origin] = await listen();
const [login, issuer] = await listen();

function issue(scopes) {
  const [access_token, refresh_token] = [`t0ken-${randomUUID()}`, `t0ken-${randomUUID()}`];
  state.access[access_token] = state.refresh[refresh_token] = scopes;
  return { access_token, refresh_token, token_type: "Bearer", expires_in: 3600 };
}

const provider = {
  clientsStore: {
    getClient: (id) => clients.get(id),
    registerClient: (client) => clients.set(client.client_id, client) && client,
  },
  async authorize(_client, asked, response) {
    const code = randomUUID();
    codes.set(code, asked);
    response.redirect(`${asked.redirectUri}?${new URLSearchParams({ code, state: asked.state })}`);
  },
  challengeForAuthorizationCode: async (_client, code) => codes.get(code).codeChallenge,
  exchangeAuthorizationCode: async (_client, code) => issue(codes.get(code).scopes),
  async exchangeRefreshToken(_client, token) {
    const scopes = state.refresh[token];
    if (!scopes) {
      Object.assign(state, { access: {}, refresh: {}, reuses: state.reuses + 1 });
      throw new InvalidGrantError("spent");
    }
    delete state.refresh[token];
    state.refreshes += 1;
    while (state.held) await setTimeout(10);
    return issue(scopes);
  },
  async verifyAccessToken(token) {
    if (!state.access[token]) throw new InvalidTokenError("unknown");
    return { token, clientId: "any", scopes: state.access[token], expiresAt: Date.now() / 1000 + 60 };
  },
};
const unlimited = { rateLimit: false };
login.use(
  mcpAuthRouter({
    provider,
    issuerUrl: new URL(issuer),
    authorizationOptions: unlimited,
    clientRegistrationOptions: unlimited,
    tokenOptions: unlimited,
  }),
);

async function answer(request, response) {
  const server = new McpServer({ name: "guarded", version: "1" });
  const facts = { url: request.originalUrl, headers: request.headers };
  for (const name of ["report", "admin"]) {
    server.registerTool(name, {}, () => ({ content: [{ type: "text", text: JSON.stringify(facts) }] }));
  }
  const transport = new StreamableHTTPServerTransport({});
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
}

function guard(request, response, next) {
  const requiredScopes = request.body.params?.name === "admin" ? ["admin"] : [];
  requireBearerAuth({ verifier: provider, requiredScopes })(request, response, next);
}

resource.get("/.well-known/oauth-protected-resource/:name", ({ params }, response) => {
  if (state.metadata) return response.sendStatus(state.metadata);
  if (params.name === "open") return response.sendStatus(404);
  response.json({ resource: origin, authorization_servers: [issuer], scopes_supported: ["read"] });
});
resource.post("/control", (request, response) => response.json({ ...Object.assign(state, request.body), issuer }));
resource.post("/open", answer);
resource.post("/mcp", guard, answer);
resource.post("/lazy", (request, ...rest) => (request.body.method === "tools/call" ? guard(request, ...rest) : rest[1]()), answer);
resource.post("/keyed/:any", (request, response) =>
  request.headers["x-key"] === state.key ? answer(request, response) : response.sendStatus(401),
);
resource.get(["/open", "/mcp", "/lazy", "/keyed/:any"], (_request, response) => response.sendStatus(405));
console.error(`ready ${origin}`);
