"""What the checks of limits share: a shop under a memory cap, and the sizes."""

import contextlib
import json
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from stress_rig import PATIENCE_S, Page, Shop, Trial

KIB, MIB = 1 << 10, 1 << 20
CAP_BYTES = 1024 * MIB
FRAME = 64 * MIB
JSON, EVENTS = "application/json", "text/event-stream"


class Capped(Shop):
    """A shop whose every indoubt has only so much memory."""

    def __init__(self, trial: Trial, name: str, is_http: bool) -> None:
        super().__init__(trial, name, is_http)
        self.prefix = ["sh", "-c", f'ulimit -d {CAP_BYTES // KIB} && exec "$@"', "sh"]

    def check(self, holds: object, what: str) -> None:
        self.trial.count("checks")
        self.trial.expect(holds, f"{self.directory.name}: {what}")

    def gives(self, code: int, says: str, *words: object, fed: Iterable[bytes] = ()) -> str:
        """Runs a command, which has to end with this code and print something that matches. Returns the first MiB."""
        printed = self.directory / "printed"
        with printed.open("wb") as output:
            process = self.start(*words, stdin=subprocess.PIPE, stdout=output, stderr=output)
        watchdog = threading.Timer(PATIENCE_S, process.kill)
        watchdog.start()
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.writelines(fed)
        process.wait()
        watchdog.cancel()
        with printed.open(errors="replace") as output:
            text = output.read(MIB)
        line = " ".join(map(str, words))[:100]
        is_right = process.returncode == code and re.search(says, text)
        self.check(is_right, f"`{line}` exited with {process.returncode}, not {code} and /{says}/: {text[:400]!r}")
        return text

    def answers(self, code: int, says: str, **arguments: object) -> None:
        self.gives(code, says, "call", "shop", "answer", json.dumps(arguments))

    def file(self, *parts: bytes | Iterable[bytes], name: str = "input") -> Path:
        with (self.directory / name).open("wb") as file:
            for part in parts:
                file.writelines([part] if isinstance(part, bytes) else part)
        return self.directory / name

    def configure(self, text: str) -> None:
        self.config.write_text(self.config.read_text() + text)

    def recorded(self) -> bytes:
        return b"".join(path.read_bytes() for path in self.home.glob("sessions/*.jsonl"))

    def forget(self) -> None:
        shutil.rmtree(self.home, ignore_errors=True)

    def answer_with(self, method: str, result: Callable[[dict], object]) -> None:
        """Has a shop on HTTP make the result of this method from its parameters."""
        usual = self.page

        def page(body: bytes) -> Page:
            request = json.loads(body or "{}")
            if request.get("method") != method:
                return usual(body)
            return rpc(request, result=result(request.get("params", {})))

        self.page = page

    def recorded_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.home.glob("sessions/*"))


def rpc(request: dict, **outcome: object) -> Page:
    return 200, JSON, [json.dumps({"jsonrpc": "2.0", "id": request["id"]} | outcome).encode()]


def comes(is_so: Callable[[], object], patience_s: float = PATIENCE_S / 10) -> bool:
    """Waits for something to be so, and says whether it came to be."""
    deadline = time.monotonic() + patience_s
    while not is_so():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def snooped(peer: int = 0, tool: str = "charge", arguments: bytes = b"{}") -> bytes:
    """One request, as mcpsnoop records it."""
    head = {"session_id": f"s{peer}", "server_label": f"p{peer}", "seq": 1, "ts": "2026-03-01T09:00:01Z"}
    raw = {"jsonrpc": "2.0", "id": tool, "method": "tools/call", "params": {"name": tool, "arguments": None}}
    return json.dumps(head | {"direction": "c2s", "raw": raw}).encode().replace(b"null", arguments) + b"\n"
