// An MCP server that does as little as it can, so that a benchmark measures the bridge before it.
// Prints its port. Arguments: "json" or "sse", and for https a PEM file with the certificate and key.
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";

const [form, pemFile] = process.argv.slice(2);
const greeting = { capabilities: { tools: {} }, serverInfo: { name: "bench", version: "1" } };
const [type, before, after] =
  form === "sse" ? ["text/event-stream", "event: message\ndata: ", "\n\n"] : ["application/json", "", ""];
const fillers = {};

function filler(size) {
  return (fillers[size] ??= Buffer.from(JSON.stringify({ content: [{ type: "text", text: "x".repeat(size) }] })));
}

function answer(response, { id, method, params }) {
  if (id === undefined) return response.writeHead(202).end();
  const result =
    method === "initialize"
      ? Buffer.from(JSON.stringify({ ...greeting, protocolVersion: params.protocolVersion }))
      : filler(params?.arguments?.size ?? 0);
  const start = `${before}{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":`;
  const length = start.length + result.length + 1 + after.length;
  response.writeHead(200, { "content-type": type, "content-length": length }).cork();
  response.write(start);
  response.write(result);
  response.end(`}${after}`);
}

function serve(request, response) {
  if (request.method !== "POST") return response.writeHead(request.url === "/mcp" ? 405 : 404).end();
  let body = "";
  request.on("data", (chunk) => (body += chunk)).on("end", () => answer(response, JSON.parse(body)));
}

const pem = pemFile && readFileSync(pemFile);
const server = pem ? https.createServer({ key: pem, cert: pem }, serve) : http.createServer(serve);
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
