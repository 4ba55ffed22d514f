"""An agent on the official Python SDK 2.x: `agent.py ERA URL`, or `agent.py ERA COMMAND...`.

It makes one call for each line of stdin, `{"name", "arguments", "timeout_ms", "form"}`, and never retries by
itself. It prints a line for each thing that the SDK tells it: `revision` once, and then for each
call any `progress` and one `outcome`. `agent.mjs` is the same agent on the TypeScript SDKs.
"""

import asyncio
import json
import sys

from mcp import Client, MCPError, StdioServerParameters, types

TIMED_OUT = -32001


def report(**event: object) -> None:
    print(json.dumps(event), flush=True)


async def on_progress(progress: float, total: float | None, message: str | None) -> None:
    report(progress={"progress": progress, "total": total, "message": message})


async def sample(_context: object, _params: types.CreateMessageRequestParams) -> types.CreateMessageResult:
    return types.CreateMessageResult(role="assistant", model="stub", content=types.TextContent(text="a sample"))


async def main(era: str, target: str, *arguments: str) -> None:
    async def elicit(_context: object, _params: types.ElicitRequestParams) -> types.ElicitResult:
        return types.ElicitResult(action="accept", content=call["form"])

    server = target if target.startswith("http://") else StdioServerParameters(command=target, args=list(arguments))
    mode = {"legacy": "legacy", "modern": "auto"}[era]
    async with Client(server, mode=mode, elicitation_callback=elicit, sampling_callback=sample) as client:
        await client.list_tools()
        report(revision=client.protocol_version)
        while line := await asyncio.to_thread(sys.stdin.readline):
            call = json.loads(line)
            try:
                result = await client.call_tool(call["name"], call["arguments"], call["timeout_ms"] / 1000, on_progress)
                report(outcome=result.model_dump(mode="json", by_alias=True, exclude_none=True))
            except MCPError as error:
                report(outcome={"error": "timeout" if error.code == TIMED_OUT else str(error)})


asyncio.run(main(*sys.argv[1:]))
