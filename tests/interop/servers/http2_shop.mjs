// An MCP server in TLS and HTTP/2 alone, on Node's own implementation. Usage: http2_shop.mjs CERTIFICATE KEY
// It prints its port. `put` runs an order, and answers with the orders so far and the number of its connection.
// The first time, the order `goaway` ends the connection instead, `refuse` is refused, and `lose` runs with no answer.
import { readFileSync } from "node:fs";
import { constants, createSecureServer } from "node:http2";
import { text } from "node:stream/consumers";

const [cert, key] = process.argv.slice(2).map((path) => readFileSync(path));
const orders = [];
const seen = new Set();
let connections = 0;

const server = createSecureServer({ cert, key }).on("session", (session) => {
  const connection = ++connections;
  session.on("error", () => {});
  session.on("stream", async (stream, headers) => {
    stream.on("error", () => {});
    const reply = (status, body) => {
      stream.respond({ ":status": status, "content-type": "application/json" });
      stream.end(body);
    };
    if (headers[":method"] !== "POST") return reply(405);
    const { id, method, params } = JSON.parse(await text(stream.iterator({ destroyOnReturn: false })));
    const answer = (result) => reply(200, JSON.stringify({ jsonrpc: "2.0", id, result }));
    if (id === undefined) return reply(202);
    if (method === "initialize") return answer({ protocolVersion: "2025-11-25", capabilities: { tools: {} } });
    if (method === "tools/list") return answer({ tools: [{ name: "put", inputSchema: { type: "object" } }] });
    if (method !== "tools/call") return reply(400);

    const { order } = params.arguments;
    const trouble = seen.has(order) ? null : order;
    seen.add(order);
    // Node cannot say that it processed no stream at all.
    if (trouble === "goaway" && stream.id > 1) return session.goaway(constants.NGHTTP2_NO_ERROR, stream.id - 2);
    if (trouble === "goaway" || trouble === "refuse") return stream.close(constants.NGHTTP2_REFUSED_STREAM);
    orders.push(order);
    if (trouble === "lose") return stream.close(constants.NGHTTP2_INTERNAL_ERROR);
    answer({ content: [{ type: "text", text: JSON.stringify({ orders, connection }) }] });
  });
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
