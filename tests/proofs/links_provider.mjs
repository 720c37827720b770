// A chat provider over TLS for links.py. It prints a line when it listens, and one for each request.
import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { createServer } from "node:https";
import { setTimeout as sleep } from "node:timers/promises";

const [host, protocol, key, cert] = process.argv.slice(2);
const WORDS = 20;
// With windows this wide, nothing comes back during an upload.
const WINDOW = 1 << 24;

async function answer(request, response) {
  console.log("request", request.socket.remotePort);
  await sleep(1000 * (request.headers["x-reads-after"] ?? 0));
  const isStream = (await request.toArray()).join("").includes('"stream": true');
  const choice = (part, finish_reason) => JSON.stringify({ choices: [{ ...part, finish_reason }] });
  if (!isStream) {
    await sleep(3000);
    response.writeHead(200, { "content-type": "application/json" });
    response.end(
      choice({ message: { role: "assistant", content: "word ".repeat(WORDS) } }, "stop"),
    );
    return;
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (let word = 0; word < WORDS; word++) {
    response.write(`data: ${choice({ delta: { content: "word " } }, null)}\n\n`);
    await sleep(200);
  }
  response.end(`data: ${choice({ delta: {} }, "stop")}\n\ndata: [DONE]\n\n`);
}

const options = { key: readFileSync(key), cert: readFileSync(cert), requestTimeout: 0 };
const server =
  protocol === "HTTP/2"
    ? createSecureServer({ ...options, settings: { initialWindowSize: WINDOW } })
    : createServer(options);
server.on("session", (session) => session.setLocalWindowSize(WINDOW));
server.on("request", (request, response) => answer(request, response).catch(() => {}));
server.listen(443, host, () => console.log("listening"));
