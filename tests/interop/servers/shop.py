"""A shop on the official Python SDK, 1.x or 2.x: `shop.py DIRECTORY [SOCKET]`.

Its effects are lines in files in DIRECTORY, where a test can count them. It speaks stdio, or
Streamable HTTP on the Unix socket SOCKET, or HTTP+SSE there if $TRANSPORT is `sse`.
`shop.mjs` is the same shop on the TypeScript SDK.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

import uvicorn
from mcp.types import ToolAnnotations

try:
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp.exceptions import ToolError

DIRECTORY = Path(sys.argv[1])
shop = MCPServer("shop", log_level="WARNING")


def lines(book: str) -> list[str]:
    path = DIRECTORY / book
    return path.read_text().splitlines() if path.exists() else []


def append(book: str, line: str) -> None:
    with (DIRECTORY / book).open("a") as file:
        print(line, file=file)


def crash_if_told(moment: str) -> None:
    """Dies if the test left a file of this name, which it takes away so that it dies only once."""
    order = DIRECTORY / moment
    if order.exists():
        order.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def stall_if_told() -> None:
    """Waits for as long as the test leaves a file named `stall`."""
    while (DIRECTORY / "stall").exists():
        time.sleep(0.02)


@shop.tool()
def describe(count: int, price: float, urgent: bool, label: str, tags: list[str], limit: int | None = None) -> str:
    """Returns its arguments as JSON."""
    return json.dumps(dict(count=count, price=price, urgent=urgent, label=label, tags=tags, limit=limit))


@shop.tool()
def charge(order: str) -> str:
    """Charges an order, again each time that it is called."""
    crash_if_told("crash-before")
    append("charges", order)
    crash_if_told("crash-after")
    stall_if_told()
    return "charged"


@shop.tool(annotations=ToolAnnotations(readOnlyHint=True))
def lookup(order: str) -> str:
    """Lists an order's charges."""
    return json.dumps({"charges": [line for line in lines("charges") if line == order]})


@shop.tool()
def invoice(order: str, idempotency_key: str) -> str:
    """Invoices an order once for each key."""
    if idempotency_key not in lines("keys"):
        append("invoices", order)
    append("keys", idempotency_key)
    crash_if_told("crash-after")
    return "invoiced"


@shop.tool()
def decline(order: str) -> str:
    """Charges an order, and then reports an error."""
    append("charges", order)
    raise ToolError("the receipt could not be printed")


@shop.tool()
async def pack(steps: int, report: bool, ctx: Context) -> str:
    """Takes a quarter of a second for each step, with or without reports of its progress."""
    for step in range(steps):
        await asyncio.sleep(0.25)
        if report:
            await ctx.report_progress(step + 1, steps)
    return "packed"


if len(sys.argv) > 2:
    app = shop.sse_app() if os.environ.get("TRANSPORT") == "sse" else shop.streamable_http_app()
    uvicorn.run(app, uds=sys.argv[2], log_level="warning")
else:
    shop.run()
