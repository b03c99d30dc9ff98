// An official client that knows only a URL: oauth-client.js 1|2 URL TOOL.
// Prints the page that its user must open, and later the tools and the result of one call.
import { once } from "node:events";
import { createServer } from "node:http";

const [generation, url, tool] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  generation === "2"
    ? await import("@modelcontextprotocol/client")
    : {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      };

const listener = createServer((_, response) => response.end("Signed in")).listen(0, "127.0.0.1");
await once(listener, "listening");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: "TypeScript client",
    redirect_uris: [redirectUrl],
    token_endpoint_auth_method: generation === "2" ? "none" : "client_secret_basic",
  },
  redirectToAuthorization: (page) => console.log(page.href),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  let kept;
  authProvider[name] = () => kept;
  authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (kept = value);
}

const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = () => new Client({ name: "test", version: "1" });
const [refused, callback] = [transport(), once(listener, "request")];
await client().connect(refused).then(
  () => Promise.reject(new Error("let in without a token")),
  (error) => /Unauthorized/.test(error.message) || Promise.reject(error),
);
const answer = new URL((await callback)[0].url, redirectUrl).searchParams;
await refused.finishAuth(generation === "2" ? answer : answer.get("code"));

const admitted = client();
await admitted.connect(transport());
const { tools } = await admitted.listTools();
const { content } = await admitted.callTool({ name: tool, arguments: { text: "hello" } });
console.log(JSON.stringify({ tools: tools.map(({ name }) => name), text: content[0].text }));
await admitted.close();
listener.close();
