// URL: a client on the official SDK that calls each of a server's tools once.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const capabilities = { elicitation: { form: { applyDefaults: true } } };
const client = new Client({ name: "proof", version: "1" }, { capabilities });
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: {} }));
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));
for (const { name } of (await client.listTools()).tools) {
  await client.callTool({ name, arguments: { a: 1, b: 2 } });
}
await client.close();
