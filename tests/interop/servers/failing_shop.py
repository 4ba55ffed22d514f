"""A shop whose one tool charges, and then fails with the JSON-RPC code that it is given.

failing_shop.py BOOKS [SOCKET]
"""

import os
import sys
from pathlib import Path

import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import MCPServer

shop = MCPServer("shop", log_level="CRITICAL")


@shop.tool()
def charge(code: int, order: str = "") -> str:
    with (Path(sys.argv[1]) / "charges").open("a") as book:
        print(code, file=book)
    raise MCPError(code, "the bank's session has expired")


if len(sys.argv) > 2:
    app = shop.sse_app() if os.environ.get("TRANSPORT") == "sse" else shop.streamable_http_app()
    uvicorn.run(app, uds=sys.argv[2], log_level="critical")
else:
    shop.run()
