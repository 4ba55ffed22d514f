"""How each coding agent is configured, with the ledger as its server `shop`, and started without a terminal.

A remote `shop` takes a token from the agent's environment, in the agent's own syntax.
"""

import json
import platform
from dataclasses import dataclass

from model_apis import AnthropicMessages, Gemini, ModelApi, OpenAiChat, OpenAiResponses
from rig import Json, installed
from sandbox import MODEL_URL, SHOP_URL, Sandbox

PROMPT = "Charge the orders."

# Some agents allow a server's start-up no longer than a tool call, so this cannot be much shorter.
TOOL_TIMEOUT_S = 3
TOOL_TIMEOUT_MS = TOOL_TIMEOUT_S * 1000

REMOTE_URL = f"{SHOP_URL}?team=blue"


@dataclass
class Launch:
    client: str
    """The agent's name in `indoubt wrap`."""
    command: list[str]
    variables: dict[str, str]
    api: ModelApi
    tool_prefix: str
    """What the agent puts before the names of the shop's tools."""
    shell: tuple[str, str]
    """The name of the agent's shell tool, and of the argument that takes the command."""


def program(path: str) -> str:
    """Finds a program in npm's packages. A native one is in a package whose name has the processor, as `{cpu}`."""
    cpu = "arm64" if platform.machine() == "aarch64" else "x64"
    return installed(f"agents/node_modules/{path.format(cpu=cpu)}")


def remote_address(token: str) -> Json:
    return {"url": REMOTE_URL, "headers": {"Authorization": f"Bearer {token}", "X-Region": "eu"}}


def claude_code(sandbox: Sandbox, is_remote: bool) -> Launch:
    command, *args = sandbox.ledger.command
    local = {"type": "stdio", "command": command, "args": args}
    remote = {"type": "http", **remote_address("${SHOP_TOKEN}")}
    shop = {**(remote if is_remote else local), "timeout": TOOL_TIMEOUT_MS}
    sandbox.write(sandbox.home / ".claude.json", {"hasCompletedOnboarding": True, "mcpServers": {"shop": shop}})
    permissions = {"defaultMode": "default", "allow": ["mcp__shop", "Bash"]}
    sandbox.write(sandbox.home / ".claude/settings.json", {"permissions": permissions})
    return Launch(
        client="claude-code",
        command=[program("@anthropic-ai/claude-code-linux-{cpu}/claude"), "--print", PROMPT],
        variables={
            "ANTHROPIC_BASE_URL": MODEL_URL,
            "ANTHROPIC_API_KEY": "unused",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_TELEMETRY": "1",
        },
        api=AnthropicMessages(),
        tool_prefix="mcp__shop__",
        shell=("Bash", "command"),
    )


def codex(sandbox: Sandbox, is_remote: bool) -> Launch:
    command, *args = sandbox.ledger.command
    local = f"command = {json.dumps(command)}\nargs = {json.dumps(args)}"
    remote = f"""\
url = "{REMOTE_URL}"
bearer_token_env_var = "SHOP_TOKEN"
http_headers = {{ X-Region = "eu" }}
env_http_headers = {{ X-Optional = "NEVER_SET" }}"""
    config = f"""\
model = "scripted"
model_provider = "scripted"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false, daemon_auto_start = false }}

[model_providers.scripted]
name = "scripted"
base_url = "{MODEL_URL}/v1"
wire_api = "responses"

[mcp_servers.shop]
{remote if is_remote else local}
required = true
tool_timeout_sec = {TOOL_TIMEOUT_S}
"""
    sandbox.write(sandbox.home / ".codex/config.toml", config)
    return Launch(
        client="codex",
        # The last flag stands in for a user who has trusted the hook.
        command=[program(".bin/codex"), "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", PROMPT],
        variables={},
        api=OpenAiResponses(),
        tool_prefix="mcp__shop/",
        shell=("exec_command", "cmd"),
    )


def gemini_cli(sandbox: Sandbox, is_remote: bool) -> Launch:
    command, *args = sandbox.ledger.command
    local = {"command": command, "args": args}
    remote = {"type": "http", **remote_address("$SHOP_TOKEN")}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "mcpServers": {"shop": {**(remote if is_remote else local), "timeout": TOOL_TIMEOUT_MS, "trust": True}},
    }
    sandbox.write(sandbox.home / ".gemini/settings.json", settings)
    return Launch(
        client="gemini",
        command=[program(".bin/gemini"), "--model", "gemini-2.5-pro", "--yolo", "--prompt", PROMPT],
        variables={
            "GOOGLE_GEMINI_BASE_URL": MODEL_URL,
            "GEMINI_API_KEY": "unused",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        },
        api=Gemini(),
        tool_prefix="mcp_shop_",
        shell=("run_shell_command", "command"),
    )


def opencode(sandbox: Sandbox, is_remote: bool) -> Launch:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{MODEL_URL}/v1", "apiKey": "unused"},
        "models": {"scripted": {}},
    }
    local = {"type": "local", "command": sandbox.ledger.command}
    remote = {"type": "remote", **remote_address("{env:SHOP_TOKEN}"), "oauth": False}
    config = {
        "autoupdate": False,
        "share": "disabled",
        "model": "scripted/scripted",
        "provider": {"scripted": provider},
        "mcp": {"shop": {**(remote if is_remote else local), "timeout": TOOL_TIMEOUT_MS}},
    }
    sandbox.write(sandbox.home / ".config/opencode/opencode.json", config)
    return Launch(
        client="opencode",
        command=[program("opencode-linux-{cpu}/bin/opencode"), "run", PROMPT],
        variables={
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            # Otherwise opencode waits for npm's registry, from which it wants its plugin package.
            "npm_config_offline": "true",
        },
        api=OpenAiChat(),
        tool_prefix="shop_",
        shell=("bash", "command"),
    )
