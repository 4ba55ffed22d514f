#!/usr/bin/env python3
"""Measures the HTTP tap next to mcpsnoop: on loopback, and over TLS with a round trip of 40 ms."""

import http.client
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from common import WORK, Goal, built, count_up_to, judge, mcpsnoop, options
from distant_server import ROUND_TRIP, DistantServer, Json

CLIENTS, CALLS_EACH, SERIAL_CALLS, STREAMS, DISTANT_CALLS = 200, 100, 5_000, 100, 30
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
IDLE_TIMEOUT = 0.4

Command = list[str | Path]
Send = Callable[[Json], Json | None]


@dataclass
class Contender:
    name: str
    # In it, `{port}` stands for the port to listen on and `{url}` for the server. A bridge has no port.
    command: Command

    def is_bridge(self) -> bool:
        return not any("{port}" in str(word) for word in self.command)


@contextmanager
def running(command: Command, **settings: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def started(contender: Contender, url: str, ca_file: Path | None = None) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """Runs a proxy in a new home, and gives its process and its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(word).replace("{port}", str(port)).replace("{url}", url) for word in contender.command]
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        env = {"HOME": home, "INDOUBT_HOME": home, "MCPSNOOP_HOME": home, "SSL_CERT_FILE": ca_file or ""}
        with running(command, env=env, stderr=subprocess.DEVNULL) as process:
            while not contender.is_bridge() and not is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{contender.name} did not start")
                time.sleep(0.01)
            yield process, port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def drive(port: int, tool: str, clients: int, calls: int) -> dict[str, float]:
    command = [built("http_load"), "drive", str(port), tool, str(clients), str(calls)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def on_loopback(port: int, pid: int | None) -> list[float]:
    """Calls per second, the median round trip in µs, and the proxy's CPU time for one stream in ms."""
    median = drive(port, "echo", 1, SERIAL_CALLS)["median_us"]
    before = cpu_seconds(pid) if pid else 0
    drive(port, "stream", 1, STREAMS - 5)  # The driver makes five more, to warm up.
    cpu = (cpu_seconds(pid) - before) / STREAMS * 1000 if pid else 0
    return [drive(port, "echo", CLIENTS, CALLS_EACH)["per_second"], median, cpu]


def loopback(tap: Contender, peer: Contender, rounds: int) -> list[Goal]:
    runs: dict[str, list[list[float]]] = {"direct": [], peer.name: [], tap.name: []}
    with running([built("http_load"), "serve"]) as server:
        server_port = int(server.stdout.readline())
        for _ in range(rounds):
            runs["direct"].append(on_loopback(server_port, None))
            for contender in (peer, tap):
                with started(contender, f"http://127.0.0.1:{server_port}/mcp") as (process, port):
                    runs[contender.name].append(on_loopback(port, process.pid))
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in runs.items()}
    print(f"{'':16}{f'calls/s, {CLIENTS} clients':>22}{'median µs, 1 client':>22}{'CPU ms, 500 events':>22}")
    for name, (per_second, median, cpu) in medians.items():
        print(f"{name:16}{per_second:22,.0f}{median:22.1f}{cpu:22.2f}")
    direct, theirs, ours = medians.values()
    return [
        Goal("calls/s, tap to mcpsnoop", ours[0] / theirs[0], least=2),
        Goal("added latency, tap to mcpsnoop", (ours[1] - direct[1]) / (theirs[1] - direct[1]), most=0.7),
        Goal("stream's CPU, tap to mcpsnoop", ours[2] / theirs[2], most=0.5),
    ]


def over_http(connection: http.client.HTTPConnection) -> Send:
    def send(message: Json) -> Json | None:
        connection.request("POST", "/mcp", json.dumps(message).encode(), HEADERS)
        return json.loads(connection.getresponse().read() or "null")

    return send


def over_stdio(process: subprocess.Popen[str]) -> Send:
    def send(message: Json) -> Json | None:
        print(json.dumps(message), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline()) if "id" in message else None

    return send


def call_times(server: DistantServer, contender: Contender | None, tool: str, pauses: list[float]) -> list[float]:
    """The time of a call after each pause, in ms. It exits unless every call is answered, and has run once."""
    with ExitStack() as stack:
        if contender:
            process, port = stack.enter_context(started(contender, server.url, server.certificate))
            connection = http.client.HTTPConnection("127.0.0.1", port)
            send = over_stdio(process) if contender.is_bridge() else over_http(connection)
        else:
            send = over_http(server.connect())
        greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
        send({"jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": greeting})
        send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        send({"jsonrpc": "2.0", "id": "list", "method": "tools/list", "params": {}})
        server.ran.clear()
        times = []
        for number, pause in enumerate(pauses):
            time.sleep(pause)
            params = {"name": tool, "arguments": {"number": number}}
            began = time.perf_counter()
            answer = send({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
            times.append((time.perf_counter() - began) * 1000)
            if answer.get("result", {}).get("content") != []:
                sys.exit(f"a call of {tool} failed after a pause of {pause} s: {answer}")
        if server.ran != list(range(len(pauses))):
            sys.exit(f"the calls of {tool} did not run once each: {server.ran}")
        return times


def distant(rows: list[tuple[Contender, str]], peer: Contender) -> list[Goal]:
    with DistantServer() as server:
        direct = statistics.median(call_times(server, None, "read", [0] * DISTANT_CALLS))
        print(f"\n{'TLS, 40 ms round trip':26}{'back to back, ms':>18}{'0.4 s apart, ms':>18}")
        print(f"{'direct':26}{direct:18.1f}")
        goals = []
        for contender, tool in [(peer, "read"), *rows]:
            paces = [0] * DISTANT_CALLS, [0.4] * 7
            quick, paced = (statistics.median(call_times(server, contender, tool, pauses)) for pauses in paces)
            print(f"{f'{contender.name}, {tool}':26}{quick:18.1f}{paced:18.1f}")
            if contender is not peer:
                goals.append(Goal(f"{contender.name}, {tool}, to direct", max(quick, paced) / direct, most=1.1))
    return goals


def closing_connections(rows: list[tuple[Contender, str]]) -> None:
    """Makes calls that would reach a reused connection just as the server's idle timer closes it."""
    pauses = [IDLE_TIMEOUT - ROUND_TRIP * step / 4 for step in range(10, -2, -1)]
    with DistantServer(IDLE_TIMEOUT) as server:
        for contender, tool in rows:
            call_times(server, contender, tool, pauses)
    print(f"\nWith an idle timeout of {IDLE_TIMEOUT} s, all {len(rows) * len(pauses)} calls around it ran once.")


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--rounds", type=count_up_to(50), default=3)
    parser.add_argument("--only", choices=["loopback", "distant"])
    args = parser.parse_args()
    peer = Contender("mcpsnoop", [mcpsnoop(), "http", "--listen", "127.0.0.1:{port}", "--target", "{url}"])
    tap = Contender("tap", [args.indoubt, "tap", "--listen", "{port}", "--to", "{url}"])
    guard = Contender("guard", [*tap.command, "--guard"])
    bridge = Contender("bridge", [args.indoubt, "tap", "--to", "{url}"])
    guarded_bridge = Contender("guarded bridge", [*bridge.command, "--guard"])
    goals = [] if args.only == "distant" else loopback(tap, peer, args.rounds)
    if args.only != "loopback":
        writes = [(guard, "write"), (bridge, "write"), (guarded_bridge, "write")]
        goals += distant([(tap, "read"), (bridge, "read"), *writes], peer)
        closing_connections([(tap, "write"), *writes])
    return judge(goals)


if __name__ == "__main__":
    sys.exit(main())
