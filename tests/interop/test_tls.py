"""Servers in TLS: writes share a connection in HTTP/2, and spare connections hold up no write in HTTP/1.1."""

import json
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import SERVERS, Json, Rig, binary, ends, text


class Tls(Rig):
    def setUp(self) -> None:
        super().setUp()
        self.certificate, self.key = self.home / "certificate.pem", self.home / "key.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=shop"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        command = ["openssl", *request.split(), *extensions.split(), "-keyout", self.key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)

    def configure_port(self, port: int) -> None:
        self.url = f"https://127.0.0.1:{port}/mcp"
        (self.home / "config.toml").write_text(f'[peers.peer]\nurl = "{self.url}"\nca_file = "{self.certificate}"\n')

    def spawn(self, *command: str) -> subprocess.Popen[str]:
        process = self.enterContext(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        self.addCleanup(process.kill)
        return process

    def bridge(self, *options: str) -> Callable[[int], Json]:
        """Starts a bridge, and returns a function that writes an order through it."""
        tap = self.spawn(binary(), "--home", str(self.home), "tap", *options, "--name", "peer", "--to", self.url)

        def ask(number: int, method: str, params: Json) -> Json:
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=tap.stdin, flush=True)
            return json.loads(tap.stdout.readline())

        ask(0, "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=tap.stdin, flush=True)
        return lambda order: ask(order, "tools/call", {"name": "put", "arguments": {"order": order}})


class Http2(Tls):
    def setUp(self) -> None:
        super().setUp()
        server = self.spawn("node", str(SERVERS / "http2_shop.mjs"), str(self.certificate), str(self.key))
        self.configure_port(int(server.stdout.readline()))

    def test_writes_through_a_guard_share_connections(self) -> None:
        put, orders = self.bridge("--guard"), list(range(1, 41))
        reports = [json.loads(text(put(order))) for order in orders]
        self.assertEqual(reports[-1]["orders"], orders)
        self.assertLess(len({report["connection"] for report in reports}), len(orders) / 2)

    def test_a_write_that_the_server_turned_away_is_retried_on_record(self) -> None:
        for order in ("refuse", "goaway"):
            call = self.expect("done", (1, 1), "call", "peer", "put", f"order={order}")
            self.assertEqual(len(ends(call)), 2)
        self.assertEqual(json.loads(text(call))["orders"], ["refuse", "goaway"])

    def test_a_write_whose_stream_is_reset_is_not_sent_again(self) -> None:
        self.expect("in_doubt", (0, 1), "call", "peer", "put", "order=lose")
        self.assertEqual(json.loads(text(self.call("put", "order=next")))["orders"], ["lose", "next"])


class TwoWorkers(Tls):
    """Each connection takes a worker for as long as it is open, and the client's stream has one of them."""

    def test_no_write_fails_behind_a_spare_connection(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        workers, ran = threading.Semaphore(2), []

        class Shop(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def log_message(self, *_: object) -> None:
                pass

            def do_GET(self) -> None:
                self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
                self.rfile.read()

            def do_POST(self) -> None:
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                result: Json = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
                if message["method"] == "tools/call":
                    ran.append(message["params"]["arguments"]["order"])
                    result = {"content": [{"type": "text", "text": "stored"}]}
                body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}) if "id" in message else ""
                head = f"HTTP/1.1 {200 if body else 202} OK\r\ncontent-type: application/json"
                self.wfile.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())

        class Server(ThreadingHTTPServer):
            def finish_request(self, request: socket.socket, address: tuple[str, int]) -> None:
                with workers, context.wrap_socket(request, server_side=True) as secured:
                    super().finish_request(secured, address)

            def handle_error(self, *_: object) -> None:
                """A spare may be closed in the middle of its handshake."""

        server = self.enterContext(Server(("127.0.0.1", 0), Shop))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        self.configure_port(server.server_port)
        put, orders = self.bridge(), list(range(1, 7))
        for order in orders:
            # A spare is then too old to be used, and still open.
            time.sleep(0.5)
            self.assertIn("stored", json.dumps(put(order)))
        self.assertEqual(ran, orders)
