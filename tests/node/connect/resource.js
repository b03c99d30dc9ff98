// An MCP server behind AAuth. Requests are verified by @hellocoop/httpsig, and tokens by jose.
//
// The path says what it demands: /agent, /person, /auth, or one of the variations below.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import http from "node:http";
import { buffer } from "node:stream/consumers";
import { verify } from "@hellocoop/httpsig";
import { SignJWT, createLocalJWKSet, jwtVerify } from "jose";

const newKey = () => ({ kid: randomUUID(), ...generateKeyPairSync("ed25519") });
let key = newKey();
let log = [];
const streams = new Set();
const deferred = new Map();
const json = (status, body, headers) => ({ status, body: JSON.stringify(body), headers });
const demand = (requirement) => json(401, {}, { "aauth-requirement": `requirement=${requirement}` });
const get = async (url) => (await fetch(url)).json();

async function authenticate(request, body) {
  const [path, query] = request.url.split("?");
  const { method, headers } = request;
  const signed = await verify({ method, authority: headers.host, path, query, headers, body });
  if (!signed.verified) throw new Error("invalid_signature");
  const { header, payload, raw } = signed.jwt;
  const { jwks_uri } = await get(`${payload.iss}/.well-known/${payload.dwk}`);
  await jwtVerify(raw, createLocalJWKSet(await get(jwks_uri))).catch(() => {
    throw new Error("invalid_jwt");
  });
  const kind = header.typ.slice("aa-".length, -"+jwt".length);
  if (kind !== "agent" && payload.aud !== `http://${headers.host}`) throw new Error("invalid_jwt");
  return { ...payload, kind, kid: header.kid, alg: header.alg, jkt: signed.thumbprint };
}

const personTokens = new Map();

async function resourceToken(origin, caller, scope, forgery) {
  const { jti } = caller;
  const ps = caller.ps ?? caller.iss;
  const claims = { iss: origin, dwk: "aauth-resource.json", aud: ps, ps, sub: caller.sub, scope };
  Object.assign(claims, { agent_jkt: caller.jkt, presented_jti: jti, login_hint: "ann@example.com" });
  // mockin follows the draft of August 2026, in which this claim always names the person token.
  claims.person_token_jti = personTokens.get(caller.jkt);
  if (forgery) claims[forgery] = "https://forged.example";
  const token = await new SignJWT(claims)
    .setProtectedHeader({ alg: "Ed25519", typ: "aa-resource+jwt", kid: key.kid })
    .setJti(randomUUID())
    .setIssuedAt()
    .setExpirationTime("5m")
    .sign((forgery === "signature" ? newKey() : key).privateKey);
  return `auth-token;resource-token="${token}"`;
}

let meeting = [];

async function mcp({ id, method, params }, caller) {
  if (id === undefined) return { status: 202 };
  if (params?.name === "meet") {
    // Answers only once that many calls are here together.
    await new Promise((arrive) => {
      if (meeting.push(arrive) === params.arguments.size) meeting.splice(0).forEach((go) => go());
    });
  }
  const greeting = { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "r" } };
  return json(200, { jsonrpc: "2.0", id, result: method === "initialize" ? greeting : { caller } });
}

async function protectedRoute(request, response, origin) {
  const [, mode, detail] = request.url.split("?")[0].split("/");
  const body = request.method === "POST" ? await buffer(request) : undefined;
  const message = body && JSON.parse(body);
  if (!request.headers.signature) return demand("agent-token");
  const caller = await authenticate(request, body);
  log.push({ kind: caller.kind, kid: caller.kid, method: message?.method ?? null });
  if (caller.kind === "person") personTokens.set(caller.jkt, caller.jti);
  const covers = (name) => request.headers["signature-input"].includes(`"${name}"`);

  if (mode === "pending") {
    const waiting = deferred.get(detail);
    if (waiting.needsAuth ? caller.kind === "auth" : deferred.get("approved")) return mcp(waiting.message, caller);
    return json(202, { status: "pending" }, { "retry-after": "0" });
  }
  if (request.method === "GET") {
    streams.add(response.writeHead(200, { "content-type": "text/event-stream" }));
    return response.flushHeaders();
  }
  if (mode === "agent" || message.method !== "tools/call") return mcp(message, caller);
  if (mode === "picky") {
    const error = 'error=invalid_input, required_input=("mcp-protocol-version")';
    return covers("mcp-protocol-version") ? mcp(message, caller) : json(401, {}, { "signature-error": error });
  }
  if (mode === "session") {
    const shown = covers("authorization") && request.headers.authorization;
    return { ...(await mcp(message, { shown })), headers: { "aauth-access": message.params.arguments.next } };
  }
  const defer = (requirement, needsAuth) => {
    const id = randomUUID();
    deferred.set(id, { message, needsAuth });
    const location = detail === "foreign" ? `${message.params.arguments.to}/pending` : `/pending/${id}`;
    return json(202, {}, { location, "retry-after": "0", "aauth-requirement": `requirement=${requirement}` });
  };
  if (mode === "interaction") return defer(`interaction;url="${origin}/approve";code="${randomUUID()}"`);
  if (caller.kind === "agent") return demand("person-token");
  const scope = message.params.name === "admin" ? "mcp admin" : "mcp";
  if (mode === "person" || (caller.kind === "auth" && caller.scope.startsWith(scope))) return mcp(message, caller);
  const requirement = await resourceToken(origin, caller, scope, mode === "forged" && detail);
  return mode === "later" ? defer(requirement, true) : demand(requirement);
}

const openRoutes = {
  "/.well-known/aauth-resource.json": (origin) => ({ issuer: origin, jwks_uri: `${origin}/keys` }),
  "/keys": () => ({ keys: [{ kty: "RSA" }, { ...key.publicKey.export({ format: "jwk" }), alg: "Ed25519", kid: key.kid }] }),
  "/rotate": () => (key = newKey()).kid,
  "/approve": () => deferred.set("approved", true).size,
  "/log": () => log,
  "/reset": () => {
    [log, meeting] = [[], []];
    streams.clear();
    deferred.clear();
  },
  "/announce": () => {
    const change = { jsonrpc: "2.0", method: "notifications/tools/list_changed" };
    streams.forEach((stream) => stream.write(`data: ${JSON.stringify(change)}\n\n`));
    return streams.size;
  },
};

http
  .createServer({ keepAliveTimeout: 120_000 }, async (request, response) => {
    const origin = `http://${request.headers.host}`;
    const open = openRoutes[request.url.split("?")[0]];
    const answer = open
      ? json(200, open(origin) ?? null)
      : await protectedRoute(request, response, origin).catch((error) =>
          json(401, {}, { "signature-error": `error=${error.message}` }),
        );
    if (answer) response.writeHead(answer.status, { "content-type": "application/json", ...answer.headers }).end(answer.body);
  })
  .listen(0, "127.0.0.1");
