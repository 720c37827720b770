// A server with what the conformance suite asks for, on the official SDK.
// Arguments: "stdio", or PORT, or PORT COMMAND... to put a stdio server on that port.
import { setTimeout as sleep } from "node:timers/promises";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { ResultSchema } from "@modelcontextprotocol/sdk/types.js";

const text = (text) => ({ type: "text", text });
const media = (type, mimeType) => ({ type, mimeType, data: "AAAA" });
const image = media("image", "image/png");
const file = (uri) => ({ uri, mimeType: "text/plain", text: `This is ${uri}` });
const embedded = (uri) => ({ type: "resource", resource: file(uri) });
const choices = ["a", "b", "c"];
const titled = choices.map((value) => ({ const: value, title: value }));

async function ask({ sendRequest }, method, params) {
  return [text(JSON.stringify(await sendRequest({ method, params }, ResultSchema)))];
}

function elicit(extra, properties) {
  const requestedSchema = { type: "object", properties };
  return ask(extra, "elicitation/create", { message: "Well?", requestedSchema });
}

async function thrice({ sendNotification }, method, params) {
  for (const step of [0, 50, 100]) {
    await sendNotification({ method, params: params(step) });
    await sleep(50);
  }
  return [text("done")];
}

const tools = {
  test_simple_text: () => [text("hello")],
  test_image_content: () => [image],
  test_audio_content: () => [media("audio", "audio/wav")],
  test_embedded_resource: () => [embedded("test://embedded-resource")],
  test_multiple_content_types: () => [text("three"), image, embedded("test://mixed")],
  test_error_handling: () => [text("it failed")],
  json_schema_2020_12_tool: () => [],
  test_tool_with_logging: (extra) =>
    thrice(extra, "notifications/message", (data) => ({ level: "info", data })),
  test_tool_with_progress: (extra) =>
    thrice(extra, "notifications/progress", (progress) => ({ ...extra._meta, progress })),
  test_sampling: (extra) =>
    ask(extra, "sampling/createMessage", {
      messages: [{ role: "user", content: text("Well?") }],
      maxTokens: 9,
    }),
  test_elicitation: (extra) => elicit(extra, { username: { type: "string" } }),
  test_elicitation_sep1034_defaults: (extra) =>
    elicit(extra, {
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  test_elicitation_sep1330_enums: (extra) =>
    elicit(extra, {
      untitledSingle: { type: "string", enum: choices },
      titledSingle: { type: "string", oneOf: titled },
      legacyEnum: { type: "string", enum: choices, enumNames: choices },
      untitledMulti: { type: "array", items: { type: "string", enum: choices } },
      titledMulti: { type: "array", items: { anyOf: titled } },
    }),
  async test_reconnection({ closeSSEStream }) {
    closeSSEStream?.();
    await sleep(100);
    return [text("back")];
  },
};
const inputSchema = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { type: "object" } },
  properties: { address: { $ref: "#/$defs/address" } },
  additionalProperties: false,
};
const prompts = {
  test_simple_prompt: () => text("hello"),
  test_prompt_with_arguments: ({ arg1, arg2 }) => text(`${arg1} and ${arg2}`),
  test_prompt_with_embedded_resource: ({ resourceUri }) => embedded(resourceUri),
  test_prompt_with_image: () => image,
};
const listed = (table, more) =>
  Object.keys(table).map((name) => ({ name, description: name, ...more }));

const methods = {
  "tools/list": () => ({ tools: listed(tools, { inputSchema }) }),
  "tools/call": async ({ name }, extra) => ({
    content: await tools[name](extra),
    isError: name === "test_error_handling",
  }),
  "prompts/list": () => ({ prompts: listed(prompts) }),
  "prompts/get": (params) => ({
    messages: [{ role: "user", content: prompts[params.name](params.arguments) }],
  }),
  "resources/list": () => ({ resources: listed({ text: 0 }, { uri: "test://static-text" }) }),
  "resources/read": ({ uri }) => ({
    contents: [uri.endsWith("binary") ? { uri, mimeType: "image/png", blob: "AAAA" } : file(uri)],
  }),
  "resources/subscribe": () => ({}),
  "resources/unsubscribe": () => ({}),
  "completion/complete": () => ({ completion: { values: [] } }),
};

function serve(transport) {
  const capabilities = { tools: {}, prompts: {}, resources: { subscribe: true }, logging: {} };
  const server = new Server({ name: "proof", version: "1" }, { capabilities });
  server.fallbackRequestHandler = async ({ method, params }, extra) =>
    methods[method](params, extra);
  return server.connect(transport);
}

// What the stdio server says goes on the stream of the latest open request.
function bridge(transport, [command, ...args]) {
  const child = new StdioClientTransport({ command, args });
  let open = [];
  transport.onmessage = (message) => {
    if (message.method && "id" in message) open.push(message.id);
    child.send(message);
  };
  child.onmessage = (message) => {
    if (!message.method) open = open.filter((id) => id !== message.id);
    transport.send(message, { relatedRequestId: open.at(-1) }).catch(() => {});
  };
  return child.start();
}

function eventStore() {
  const events = [];
  return {
    storeEvent: async (stream, message) => String(events.push({ stream, message })),
    async replayEventsAfter(last, { send }) {
      const { stream } = events[last - 1];
      for (const [index, event] of events.entries()) {
        if (index >= last && event.stream === stream) await send(String(index + 1), event.message);
      }
      return stream;
    },
  };
}

const [port, ...command] = process.argv.slice(2);
const sessions = new Map();

async function newSession() {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: () => crypto.randomUUID(),
    onsessioninitialized: (id) => sessions.set(id, transport),
    eventStore: eventStore(),
    retryInterval: 200,
  });
  await (command.length ? bridge(transport, command) : serve(transport));
  return transport;
}

if (port === "stdio") {
  await serve(new StdioServerTransport());
} else {
  const app = createMcpExpressApp();
  app.get("/ready", (_, response) => response.end());
  app.all("/mcp", async (request, response) => {
    const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
    await transport.handleRequest(request, response, request.body);
  });
  app.listen(port, "127.0.0.1");
}
