// A stdio server on the official SDK with what the conformance suite's server scenarios call.
// `legacy` or `modern` as its argument makes it speak that era alone.
import { randomBytes } from "node:crypto";
import {
  CLIENT_CAPABILITIES_META_KEY,
  McpServer,
  ResourceTemplate,
  acceptedContent,
  completable,
  createRequestStateCodec,
  inputRequired,
} from "@modelcontextprotocol/server";
import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const modern = process.argv[2] === "modern";
const states = createRequestStateCodec({ key: randomBytes(32) });
const bytes = Buffer.from("some bytes").toString("base64");
const image = { type: "image", data: bytes, mimeType: "image/png" };
const words = (text) => ({ type: "text", text });
const said = (text) => ({ content: [words(text)] });
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Embedded" } });
const prompted = (...blocks) => ({ messages: blocks.map((content) => ({ role: "user", content })) });
const form = (properties) => ({ message: "Fill this in", requestedSchema: { type: "object", properties } });
const sample = (text) => ({ messages: [{ role: "user", content: words(text) }], maxTokens: 100 });
const field = (name, type = "string") => inputRequired.elicit(form({ [name]: { type } }));
const titled = (...values) => values.map((value) => ({ const: value, title: value.toUpperCase() }));

async function elicited(context, properties) {
  const { action, content } = await context.mcpReq.elicitInput(form(properties));
  return said(`Elicitation completed: action=${action}, content=${JSON.stringify(content)}`);
}

async function logs(context) {
  for (const step of ["started", "working", "done"]) await context.mcpReq.log("info", step);
  return said("Logged");
}

// A tool that asks for all of `inputRequests` until it has an answer to each.
const needing =
  (inputRequests, stateful = false) =>
  async ({ mcpReq }) => {
    const answers = mcpReq.inputResponses ?? {};
    if (Object.keys(inputRequests).every((key) => key in answers)) return said(`state-ok ${JSON.stringify(answers)}`);
    return inputRequired({ inputRequests, ...(stateful && { requestState: await states.mint({}) }) });
  };

const commonTools = {
  test_simple_text: () => said("Simple"),
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", data: bytes, mimeType: "audio/wav" }] }),
  test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [words("Mixed"), image, embedded("test://mixed")] }),
  test_tool_with_logging: logs,
  test_logging_tool: logs,
  test_error_handling: () => ({ ...said("It failed on purpose"), isError: true }),
  async test_tool_with_progress({ mcpReq }) {
    const progressToken = mcpReq._meta?.progressToken;
    for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
    return said("Done");
  },
};

const legacyTools = {
  test_sampling: async ({ mcpReq }) => said(JSON.stringify(await mcpReq.requestSampling(sample("Hello")))),
  test_elicitation: (context) => elicited(context, { username: { type: "string" }, email: { type: "string" } }),
  test_elicitation_sep1034_defaults: (context) =>
    elicited(context, {
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  test_elicitation_sep1330_enums: (context) =>
    elicited(context, {
      untitledSingle: { type: "string", enum: ["option1", "option2"] },
      titledSingle: { type: "string", oneOf: titled("value1", "value2") },
      legacyEnum: { type: "string", enum: ["opt1", "opt2"], enumNames: ["One", "Two"] },
      untitledMulti: { type: "array", items: { type: "string", enum: ["option1", "option2"] } },
      titledMulti: { type: "array", items: { anyOf: titled("value1", "value2") } },
    }),
};

const [greeting, roots] = [inputRequired.createMessage(sample("Hello")), inputRequired.listRoots()];
const modernTools = (server) => ({
  test_missing_capability: needing({ greeting }),
  test_streaming_elicitation: needing({ user_name: field("name") }),
  test_trigger_tool_change: () => (server.sendToolListChanged(), said("Changed")),
  test_trigger_prompt_change: () => (server.sendPromptListChanged(), said("Changed")),
  test_input_required_result_elicitation({ mcpReq }) {
    const name = acceptedContent(mcpReq.inputResponses, "user_name")?.name;
    return name ? said(`Hello, ${name}!`) : inputRequired({ inputRequests: { user_name: field("name") } });
  },
  test_input_required_result_sampling: needing({ capital_question: greeting }),
  test_input_required_result_list_roots: needing({ client_roots: roots }),
  test_input_required_result_request_state: needing({ confirm: field("ok", "boolean") }, true),
  test_input_required_result_tampered_state: needing({ confirm: field("ok", "boolean") }, true),
  test_input_required_result_multiple_inputs: needing(
    { user_name: field("name"), greeting, client_roots: roots },
    true,
  ),
  async test_input_required_result_multi_round({ mcpReq }) {
    const step = (mcpReq.requestState()?.step ?? 0) + 1;
    if (step > 2) return said("Both steps are done");
    const inputRequests = { [`step${step}`]: field(step === 1 ? "name" : "color") };
    return inputRequired({ inputRequests, requestState: await states.mint({ step }) });
  },
  test_input_required_result_capabilities(context) {
    const { sampling, elicitation } = context.mcpReq.envelope[CLIENT_CAPABILITIES_META_KEY];
    return needing({ ...(sampling && { greeting }), ...(elicitation && { user_name: field("name") }) })(context);
  },
});

function addResources(server) {
  const about = { description: "A resource", mimeType: "text/plain" };
  const text = (uri) => ({ contents: [{ uri: uri.href, mimeType: "text/plain", text: `This is ${uri.href}` }] });
  server.registerResource("text", "test://static-text", about, text);
  server.registerResource("watched", "test://watched-resource", about, text);
  server.registerResource("data", new ResourceTemplate("test://template/{id}/data", { list: undefined }), about, text);
  server.registerResource("binary", "test://static-binary", about, (uri) => ({
    contents: [{ uri: uri.href, mimeType: "image/png", blob: bytes }],
  }));
  if (modern) return;
  for (const method of ["resources/subscribe", "resources/unsubscribe"]) {
    server.server.setRequestHandler(method, () => ({}));
  }
}

function addPrompts(server) {
  const prompt = (name, handler, shape) =>
    server.registerPrompt(name, { description: name, ...(shape && { argsSchema: z.object(shape) }) }, handler);
  prompt("test_simple_prompt", () => prompted(words("Simple")));
  prompt("test_prompt_with_image", () => prompted(image, words("Look")));
  prompt("test_prompt_with_arguments", ({ arg1, arg2 }) => prompted(words(`${arg1} and ${arg2}`)), {
    arg1: completable(z.string(), (start) => [`${start}is`]),
    arg2: z.string(),
  });
  prompt("test_prompt_with_embedded_resource", ({ resourceUri }) => prompted(embedded(resourceUri), words("Read")), {
    resourceUri: z.string(),
  });
  prompt("test_input_required_result_prompt", ({ mcpReq }) =>
    mcpReq.inputResponses
      ? prompted(words("Thanks"))
      : inputRequired({ inputRequests: { user_context: field("context") } }),
  );
}

function build() {
  const capabilities = { logging: {}, resources: { subscribe: true } };
  const options = { capabilities, requestState: { verify: states.verify } };
  const server = new McpServer({ name: "scenarios", version: "1.0.0" }, options);
  for (const [name, tool] of Object.entries({ ...commonTools, ...(modern ? modernTools(server) : legacyTools) })) {
    server.registerTool(name, { description: name }, tool);
  }
  addResources(server);
  addPrompts(server);
  return server;
}

if (modern) serveStdio(build, { legacy: "reject" });
else await build().connect(new StdioServerTransport());
