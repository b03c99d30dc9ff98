// Lists all that a server has with the official SDK, and prints the names: list-all.js URL.
// The token is in TOKEN.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const client = new Client({ name: "lister", version: "1" });
const requestInit = { headers: { authorization: `Bearer ${process.env.TOKEN}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2]), { requestInit }));
const { tools } = await client.listTools();
const { prompts } = await client.listPrompts();
const { resources } = await client.listResources();
console.log(JSON.stringify([...tools, ...prompts, ...resources].map((item) => item.name)));
await client.close();
