"""A shop that writes down what it really did, and misbehaves on request. As a program, it serves stdio."""

import itertools
import json
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator

BLOCK = 1 << 20
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "lookup"}}
    for name in ("charge", "pay", "lookup", "answer", "ask")
]


class Ledger:
    """An append-only file that outlives every process: what the shop `got`, `ran` and `answered`."""

    def __init__(self, path: str) -> None:
        self.path = path

    def add(self, event: str, order: str = "", key: str = "") -> None:
        with open(self.path, "ab", buffering=0) as file:
            file.write(f"{event}\t{order}\t{key}\n".encode())
            if event == "ran":
                os.fdatasync(file.fileno())

    def size(self) -> int:
        return os.path.getsize(self.path)

    def entries(self, since: int = 0) -> list[list[str]]:
        with open(self.path) as file:
            file.seek(since)
            return [line.split("\t") for line in file.read().split("\n")[:-1]]

    def count(self, event: str, order: str) -> int:
        return sum(entry[:2] == [event, order] for entry in self.entries())


def filler(unit: bytes, size: int | None) -> Iterator[bytes]:
    """So many bytes of `unit` over and over, or no end of them."""
    block = unit * (BLOCK // len(unit))
    if size is None:
        yield from itertools.repeat(block)
    yield from itertools.repeat(block, size // len(block))
    yield block[: size % len(block)]


def shaped(ident: object, shape: str, size: int | None) -> Iterable[bytes]:
    """An answer that is one `text` of `size` bytes in all, is so many levels `deep`, or is `wide` with numbers."""
    head = b'{"jsonrpc":"2.0","id":%s,"result":{"content":[' % json.dumps(ident).encode()
    if shape == "deep":
        return [head, b'],"structuredContent":{"a":', b"[" * size, b"]" * size, b"}}}"]
    if shape == "wide":
        return itertools.chain([head, b'],"structuredContent":{"a":['], filler(b"0,", size), [b"0]}}}"])
    head, tail = head + b'{"type":"text","text":"', b'"}]}}'
    return itertools.chain([head], filler(b"x", size and size - len(head + tail)), [tail])


def write(ledger: Ledger, params: dict) -> dict | None:
    arguments, key = params["arguments"], params.get("_meta", {}).get("dev.indoubt/key", "")
    order = arguments["order"]
    is_lost = arguments.get("lose") and not ledger.count("got", order)
    ledger.add("got", order, key)
    if is_lost:
        return None
    time.sleep(arguments.get("pause", 0))
    ledger.add("ran", order, key)
    time.sleep(arguments.get("pause", 0))
    ledger.add("answered", order, key)
    return {"content": [{"type": "text", "text": "charged" + arguments.get("padding", "")}]}


def respond(ledger: Ledger, request: dict, pages: int = 1) -> Iterable[bytes]:
    """The bytes of the answer, if there is one."""
    method, params = request.get("method"), request.get("params", {})
    tool, arguments = params.get("name"), params.get("arguments", {})
    if "id" not in request or not method:
        return []
    if method == "initialize":
        about = {"name": "shop", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    elif method == "tools/list":
        page = int(params.get("cursor", 1))
        result = {"tools": TOOLS if page == 1 else [{**TOOLS[0], "name": f"page{page}"}]}
        result |= {"nextCursor": str(page + 1)} if page < pages else {}
        ledger.add("listed")
    elif tool == "answer":
        for block in filler(arguments.get("unit", "x").encode(), arguments.get("stderr", 0)):
            sys.stderr.buffer.write(block)
        return shaped(request["id"], arguments.get("shape", "text"), arguments.get("size"))
    elif tool == "ask":
        done = int(params.get("requestState", 0))
        more = {"resultType": "input_required", "requestState": str(done + 1)}
        question = {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": {"type": "object"}}}
        if "questions" in arguments:
            more["inputRequests"] = {f"q{number}": question for number in range(arguments["questions"])}
        result = more if done < arguments["rounds"] else {"content": []}
    elif tool == "lookup":
        ledger.add("looked", arguments["order"])
        result = {"content": [], "structuredContent": {"charges": [{}] * ledger.count("ran", arguments["order"])}}
    elif tool:
        result = write(ledger, params)
    elif method == "ping":
        result = {}
    else:
        error = {"code": -32601, "message": "no such method"}
        return [json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}).encode()]
    return [] if result is None else [json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()]


def serve(ledger: Ledger, pages: int) -> None:
    """Each request has a thread, so a write that has arrived goes on after its caller is killed.

    After a call with `doze`, nothing is read until the ledger says `woken`. What has piled up by then is too much
    for a thread each, and is answered in turn.
    """
    turn, has_dozed = threading.Lock(), False

    def answer(request: dict) -> None:
        try:
            if blocks := respond(ledger, request, pages):
                with turn, open(1, "wb", closefd=False) as output:
                    output.writelines(itertools.chain(blocks, [b"\n"]))
        except BrokenPipeError:
            pass

    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):
            request = json.loads(line)
            is_dozing = request.get("params", {}).get("arguments", {}).get("doze")
            if has_dozed := has_dozed or is_dozing:
                answer(request)
            else:
                threading.Thread(target=answer, args=[request]).start()
            while is_dozing and not ledger.count("woken", ""):
                time.sleep(0.1)


if __name__ == "__main__":
    serve(Ledger(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
