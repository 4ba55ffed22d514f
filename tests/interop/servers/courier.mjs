// The courier of courier.py on the official JavaScript A2A SDK: `courier.mjs DIRECTORY SOCKET`, reached at $ORIGIN.

import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

// The packages are under target/, where an `import` from this directory would not look.
const require = createRequire(new URL("../../../target/interop/node/", import.meta.url));
const { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } = require("@a2a-js/sdk");
const { RequestMalformedError } = require("@a2a-js/sdk/errors");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { agentCardHandler, jsonRpcHandler, restHandler } = require("@a2a-js/sdk/server/express");
const express = require("express");

const [books, socket] = process.argv.slice(2);
const WORDS = ["one ", "two ", "three ", "four ", "five ", "six"];
const LABEL = [
  { text: "Größe: 📦" },
  { data: { order: "A-17", fragile: true } },
  {
    raw: Buffer.from([...Array(256).keys()]).toString("base64"),
    filename: "label.bin",
    mediaType: "application/octet-stream",
  },
  { url: "https://courier.example/map.png", mediaType: "image/png" },
];

const note = (book, entry) => appendFileSync(join(books, book), `${JSON.stringify(entry)}\n`);
const say = (text) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });

/** The context of each task that has not been cancelled. */
const contexts = new Map();

function report(bus, taskId, state, message) {
  const status = { state: `TASK_STATE_${state}`, message, timestamp: new Date().toISOString() };
  const event = TaskStatusUpdateEvent.fromJSON({ taskId, contextId: contexts.get(taskId), status });
  bus.publish(AgentEvent.statusUpdate(event));
}

const courier = {
  async execute({ taskId, contextId, task, userMessage, request }, bus) {
    const message = Message.toJSON(userMessage);
    note("runs", { task: taskId, message, metadata: request.metadata ?? {} });
    const text = message.parts[0].text;
    const verb = text.split(" ")[0];
    if (verb === "hello") return bus.publish(AgentEvent.message(Message.fromJSON(say("hello yourself"))));
    if (verb === "refuse") throw new RequestMalformedError("no such street");

    const add = (artifactId, parts, flags) => {
      const artifact = { artifactId, name: artifactId, parts };
      const event = TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, ...flags });
      bus.publish(AgentEvent.artifactUpdate(event));
    };
    contexts.set(taskId, contextId);
    const status = { state: "TASK_STATE_SUBMITTED" };
    bus.publish(AgentEvent.task(task ?? Task.fromJSON({ id: taskId, contextId, status, history: [message] })));
    report(bus, taskId, "WORKING");
    if (verb === "crash") throw new Error("the van broke down");
    if (verb === "ask") return report(bus, taskId, "INPUT_REQUIRED", say("Where to?"));
    if (verb === "label") {
      add("label", LABEL);
    } else if (verb === "count") {
      for (const [index, word] of WORDS.entries()) {
        while (index === 3 && contexts.has(taskId) && !existsSync(join(books, `go-${taskId}`))) await sleep(20);
        if (!contexts.has(taskId)) return;
        add("count", [{ text: word }], { append: index > 0, lastChunk: index === 5 });
      }
    } else {
      add("receipt", [{ text: `done: ${text}` }]);
    }
    report(bus, taskId, "COMPLETED");
    note("finishes", taskId);
  },

  async cancelTask(taskId, bus) {
    note("cancels", taskId);
    report(bus, taskId, "CANCELED");
    contexts.delete(taskId);
  },
};

function card(name, ...skills) {
  const base = `${process.env.ORIGIN}/${name}`;
  const schemes = {
    token: { httpAuthSecurityScheme: { scheme: "Bearer" } },
    key: { apiKeySecurityScheme: { name: "X-Courier-Pass", location: "header" } },
  };
  return AgentCard.fromJSON({
    name: "Courier",
    description: "Ships parcels.",
    version: "1.2.3",
    supportedInterfaces: ["1.0", "0.3"].flatMap((protocolVersion) => [
      { url: `${base}/rpc`, protocolBinding: "JSONRPC", protocolVersion },
      { url: `${base}/rest`, protocolBinding: "HTTP+JSON", protocolVersion },
    ]),
    capabilities: { streaming: name !== "polling", extendedAgentCard: name === "private" },
    securitySchemes: name === "private" ? schemes : {},
    defaultInputModes: ["*/*"],
    defaultOutputModes: ["*/*"],
    skills: skills.map((id) => ({ id, name: id, description: id, tags: [id] })),
  });
}

const isKnown = ({ headers }) =>
  headers.authorization === "Bearer t0ken-9f2" || headers["x-courier-pass"] === "k3y-7c1";
const userBuilder = async (request) => ({ isAuthenticated: isKnown(request), userName: "" });
const legacyCompat = { enabled: true };

const app = express();
app.use(["/private/rpc", "/private/rest"], (request, response, next) =>
  isKnown(request) ? next() : response.status(401).send("Who is there?"),
);
for (const name of ["streaming", "polling", "private"]) {
  const [store, extended, defaults] = [new InMemoryTaskStore(), card(name, "ship", "insure"), Array(3)];
  const requestHandler = new DefaultRequestHandler(card(name, "ship"), store, courier, ...defaults, extended);
  const cardHandler = agentCardHandler({ agentCardProvider: requestHandler, legacyCompat });
  app.use(`/${name}/.well-known/agent-card.json`, cardHandler);
  app.use(`/${name}/rpc`, jsonRpcHandler({ requestHandler, userBuilder, legacyCompat }));
  app.use(`/${name}/rest`, restHandler({ requestHandler, userBuilder, legacyCompat }));
}
// The SDK logs a stack for each error that the tests provoke.
console.error = console.warn = () => {};
app.listen(socket);
