// The sender of sender.py on the official JavaScript A2A SDK.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

// The packages are under target/, where an `import` from this directory would not look.
const require = createRequire(new URL("../../../target/interop/node/", import.meta.url));
const { AgentCard, Message, SendMessageRequest, StreamResponse, Task } = require("@a2a-js/sdk");
const sdk = require("@a2a-js/sdk/client");

const report = (event) => console.log(JSON.stringify(event));
const options = { legacyCompat: { enabled: true } };
const transports = [new sdk.JsonRpcTransportFactory(options), new sdk.RestTransportFactory(options)];

async function send({ url, version, binding, streams, message }, signal) {
  const card = AgentCard.fromJSON(await new sdk.DefaultAgentCardResolver().resolve(`${url}/`));
  const isWanted = (it) => it.protocolVersion === version && it.protocolBinding === binding;
  card.supportedInterfaces = card.supportedInterfaces.filter(isWanted);
  const client = await new sdk.ClientFactory({ transports }).createFromAgentCard(card);
  const request = SendMessageRequest.fromJSON({ message });
  if (streams) {
    const events = client.sendMessageStream(request, { signal });
    for await (const event of events) report({ event: StreamResponse.toJSON(event) });
  } else {
    const result = await client.sendMessage(request, { signal });
    report({ event: "messageId" in result ? { message: Message.toJSON(result) } : { task: Task.toJSON(result) } });
  }
}

let timeout;
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order) {
    timeout = new AbortController();
    send(order, timeout.signal).then(
      () => report({ outcome: "ended" }),
      (error) => report({ outcome: error.name === "TimeoutError" ? "timeout" : String(error) }),
    );
  } else {
    timeout.abort(new DOMException("out of time", "TimeoutError"));
  }
}
