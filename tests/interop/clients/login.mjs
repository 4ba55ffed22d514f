// The client of login.py on the official TypeScript SDK, 1.x or 2.x: `login.mjs MAJOR ERA URL`.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

// The packages are under target/, where an `import` from this directory would not look.
const require = createRequire(new URL("../../../target/interop/node/", import.meta.url));
const [major, era, url] = process.argv.slice(2);
const sdk1 = (path) => require(`@modelcontextprotocol/sdk/client/${path}.js`);
const { Client, StreamableHTTPClientTransport } =
  major === "1" ? { ...sdk1("index"), ...sdk1("streamableHttp") } : require("@modelcontextprotocol/client");

// Nothing listens here. The browser stops at the redirect that leads to it.
const REDIRECT = "http://127.0.0.1:9/back";
const saved = {};
const authProvider = {
  redirectUrl: REDIRECT,
  clientMetadata: { redirect_uris: [REDIRECT], grant_types: ["authorization_code", "refresh_token"] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  async redirectToAuthorization(page) {
    while (!String(page).startsWith(REDIRECT)) {
      page = (await fetch(page, { redirect: "manual" })).headers.get("location");
    }
    saved.callback = new URL(page).searchParams;
  },
};

const versionNegotiation = { mode: { legacy: "legacy", modern: "auto" }[era] };
const newClient = () => new Client({ name: "agent", version: "1.0.0" }, { versionNegotiation });
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });

const refused = newTransport();
await newClient()
  .connect(refused)
  .catch((error) => {
    if (!saved.callback) throw error;
  });
await refused.finishAuth(major === "1" ? saved.callback.get("code") : saved.callback);

const client = newClient();
await client.connect(newTransport());
for await (const order of createInterface({ input: process.stdin })) {
  const result = await client.callTool({ name: "charge", arguments: { order } });
  console.log(JSON.stringify({ outcome: result.content[0].text }));
}
await client.close();
