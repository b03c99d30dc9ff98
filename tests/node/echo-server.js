// The least that a stdio MCP server can do, for timing what stands in front of it.
// `echo` returns its `text`, followed by `fill` letters. The argument is how many tools to list.
const tools = Array.from({ length: Number(process.argv[2] ?? 1) }, (_, n) => ({
  name: n ? `echo${n}` : "echo",
  description: "Returns the text that it is given, and then as many letters as it is asked for.",
  inputSchema: { type: "object", properties: { text: { type: "string" }, fill: { type: "integer" } } },
}));
const fills = new Map();

function result(method, params) {
  if (method === "tools/call") {
    const { text, fill = 0 } = params.arguments;
    if (!fills.has(fill)) fills.set(fill, Buffer.alloc(fill, "x"));
    const start = `{"content":[{"type":"text","text":${JSON.stringify(text).slice(0, -1)}`;
    return [start, fill ? fills.get(fill) : "", '"}]}'];
  }
  const serverInfo = { name: "echo", version: "1" };
  const greeting = { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo };
  return [JSON.stringify({ initialize: greeting, "tools/list": { tools } }[method] ?? {}), "", ""];
}

let partial = "";
process.stdin.setEncoding("utf8").on("data", (chunk) => {
  const lines = (partial + chunk).split("\n");
  partial = lines.pop();
  let out = "";
  for (const { id, method, params } of lines.map((line) => JSON.parse(line))) {
    if (id === undefined) continue;
    const [start, fill, end] = result(method, params);
    out += `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":${start}`;
    if (fill) {
      process.stdout.write(out);
      process.stdout.write(fill);
      out = "";
    }
    out += `${end}}\n`;
  }
  process.stdout.write(out);
});
