// The agent of agent.py on the official TypeScript SDK, 1.x or 2.x: `agent.mjs MAJOR ERA URL|COMMAND...`.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

// The packages are under target/, where an `import` from this directory would not look.
const require = createRequire(new URL("../../../target/interop/node/", import.meta.url));
const [major, era, target, ...args] = process.argv.slice(2);

const info = { name: "agent", version: "1.0.0" };
const capabilities = { elicitation: {}, sampling: {} };
const report = (event) => console.log(JSON.stringify(event));

function sdk1() {
  const load = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
  const types = load("types");
  const client = new (load("client/index").Client)(info, { capabilities });
  return {
    client,
    Stdio: load("client/stdio").StdioClientTransport,
    Http: target.endsWith("/sse")
      ? load("client/sse").SSEClientTransport
      : load("client/streamableHttp").StreamableHTTPClientTransport,
    elicitation: types.ElicitRequestSchema,
    sampling: types.CreateMessageRequestSchema,
    timedOut: types.ErrorCode.RequestTimeout,
    call: (params, options) => client.callTool(params, undefined, options),
    // This client has no way to ask which revision was agreed, and offers only its latest.
    revision: () => types.LATEST_PROTOCOL_VERSION,
  };
}

function sdk2() {
  const { Client, StreamableHTTPClientTransport, SdkErrorCode } = require("@modelcontextprotocol/client");
  const versionNegotiation = { mode: { legacy: "legacy", modern: "auto" }[era] };
  const client = new Client(info, { capabilities, versionNegotiation });
  return {
    client,
    Stdio: require("@modelcontextprotocol/client/stdio").StdioClientTransport,
    Http: StreamableHTTPClientTransport,
    elicitation: "elicitation/create",
    sampling: "sampling/createMessage",
    timedOut: SdkErrorCode.RequestTimeout,
    call: (params, options) => client.callTool(params, options),
    revision: () => client.getNegotiatedProtocolVersion(),
  };
}

const { client, ...sdk } = { 1: sdk1, 2: sdk2 }[major]();
let content;
client.setRequestHandler(sdk.elicitation, () => ({ action: "accept", content }));
client.setRequestHandler(sdk.sampling, () => ({
  role: "assistant",
  model: "stub",
  content: { type: "text", text: "a sample" },
}));

const isUrl = target.startsWith("http://");
await client.connect(isUrl ? new sdk.Http(new URL(target)) : new sdk.Stdio({ command: target, args }));
await client.listTools();
report({ revision: sdk.revision() });

for await (const line of createInterface({ input: process.stdin })) {
  const { timeout_ms: timeout, form, ...params } = JSON.parse(line);
  content = form;
  const outcome = await sdk
    .call(params, { timeout, onprogress: (progress) => report({ progress }) })
    .catch((error) => ({ error: error.code === sdk.timedOut ? "timeout" : String(error) }));
  report({ outcome });
}
await client.close();
