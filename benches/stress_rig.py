"""What the stress scenarios share: a home with a shop, an agent behind a tap, and the audit of the promises."""

import contextlib
import http.client
import itertools
import json
import os
import random
import select
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Self

import stress_server
from stress_server import Ledger

# Enough for an unoptimised build to get through a frame of 64 MiB, on a quiet machine.
PATIENCE_S = 300
SETTLE_S = 1
WRITES = ("charge", "pay")
CONFIG = """
[peers.shop]
{address}
tools.charge.contract = "unsafe"
tools.lookup.contract = "read"

[peers.shop.tools.pay]
settle = "{settle}s"
verify = {{ tool = "lookup", args = {{ order = "{{{{args.order}}}}" }}, found = "$.charges[*]" }}
"""
# A status, a content type and a body.
Page = tuple[int, str, Iterable[bytes]]


@dataclass
class Trial:
    """One scenario's settings, and what it found."""

    binary: Path
    directory: Path
    seed: int
    kills: int = 0
    only: str = ""
    keep: bool = False
    violations: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name, count in sorted(self.counts.items()):
            print(f"{count:7,}  {name}")
        if self.keep:
            print(f"kept in {self.directory}")
        else:
            shutil.rmtree(self.directory)

    def random(self, name: object) -> random.Random:
        return random.Random(f"{self.seed} {name}")

    def count(self, name: str, amount: int = 1) -> None:
        with self.lock:
            self.counts[name] += amount

    def expect(self, holds: object, violation: str) -> None:
        if not holds:
            self.violations.append(violation)
            print(f"VIOLATION: {violation}", flush=True)


class Loopback(ThreadingTCPServer):
    """Serves on a free port of loopback until its `with` ends."""

    daemon_threads = True
    # With the default of 5, the system drops most of the connections of many parallel writes.
    request_queue_size = 1024

    def __init__(self, handler: type[BaseRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Site(Loopback):
    """Serves whatever `page` makes of a request's body."""

    def __init__(self, page: Callable[[bytes], Page]) -> None:
        self.page = page
        super().__init__(Visit)


class Visit(BaseHTTPRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) == length:
            status, kind, blocks = self.server.page(body)
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.writelines(blocks)

    def do_GET(self) -> None:
        self.do_POST()

    def log_message(self, *_: object) -> None:
        pass


class Shop:
    """A home whose peer `shop` is a server with a ledger of its own, on stdio or on HTTP."""

    def __init__(self, trial: Trial, name: str, is_http: bool, home: Path | None = None) -> None:
        self.trial, self.directory = trial, trial.directory / name
        self.directory.mkdir()
        self.home, self.config = home or self.directory / "home", self.directory / "config.toml"
        self.ledger = Ledger(str(self.directory / "ledger"))
        self.ledger.add("opened")
        self.server = [sys.executable, "-IS", stress_server.__file__, self.ledger.path]
        self.site = Site(lambda body: self.page(body)) if is_http else None
        program = f"command = {json.dumps(self.server[0])}\nargs = {json.dumps(self.server[1:])}"
        self.config.write_text(
            CONFIG.format(address=f'url = "{self.site.url}"' if is_http else program, settle=SETTLE_S)
        )
        self.prefix: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.site:
            self.site.__exit__()

    def page(self, body: bytes) -> Page:
        if not body:
            return 405, "text/plain", []
        request = json.loads(body)
        blocks = stress_server.respond(self.ledger, request)
        if not blocks and "id" in request:
            time.sleep(SETTLE_S)
        if request.get("params", {}).get("arguments", {}).get("stream"):
            return 200, "text/event-stream", itertools.chain([b"data: "], blocks, [b"\n\n"])
        return 200 if "id" in request else 202, "application/json", blocks

    def start(self, *words: object, **streams: object) -> subprocess.Popen[bytes]:
        command = [*self.prefix, self.trial.binary, "--config", self.config, *map(str, words)]
        environment = os.environ | {"HOME": str(self.home), "INDOUBT_HOME": str(self.home), "TERM": "xterm-256color"}
        usual = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, cwd=self.directory, **usual | streams)

    def run(self, *words: object) -> subprocess.CompletedProcess[str]:
        with self.start(*words) as process:
            try:
                output, errors = process.communicate(timeout=PATIENCE_S)
            finally:
                process.kill()
        return subprocess.CompletedProcess(words, process.returncode, output.decode(), errors.decode())

    def writes(self) -> list[dict]:
        listed = self.run("calls", "--json", "--filter", "name:" + ",".join(WRITES))
        self.trial.expect(listed.returncode == 0, f"the calls cannot be listed: {listed.stderr}")
        return [json.loads(line) for line in listed.stdout.splitlines()]

    def attempts(self) -> Counter[str]:
        """How often each order was sent, by the recordings' own lines and with no help from indoubt."""
        orders: Counter[str] = Counter()
        for path in self.home.glob("sessions/*.jsonl"):
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, KeyError):
                    params = json.loads(line)["send"]["json"]["params"]
                    orders[params["arguments"]["order"]] += params["name"] in WRITES
        return orders

    def audit(self, is_guarded: bool = True) -> list[dict]:
        """Holds the recordings against the ledger, and returns the writes. A plain tap promises only its verdicts."""
        calls, attempts, entries = self.writes(), self.attempts(), self.ledger.entries()
        got, ran = (Counter(order for event, order, _ in entries if event == wanted) for wanted in ("got", "ran"))
        keys = Counter(key for event, _, key in entries if event == "ran")
        expect, where = self.trial.expect, self.directory.name
        for call in calls:
            order, runs = call["arguments"]["order"], call["runs"]
            truth = keys[call["key"]] if is_guarded else ran[order]
            is_true = (
                runs["min"] <= truth <= runs["max"] and {"done": 1, "not_run": 0}.get(call["state"], truth) == truth
            )
            expect(is_true, f"{where}: {order} ran {truth} times, and {call['id']} is {call['state']} with {runs}")
        if is_guarded:
            expect(not got - attempts, f"{where}: sent and not recorded: {got - attempts}")
            expect(not (lost := set(keys) - {call["key"] for call in calls}), f"{where}: ran and not listed: {lost}")
            expect(not (twice := [order for order in ran if ran[order] > 1]), f"{where}: ran twice: {twice}")
        return calls


class Agent:
    """A client that starts a tap in front of the shop. A request gives None once the tap has gone."""

    def __init__(self, shop: Shop, *options: str, name: str = "shop") -> None:
        behind = ["--listen", "0", "--to", shop.site.url] if shop.site else ["--", *shop.server]
        self.tap = shop.start("tap", "--name", name, *options, *behind, stdin=subprocess.PIPE, bufsize=0)
        self.is_http, self.port, self.ids, self.unread, self.errors = bool(shop.site), 0, itertools.count(1), b"", b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_http:
            self.tap.terminate()
        try:
            self.errors += self.tap.communicate(timeout=PATIENCE_S)[1]
        finally:
            self.tap.kill()

    def greet(self) -> bool:
        while self.is_http and not self.port:
            if not (line := self.tap.stderr.readline()).endswith(b"\n"):
                return False
            self.errors += line
            if b"listening on" in line:
                self.port = int(line.split(b"127.0.0.1:")[1].split()[0].split(b"/")[0])
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}}
        if not self.ask("initialize", hello):
            return False
        self.exchange([b'{"jsonrpc":"2.0","method":"notifications/initialized"}'], is_answered=False)
        return bool(self.ask("tools/list", {}))

    def call(self, tool: str, arguments: dict) -> dict | None:
        return self.ask("tools/call", {"name": tool, "arguments": arguments})

    def ask(self, method: str, params: dict) -> dict | None:
        request = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        return self.exchange([json.dumps(request).encode()])

    def exchange(self, blocks: Iterable[bytes], is_answered: bool = True) -> dict | None:
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            if self.is_http:
                return self.post(b"".join(blocks))
            with open(self.tap.stdin.fileno(), "wb", closefd=False) as pipe:
                pipe.writelines(itertools.chain(blocks, [b"\n"]))
            while is_answered and (answer := self.receive()):
                # A guard cannot hold back an answer to a request of its own that is too long to be read.
                if not str(answer.get("id")).startswith("indoubt-"):
                    return answer
        return None

    def post(self, body: bytes) -> dict | None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)) as link:
            headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
            link.request("POST", "/", body, headers)
            response = link.getresponse()
            lines = [line.removeprefix(b"data:").strip() for line in response.read().splitlines()]
        messages = [json.loads(line) for line in lines if line.startswith(b"{")]
        return messages[-1] if messages else {"error": response.status} if response.status >= 400 else None

    def receive(self) -> dict | None:
        blocks = [self.unread]
        while b"\n" not in blocks[-1]:
            if not select.select([self.tap.stdout], [], [], PATIENCE_S)[0]:
                raise TimeoutError("the tap gave no answer")
            blocks.append(self.tap.stdout.read(1 << 16))
            if not blocks[-1]:
                return None
        line, _, self.unread = b"".join(blocks).partition(b"\n")
        return json.loads(line)


def told(answer: dict | None) -> str:
    """What an agent learns: `nothing`, a guard's action, or a plain `success` or `error`."""
    if answer is None:
        return "nothing"
    result = answer.get("result", {"isError": True})
    plain = "error" if result.get("isError") else "success"
    return result.get("_meta", {}).get("dev.indoubt/guard", {}).get("action", plain)
