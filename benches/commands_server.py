"""A stdio MCP server for `commands.py`. It answers one call at a time, so the rest of a large group stays in flight."""

import json
import sys
import time

# Each answer then arrives alone, as those of a real server do.
PAUSE_S = 0.002
TOOLS = [{"name": "charge", "inputSchema": {"type": "object"}}]
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "shop"}},
    "tools/list": {"tools": TOOLS},
}


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        if request["method"] == "tools/call":
            time.sleep(PAUSE_S)
            answer = {"result": {"content": []}}
        elif request["method"] in RESULTS:
            answer = {"result": RESULTS[request["method"]]}
        else:
            answer = {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    main()
