"""The limits of A2A over gRPC."""

import contextlib
import json
from collections.abc import Callable, Iterator

from stress_capped import FRAME, JSON, KIB, MIB, Capped
from stress_grpc import GrpcSite, field
from stress_rig import Site
from stress_server import filler

UNIMPLEMENTED = 12
# Every send has this text, which tells it from the other calls.
GREETING = "greeting"


def reply(parts: bytes = b"") -> bytes:
    """A `SendMessageResponse` with an agent's message, whose first part says thanks."""
    return field(2, field(1, b"m") + b"\x20\x02" + field(5, field(1, b"thanks")) + parts)


def reply_of(size: int, kind: int, unit: bytes) -> bytes:
    """One of just so many bytes, nearly all of them in a part of this kind: 1 for text, 2 for a file."""
    around = len(reply(field(5, field(kind, bytes(4 * MIB))))) - 4 * MIB
    return reply(field(5, field(kind, unit * (size - around))))


@contextlib.contextmanager
def courier(shop: Capped, message: bytes) -> Iterator[tuple[Callable[..., str], list[int]]]:
    """An agent that answers each send with this. It gives a way to send, and the sizes of the sends that came."""
    sizes: list[int] = []

    def answer(request: bytes) -> bytes | int:
        return sizes.append(len(request)) or message if GREETING.encode() in request else UNIMPLEMENTED

    with GrpcSite(answer) as grpc:
        interface = {"url": grpc.url, "protocolBinding": "GRPC", "protocolVersion": "1.0"}
        card = json.dumps({"name": "a", "skills": [], "supportedInterfaces": [interface]}).encode()
        with Site(lambda _: (200, JSON, [card])) as site:
            yield lambda code, says, *words: shop.gives(code, says, "send", site.url, GREETING, *words), sizes


def grpc_received(shop: Capped) -> None:
    for code, says, size, kind in [(0, "thanks", FRAME, 1), (0, "thanks", FRAME, 2), (3, "64 MiB", FRAME + 1, 1)]:
        with courier(shop, reply_of(size, kind, b"x")) as (send, _):
            send(code, says)


def grpc_swollen(shop: Capped) -> None:
    """Each is within 64 MiB, and many times as large once it is decoded. The last has just few enough values."""
    room = FRAME - KIB
    nulls = field(5, field(4, field(6, field(1, b"\x08\0") * (room // 4))))
    for message in (reply_of(FRAME, 1, b"\1"), reply(field(5, field(1, b"")) * (room // 4)), reply(nulls)):
        with courier(shop, message) as (send, _):
            send(3, "too large once decoded")
    with courier(shop, reply(field(5, field(4, field(6, field(1, b"\x08\0") * 499_000))))) as (send, _):
        send(0, "thanks")


def grpc_sent(shop: Capped) -> None:
    with courier(shop, reply()) as (send, sizes):
        for code, says, size in [(0, "thanks", FRAME - 17 * KIB), (2, "64 MiB", FRAME - 2)]:
            send(code, says, "--data", f"""@{shop.file(b'"', filler(b"x", size), b'"')}""")
    shop.check(len(sizes) == 1 and sizes[0] > FRAME - 17 * KIB, f"messages of {sizes} bytes came")


def grpc_data(shop: Capped) -> None:
    with courier(shop, reply()) as (send, sizes):
        for sign in (1, -1):
            send(0, "thanks", "--data", [sign * (2**53 - 1)])
            send(4, "has to be a string", "--data", [sign * 2**53])
        for code, says, levels in [(0, "thanks", 30), (4, "nested too deeply", 34)]:
            send(code, says, "--data", '{"a":' * levels + "0" + "}" * levels)
    shop.check(len(sizes) == 3, f"{len(sizes)} messages came, and three fit")


CASES = [grpc_received, grpc_swollen, grpc_sent, grpc_data]
