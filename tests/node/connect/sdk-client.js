// The SDK's client on `broker connect`. Arguments: the program, the server's URL, and the era to speak.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [command, url, era] = process.argv.slice(2);
const versionNegotiation = { mode: era === "modern" ? { pin: "2026-07-28" } : "legacy" };
const client = new Client({ name: "test", version: "1" }, { versionNegotiation });
await client.connect(new StdioClientTransport({ command, args: ["connect", url], env: process.env }));
const { tools } = await client.listTools();
const { content } = await client.callTool({ name: "echo", arguments: { message: "héllo ✓" } });
const version = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ version, tools: tools.map((tool) => tool.name), text: content[0].text }));
await client.close();
