// Uses endpoints with an official client: gateway-client.js 1|2 JOBS. The token is in TOKEN.
// JOBS is a JSON list of {url, calls}. Prints, for each, the revision, tools, results and progress.
const second = process.argv[2] === "2";
const { Client, StreamableHTTPClientTransport } = second
  ? await import("@modelcontextprotocol/client")
  : {
      ...(await import("@modelcontextprotocol/sdk/client/index.js")),
      ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
    };
const types = second ? {} : await import("@modelcontextprotocol/sdk/types.js");

async function work({ url, calls }) {
  const options = { capabilities: { sampling: {} }, versionNegotiation: { mode: "auto" } };
  const client = new Client({ name: "test", version: "1" }, options);
  const sampled = { model: "none", role: "assistant", content: { type: "text", text: "from the client" } };
  client.setRequestHandler(types.CreateMessageRequestSchema ?? "sampling/createMessage", () => sampled);
  const requestInit = { headers: { authorization: `Bearer ${process.env.TOKEN}` } };
  const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
  await client.connect(transport);
  const { tools } = await client.listTools();
  const report = { version: transport.protocolVersion, tools: tools.map(({ name }) => name), results: [], progress: 0 };
  const watch = { onprogress: () => report.progress++ };
  for (const call of calls) {
    report.results.push(JSON.stringify(await client.callTool(call, ...(second ? [watch] : [undefined, watch]))));
  }
  await client.close();
  return report;
}

const reports = [];
for (const job of JSON.parse(process.argv[3])) reports.push(await work(job));
console.log(JSON.stringify(reports));
