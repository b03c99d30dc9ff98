// The least that a stdio MCP server can do, for timing what stands in front of it.
// `echo` returns its `text`, followed by `fill` bytes of a `shape`. The argument is how many tools to list.
const tools = Array.from({ length: Number(process.argv[2] ?? 1) }, (_, n) => ({
  name: n ? `echo${n}` : "echo",
  description: "Returns the text that it is given, and then as many letters as it is asked for.",
  inputSchema: { type: "object", properties: { text: { type: "string" }, fill: { type: "integer" } } },
}));
const fills = new Map();

function row(n) {
  return JSON.stringify({ n, title: `Row ${n}`, score: n / 8, tags: ["open", "bug"], by: { name: "Zoë", ok: true } });
}

function line(n) {
  return JSON.stringify(`12:00:${n % 60} INFO "GET /größe/${n}" took ${n % 97} ms\tin worker ${n % 8}\n`).slice(1, -1);
}

function repeat(piece, size) {
  const pieces = [];
  for (let total = 0; total < size; total += pieces.at(-1).length) pieces.push(piece(pieces.length));
  return pieces;
}

// Each makes the rest of a result, from within the string of its text.
const shapes = {
  letters: (size) => `${"x".repeat(size)}"}]`,
  lines: (size) => `\\n${repeat(line, size).join("")}"}]`,
  rows: (size) => `"}],"structuredContent":{"rows":[${repeat(row, size)}]}`,
};

function result(method, params) {
  if (method === "tools/call") {
    const { text, fill = 0, shape = "letters" } = params.arguments;
    const start = `{"content":[{"type":"text","text":${JSON.stringify(text).slice(0, -1)}`;
    if (!fill) return [start, "", '"}]}'];
    const key = shape + fill;
    if (!fills.has(key)) fills.set(key, Buffer.from(shapes[shape](fill)));
    return [start, fills.get(key), "}"];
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
