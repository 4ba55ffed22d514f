// The shop of shop.py on the official TypeScript SDK 2.x, over stdio: `shop.mjs DIRECTORY`.

import { appendFileSync, existsSync, readFileSync, unlinkSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

// The packages are under target/, where an `import` from this directory would not look.
const require = createRequire(new URL("../../../target/interop/node/", import.meta.url));
const { McpServer } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");
const { z } = require("zod");

const path = (name) => join(process.argv[2], name);
const lines = (book) => (existsSync(path(book)) ? readFileSync(path(book), "utf8").trimEnd().split("\n") : []);
const append = (book, line) => appendFileSync(path(book), `${line}\n`);

function crashIfTold(moment) {
  if (existsSync(path(moment))) {
    unlinkSync(path(moment));
    process.kill(process.pid, "SIGKILL");
  }
}

serveStdio(() => {
  const shop = new McpServer({ name: "shop", version: "1.0.0" });
  const tool = (name, shape, run) =>
    shop.registerTool(name, { inputSchema: z.object(shape) }, async (args, context) => ({
      content: [{ type: "text", text: await run(args, context) }],
    }));

  tool(
    "describe",
    {
      count: z.int(),
      price: z.number(),
      urgent: z.boolean(),
      label: z.string(),
      tags: z.array(z.string()),
      limit: z.int().nullish(),
    },
    (args) => JSON.stringify(args),
  );
  tool("charge", { order: z.string() }, ({ order }) => {
    crashIfTold("crash-before");
    append("charges", order);
    crashIfTold("crash-after");
    return "charged";
  });
  tool("lookup", { order: z.string() }, ({ order }) =>
    JSON.stringify({ charges: lines("charges").filter((line) => line === order) }),
  );
  tool("invoice", { order: z.string(), idempotency_key: z.string() }, ({ order, idempotency_key }) => {
    if (!lines("keys").includes(idempotency_key)) append("invoices", order);
    append("keys", idempotency_key);
    crashIfTold("crash-after");
    return "invoiced";
  });
  tool("decline", { order: z.string() }, ({ order }) => {
    append("charges", order);
    throw new Error("the receipt could not be printed");
  });
  tool("pack", { steps: z.int(), report: z.boolean() }, async ({ steps, report }, { mcpReq }) => {
    for (let progress = 1; progress <= steps; progress++) {
      await sleep(250);
      const params = { progressToken: mcpReq._meta?.progressToken, progress, total: steps };
      if (report) await mcpReq.notify({ method: "notifications/progress", params });
    }
    return "packed";
  });
  return shop;
});
