// Written by `indoubt wrap opencode --guard`. `indoubt unwrap opencode` removes it.
// It runs indoubt's hook around each tool. If the hook cannot be run, the tool goes on.
import { spawn, spawnSync } from "node:child_process";

const COMMAND = [];
const TOOL_TIMEOUT_MS = 600000;
const EVENT_TIMEOUT_MS = 10000;
const MAX_REPLY_CHARACTERS = 64 << 20;

const [program, ...args] = COMMAND;

// Runs the hook, and resolves to its reply. Any failure gives an empty reply.
async function ask(message) {
  try {
    const input = JSON.stringify(message);
    const child = spawn(program, args, { stdio: ["pipe", "pipe", "ignore"], timeout: TOOL_TIMEOUT_MS });
    let reply = "";
    child.stdout.setEncoding("utf8").on("data", (chunk) => {
      if (reply.length > MAX_REPLY_CHARACTERS) child.kill();
      else reply += chunk;
    });
    const code = await new Promise((resolve) => {
      child.on("error", resolve).on("close", resolve);
      child.stdin.on("error", () => {}).end(input);
    });
    return (code === 0 && reply.trim() && JSON.parse(reply)) || {};
  } catch {
    return {};
  }
}

// opencode does not wait for an event handler. Blocking here records the event before the next
// tool starts, and before opencode exits.
function tell(message) {
  try {
    const stdio = ["pipe", "ignore", "ignore"];
    spawnSync(program, args, { input: JSON.stringify(message), stdio, timeout: EVENT_TIMEOUT_MS });
  } catch {}
}

function errorText(error) {
  if (typeof error === "string") return error;
  return [error?.name, error?.data?.message ?? error?.message].filter(Boolean).join(": ");
}

export const Indoubt = async ({ directory }) => {
  let config = {};
  const message = (hook, fields) => ({ hook, directory, servers: Object.keys(config.mcp ?? {}), ...fields });

  return {
    config: async (loaded) => {
      config = loaded ?? {};
    },

    "tool.execute.before": async ({ sessionID, tool, callID }, output) => {
      const reply = await ask(message("tool.execute.before", { sessionID, tool, callID, args: output.args }));
      if (typeof reply.deny === "string") throw new Error(reply.deny);
      if (reply.args && output.args) {
        // opencode keeps its own reference to the object.
        for (const name of Object.keys(output.args)) delete output.args[name];
        Object.assign(output.args, reply.args);
      }
    },

    "tool.execute.after": async ({ sessionID, tool, callID, args }, output) => {
      const { inform } = await ask(message("tool.execute.after", { sessionID, tool, callID, args, output }));
      if (typeof inform !== "string" || !output) return;
      if (Array.isArray(output.content)) output.content.push({ type: "text", text: inform });
      else output.output = `${output.output ?? ""}\n\n${inform}`;
    },

    event: async ({ event }) => {
      const { sessionID, error, part } = event.properties ?? {};
      if (event.type === "session.idle") {
        tell(message(event.type, { sessionID }));
      } else if (event.type === "session.error") {
        tell(message(event.type, { sessionID, error: errorText(error) }));
      } else if (event.type === "message.part.updated" && part?.type === "tool" && part.state?.status === "error") {
        const { sessionID, tool, callID, state } = part;
        tell(message("tool.error", { sessionID, tool, callID, args: state.input, error: errorText(state.error) }));
      }
    },
  };
};
