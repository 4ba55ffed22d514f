"""An agent on the OpenAI Agents SDK: `openai_agent.py RETRIES SERVER...`, where each is a stdio server's program.

RETRIES is the SDK's `max_retry_attempts`, and its timeout is the default. $OPENAI_BASE_URL names the model.
"""

import asyncio
import contextlib
import sys

from agents import Agent, Runner, set_default_openai_api
from agents.mcp import MCPServerStdio


async def main(retries: str, *programs: str) -> None:
    set_default_openai_api("chat_completions")
    servers = [MCPServerStdio({"command": name}, name=name, max_retry_attempts=int(retries)) for name in programs]
    async with contextlib.AsyncExitStack() as connections:
        for server in servers:
            await connections.enter_async_context(server)
        config = {"include_server_in_tool_names": True}
        await Runner.run(Agent("Cashier", model="gpt-4o", mcp_servers=servers, mcp_config=config), "Charge the orders.")


asyncio.run(main(*sys.argv[1:]))
