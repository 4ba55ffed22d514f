"""A loopback proxy in front of an HTTP server's Unix socket, which can cut a connection or hold a stream back."""

import contextlib
import re
import select
import socket
import socketserver
import threading
from pathlib import Path
from typing import Literal

Loss = Literal["request", "reply"]


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = upstream
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.url = f"{self.origin}/mcp"
        self.cut_at: bytes | None = None
        """The next response that has these bytes is cut just after them."""
        self.buffers = False
        """An event stream is passed on only when it has ended."""
        self._planned: tuple[re.Pattern[bytes], Loss] | None = None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def lose(self, loss: Loss, tool: str) -> None:
        """Cuts the next call of `tool`: before the server has it, or once the server has answered."""
        self._planned = (re.compile(rb'"name":\s*"%s"' % re.escape(tool.encode())), loss)

    def lose_send(self, loss: Loss) -> None:
        """Does the same to the next A2A message."""
        self._planned = (re.compile(rb'"messageId"'), loss)

    def mend(self) -> None:
        self._planned, self.cut_at, self.buffers = None, None, False

    def take_loss(self, sent: bytes) -> Loss | None:
        planned = self._planned
        if planned is None or not planned[0].search(sent):
            return None
        self._planned = None
        return planned[1]

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        with socket.socket(socket.AF_UNIX) as upstream, contextlib.suppress(ConnectionError):
            upstream.connect(str(self.server.upstream))
            self._relay(self.request, upstream)

    def _relay(self, client: socket.socket, upstream: socket.socket) -> None:
        loss: Loss | None = None
        sent = withheld = b""
        while True:
            source = select.select([client, upstream], [], [])[0][0]
            data = source.recv(65536)
            if not data:
                return
            if source is client:
                sent += data
                loss = loss or self.server.take_loss(sent)
                if loss == "request":
                    return
                upstream.sendall(data)
            elif loss == "reply":
                # An event stream's head comes before the tool has run, so wait for the result itself.
                withheld += data
                if re.search(rb'"(result|task|taskId)"', withheld):
                    return
            elif withheld or (self.server.buffers and b"text/event-stream" in data):
                withheld += data
                if withheld.endswith(b"\r\n0\r\n\r\n"):
                    client.sendall(withheld)
                    sent = withheld = b""
            elif (mark := self.server.cut_at) and mark in data:
                self.server.cut_at = None
                client.sendall(data[: data.index(mark) + len(mark)])
                return
            else:
                sent = b""
                client.sendall(data)
