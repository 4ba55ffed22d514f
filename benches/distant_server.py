"""An MCP server in TLS and HTTP/1.1, behind a relay on loopback that delays every byte as a network would."""

import contextlib
import http.client
import json
import queue
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from common import WORK

ROUND_TRIP = 0.040
TOOLS = [
    {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "write", "inputSchema": {"type": "object"}},
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "distant", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": []},
}

Json = dict[str, Any]


class JsonHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    # A response leaves in one piece.
    wbufsize = 1 << 20

    def log_message(self, *_: object) -> None:
        pass

    def reply(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Handler(JsonHandler):
    ran: list[int]

    def do_GET(self) -> None:
        self.reply(405)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in request:
            return self.reply(202)
        if request["method"] == "tools/call":
            self.ran.append(request["params"]["arguments"]["number"])
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS.get(request["method"], {})}
        self.reply(200, json.dumps(answer).encode())


class DistantServer:
    """With an `idle_timeout`, it closes any connection that is silent for that long, whether used or not."""

    def __init__(self, idle_timeout: float | None = None) -> None:
        self.ran: list[int] = []
        self.directory = tempfile.TemporaryDirectory(dir=WORK)
        self.certificate = Path(self.directory.name, "certificate.pem")
        handler = type("Handler", (Handler,), {"ran": self.ran, "timeout": idle_timeout})
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.server.handle_error = lambda *_: None
        self.server.socket = self.tls().wrap_socket(self.server.socket, server_side=True, do_handshake_on_connect=False)
        self.relay = socket.create_server(("127.0.0.1", 0))
        self.port = self.relay.getsockname()[1]
        self.url = f"https://127.0.0.1:{self.port}/mcp"

    def __enter__(self) -> Self:
        in_background(self.server.serve_forever)
        in_background(self.accept)
        return self

    def __exit__(self, *_: object) -> None:
        self.server.shutdown()
        self.relay.close()
        self.directory.cleanup()

    def tls(self) -> ssl.SSLContext:
        key = self.certificate.with_name("key.pem")
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=distant"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        command = ["openssl", *request.split(), *extensions.split(), "-keyout", key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, key)
        return context

    def connect(self) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.certificate)
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context)

    def accept(self) -> None:
        while True:
            near = self.relay.accept()[0]
            # TCP's own handshake takes a round trip before the first byte can leave.
            established = time.monotonic() + ROUND_TRIP
            far = socket.create_connection(self.server.server_address)
            in_background(delay, near, far, established)
            in_background(delay, far, near, established)


def in_background(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


def delay(source: socket.socket, sink: socket.socket, established: float) -> None:
    """Passes on the bytes and the end of `source`, each half a round trip late."""
    chunks: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def deliver() -> None:
        while True:
            sent, chunk = chunks.get()
            time.sleep(max(0, max(sent, established) + ROUND_TRIP / 2 - time.monotonic()))
            if not chunk:
                return sink.shutdown(socket.SHUT_WR)
            sink.sendall(chunk)

    in_background(deliver)
    try:
        while chunk := source.recv(1 << 16):
            chunks.put((time.monotonic(), chunk))
    finally:
        chunks.put((time.monotonic(), b""))
