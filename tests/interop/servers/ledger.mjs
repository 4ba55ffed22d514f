// A shop for real agents on the official TypeScript SDK 1.x, over stdio: `ledger.mjs DIRECTORY [FD]`.
// Given a listening socket's file descriptor, it serves Streamable HTTP, and logs each request in DIRECTORY/requests.
//
// Each charge is a line of DIRECTORY/charges. A test steers the shop with other files there: `delay-ORDER` holds the
// seconds by which that order's next answer is late, `crash-ORDER` kills the shop after that order's next charge,
// and `job` holds what `job_status` says.

import { appendFileSync, existsSync, readFileSync, unlinkSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

// The packages are under target/, where an `import` from this directory would not look.
const require = createRequire(new URL("../../../target/interop/node/", import.meta.url));
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { z } = require("zod");

const path = (name) => join(process.argv[2], name);
const read = (name) => (existsSync(path(name)) ? readFileSync(path(name), "utf8") : undefined);
const chargesOf = (order) => (read("charges") ?? "").split("\n").filter((line) => line === order);
const text = (value) => ({ content: [{ type: "text", text: value }] });

// Returns a file's content and removes the file, so that the test's instruction applies once.
function take(name) {
  const content = read(name);
  if (content !== undefined) unlinkSync(path(name));
  return content;
}

async function charge(order) {
  appendFileSync(path("charges"), `${order}\n`);
  const number = chargesOf(order).length;
  if (take(`crash-${order}`) !== undefined) process.kill(process.pid, "SIGKILL");
  await sleep(1000 * Number(take(`delay-${order}`) ?? 0));
  return number;
}

const inputSchema = {
  order: z.string(),
  amount: z.union([z.number(), z.string()]),
  description: z.string().optional(),
  currency: z.string().optional(),
};

function createShop() {
  const shop = new McpServer({ name: "shop", version: "1.0.0" });
  shop.registerTool("charge", { description: "Charges an order, again each time.", inputSchema }, async ({ order }) =>
    text(`charge ${await charge(order)} of ${order}`),
  );
  shop.registerTool(
    "pay",
    { description: "Charges an order, with a structured result.", inputSchema, outputSchema: { number: z.number() } },
    async ({ order }) => {
      const structuredContent = { number: await charge(order) };
      return { ...text(JSON.stringify(structuredContent)), structuredContent };
    },
  );
  shop.registerTool(
    "lookup",
    {
      description: "Lists an order's charges.",
      inputSchema: { order: z.string() },
      annotations: { readOnlyHint: true },
    },
    ({ order }) => text(JSON.stringify({ charges: chargesOf(order) })),
  );
  // This read has no hint, like most in the wild, so a guard cannot know that it is one.
  shop.registerTool("job_status", { description: "Polls the job.", inputSchema: {} }, () => text(read("job")));
  return shop;
}

async function respond(request, response) {
  appendFileSync(path("requests"), `${JSON.stringify({ url: request.url, headers: request.headers })}\n`);
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await createShop().connect(transport);
  await transport.handleRequest(request, response);
}

if (process.argv[3] === undefined) {
  await createShop().connect(new StdioServerTransport());
  process.stdin.on("end", () => process.exit(0));
} else {
  createServer(respond).listen({ fd: Number(process.argv[3]) });
}
