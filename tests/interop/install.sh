#!/usr/bin/env bash
# Installs the servers, SDKs and agents that the interop tests use, under target/interop.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Both major versions are the one package `mcp`, so each gets an environment of its own.
python_sdk() {
    python3 -m venv "target/interop/$1"
    "target/interop/$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}
python_sdk mcp1 mcp==1.30.0
python_sdk mcp2 mcp==2.4.1
# The last release that gives a tool's own errors the HTTP status of a refusal.
python_sdk mcp23 mcp==2.3.0
python_sdk a2a 'a2a-sdk[http-server,signing]==1.3.0' cryptography==51.0.1 uvicorn==0.58.0
python_sdk grpc 'a2a-sdk[http-server,grpc]==1.3.0' uvicorn==0.58.0
python_sdk acp acp-sdk==1.0.3 'uvicorn<0.36' opentelemetry-sdk==1.36.0 'fastapi<0.117' 'cachetools<6'
python_sdk otlp opentelemetry-proto==1.45.2
python_sdk git mcp-server-git==2026.10.19
python_sdk atlassian --no-compile mcp-atlassian==0.23.1
python_sdk workspace --no-compile workspace-mcp==2.2.1
python_sdk openai openai-agents==0.30.0 mcp==1.30.0
# The tests import little of CrewAI's 700 MB, so the rest is not compiled.
python_sdk crewai --no-compile crewai==1.15.44 mcp==1.30.0

npm install --prefix target/interop/node --save-exact --ignore-scripts --no-audit --no-fund \
    @a2a-js/sdk@1.3.0 \
    @modelcontextprotocol/client@2.6.0 \
    @modelcontextprotocol/conformance@0.2.0-alpha.12 \
    @modelcontextprotocol/sdk@1.32.3 \
    @modelcontextprotocol/server@2.6.0 \
    @modelcontextprotocol/server-everything@2026.8.31 \
    @modelcontextprotocol/server-filesystem@2026.8.31 \
    @modelcontextprotocol/server-memory@2026.8.31 \
    @modelcontextprotocol/server-slack@2025.4.25 \
    @notionhq/notion-mcp-server@2.5.2 \
    @playwright/mcp@0.0.88 \
    @sentry/mcp-server@0.36.0 \
    @supabase/mcp-server-supabase@0.13.0 \
    @zereight/mcp-gitlab@3.5.3 \
    express@5.3.0 \
    zod@4.6.7

# The conformance suite and the coding agents need Node 22. Where the machine's own is older, conda-forge has one.
if [ "$(node --print 'parseInt(process.versions.node)')" -lt 22 ] && [ ! -x target/interop/node22/bin/node ]; then
    micromamba create --yes --quiet --prefix "$PWD/target/interop/node22" --channel conda-forge nodejs=22
fi

# An agent runs only in the tests' sandbox. Install scripts stay off, because opencode's would start it here.
PATH="$PWD/target/interop/node22/bin:$PATH" \
    npm install --prefix target/interop/agents --save-exact --ignore-scripts --no-audit --no-fund \
    @anthropic-ai/claude-code@2.1.358 \
    @google/gemini-cli@0.72.0 \
    @openai/codex@0.177.4 \
    opencode-ai@1.19.5
