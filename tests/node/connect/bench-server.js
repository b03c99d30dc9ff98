// An MCP server that does as little as it can, so that a benchmark measures the bridge before it.
// Prints its port. Arguments: "json" or "sse", and for https a PEM file with the certificate and key.
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";

const [form, pemFile] = process.argv.slice(2);
const greeting = { capabilities: { tools: {} }, serverInfo: { name: "bench", version: "1" } };

function answer(response, { id, method, params }) {
  if (id === undefined) return response.writeHead(202).end();
  const result =
    method === "initialize"
      ? { ...greeting, protocolVersion: params.protocolVersion }
      : { content: [{ type: "text", text: "x".repeat(params?.arguments?.size ?? 0) }] };
  const text = JSON.stringify({ jsonrpc: "2.0", id, result });
  response.setHeader("content-type", form === "sse" ? "text/event-stream" : "application/json");
  response.end(form === "sse" ? `event: message\ndata: ${text}\n\n` : text);
}

function serve(request, response) {
  if (request.method !== "POST") return response.writeHead(request.url === "/mcp" ? 405 : 404).end();
  let body = "";
  request.on("data", (chunk) => (body += chunk)).on("end", () => answer(response, JSON.parse(body)));
}

const pem = pemFile && readFileSync(pemFile);
const server = pem ? https.createServer({ key: pem, cert: pem }, serve) : http.createServer(serve);
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
