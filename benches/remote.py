#!/usr/bin/env python3
"""Measures a bridge to an HTTP server next to mcp-remote, and what a rule pack adds to a guarded write."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

from common import WORK, Goal, judge, options
from distant_server import JsonHandler

PACKAGES = ["mcp-remote@0.18.3", "@modelcontextprotocol/server-filesystem@2026.8.31"]
ROUNDS, CALLS, EDITS = 5, 200, 20
CLIENT = {"name": "bench", "version": "1"}

Json = dict[str, Any]


class Echo(JsonHandler):
    def do_GET(self) -> None:
        self.reply(405 if self.path == "/mcp" else 404)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in request:
            return self.reply(202)
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": CLIENT},
            "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
        }.get(request["method"], {"content": [{"type": "text", "text": json.dumps(request.get("params"))}]})
        self.reply(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode())


def measure(command: list[str | Path], config: str, count: int, call: Callable[[int], Json]) -> tuple[float, float]:
    """The time from the start to the list of tools, and the median time of a call, in milliseconds."""
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        Path(home, "config.toml").write_text(config)
        env = {"PATH": os.environ["PATH"], "HOME": home, "INDOUBT_HOME": home}
        started = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=env, text=True, **pipes) as process:

            def ask(number: int, method: str, params: Json) -> float:
                line = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
                sent = time.perf_counter()
                print(line, file=process.stdin, flush=True)
                answer = json.loads(process.stdout.readline())
                if "result" not in answer or answer["result"].get("isError"):
                    sys.exit(f"{method} failed: {answer}")
                return time.perf_counter() - sent

            ask(0, "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": CLIENT})
            print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=process.stdin, flush=True)
            ask(1, "tools/list", {})
            ready = time.perf_counter() - started
            median = statistics.median(ask(number + 2, "tools/call", call(number)) for number in range(count))
            process.terminate()
    return ready * 1000, median * 1000


def bridges(indoubt: Path, programs: Path) -> list[Goal]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/mcp"
    commands = {
        "mcp-remote": [programs / "mcp-remote", url, "--allow-http"],
        "bridge": [indoubt, "tap", "--to", url],
        "guarded bridge": [indoubt, "tap", "--guard", "--to", url],
    }

    def echo(number: int) -> Json:
        return {"name": "echo", "arguments": {"number": number, "text": "some words " * 200}}

    figures = {}
    for name, command in commands.items():
        rounds = [measure(command, "", CALLS, echo) for _ in range(ROUNDS)]
        figures[name] = [statistics.median(column) for column in zip(*rounds, strict=True)]
        print(f"{name}: ready in {figures[name][0]:.0f} ms, a call in {figures[name][1]:.2f} ms")
    ready, call = (own / peer for own, peer in zip(figures["bridge"], figures["mcp-remote"], strict=True))
    return [Goal("start, bridge to mcp-remote", ready, most=0.5), Goal("call, bridge to mcp-remote", call, most=0.5)]


def edits(indoubt: Path, programs: Path, kilobytes: int) -> None:
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        file = Path(directory, "notes.txt")

        def edit(number: int) -> Json:
            change = {"oldText": f"version {number}.", "newText": f"version {number + 1}."}
            return {"name": "edit_file", "arguments": {"path": str(file), "edits": [change]}}

        for packs in ("false", "true"):
            file.write_text("version 0.\n" + "".join(f"line {line:014}\n" for line in range(50 * kilobytes)))
            command = [indoubt, "tap", "--guard", "--", programs / "mcp-server-filesystem", directory]
            median = measure(command, f"[defaults]\npacks = {packs}\n", EDITS, edit)[1]
            print(f"a guarded edit of {kilobytes:,} KB, packs = {packs}: {median:.1f} ms")


def main() -> int:
    indoubt = options(__doc__).parse_args().indoubt
    home = WORK / "remote"
    if not home.exists():
        subprocess.run(["npm", "install", "--silent", "--no-save", "--prefix", home, *PACKAGES], check=True)
    programs = home / "node_modules" / ".bin"
    goals = bridges(indoubt, programs)
    for kilobytes in (20, 1_000):
        edits(indoubt, programs, kilobytes)
    return judge(goals)


if __name__ == "__main__":
    sys.exit(main())
