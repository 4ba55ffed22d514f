"""As much of HTTP/2 and protobuf as it takes to answer a gRPC call in plaintext. No header is read."""

import contextlib
from collections.abc import Callable
from socketserver import StreamRequestHandler

from stress_rig import Loopback

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE = b"\0\4"
PREFACE_BYTES, FRAME_BYTES, FIRST_WINDOW, WIDE_WINDOW = 24, 16_384, 65_535, 1 << 30
# A message, or the status that comes in place of one.
Answer = bytes | int


def field(number: int, content: bytes) -> bytes:
    """A protobuf field that has a length."""
    head, length = [number << 3 | 2], len(content)
    while length >= 128:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + content


def header(name: bytes, value: bytes) -> bytes:
    return bytes([0, len(name), *name, len(value), *value])


class GrpcSite(Loopback):
    """Serves whatever `answer` makes of a request's message."""

    def __init__(self, answer: Callable[[bytes], Answer]) -> None:
        self.answer = answer
        super().__init__(Connection)


class Connection(StreamRequestHandler):
    def handle(self) -> None:
        self.requests: dict[int, bytearray] = {}
        self.unsent: dict[int, memoryview] = {}
        self.windows, self.first_window = {0: FIRST_WINDOW}, FIRST_WINDOW
        with contextlib.suppress(ConnectionError):
            self.rfile.read(PREFACE_BYTES)
            self.put(SETTINGS, 0, 0, INITIAL_WINDOW_SIZE + WIDE_WINDOW.to_bytes(4))
            self.put(WINDOW_UPDATE, 0, 0, WIDE_WINDOW.to_bytes(4))
            while len(head := self.rfile.read(9)) == 9:
                self.take(head[3], head[4], int.from_bytes(head[5:]), self.rfile.read(int.from_bytes(head[:3])))
                for stream in list(self.unsent):
                    self.send_some(stream)

    def put(self, kind: int, flags: int, stream: int, payload: bytes | memoryview = b"") -> None:
        self.wfile.write(len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload)

    def take(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == SETTINGS and not flags & ACK:
            settings = {payload[at : at + 2]: payload[at + 2 : at + 6] for at in range(0, len(payload), 6)}
            self.first_window = int.from_bytes(settings.get(INITIAL_WINDOW_SIZE, b"")) or self.first_window
            self.put(SETTINGS, ACK, 0)
        elif kind == PING and not flags & ACK:
            self.put(PING, ACK, 0, payload)
        elif kind == WINDOW_UPDATE:
            self.windows[stream] += int.from_bytes(payload)
        elif kind == RESET:
            self.unsent.pop(stream, None)
        elif kind == HEADERS:
            self.requests[stream], self.windows[stream] = bytearray(), self.first_window
        elif kind == DATA:
            self.requests[stream] += payload
            if flags & END_STREAM:
                self.respond(stream, self.server.answer(bytes(self.requests.pop(stream)[5:])))

    def respond(self, stream: int, answer: Answer) -> None:
        self.put(
            HEADERS, END_HEADERS, stream, header(b":status", b"200") + header(b"content-type", b"application/grpc")
        )
        if isinstance(answer, int):
            self.end(stream, answer)
        else:
            self.unsent[stream] = memoryview(b"\0" + len(answer).to_bytes(4) + answer)

    def send_some(self, stream: int) -> None:
        while size := min(FRAME_BYTES, self.windows[0], self.windows[stream], len(self.unsent[stream])):
            self.put(DATA, 0, stream, self.unsent[stream][:size])
            self.unsent[stream] = self.unsent[stream][size:]
            self.windows[0] -= size
            self.windows[stream] -= size
        if not self.unsent[stream]:
            del self.unsent[stream]
            self.end(stream, 0)

    def end(self, stream: int, status: int) -> None:
        self.put(HEADERS, END_HEADERS | END_STREAM, stream, header(b"grpc-status", b"%d" % status))
