"""Runs indoubt for `commands.py` in a home of its own, and notes the CPU time of each row."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Iterable
from pathlib import Path

from recordings import ANSWERS

LIMIT_S = 120
# The TUI has finished a piece of work once none of its threads has been runnable for this long.
IDLE_S = 0.09
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


def requests(calls: Iterable[tuple[str, dict]]) -> list[bytes]:
    """A client's lines: the handshake, and then each call of a tool."""
    asked = [("initialize", HELLO), ("tools/list", {})]
    asked += [("tools/call", {"name": name, "arguments": arguments}) for name, arguments in calls]
    messages = [{"id": n, "method": method, "params": params} for n, (method, params) in enumerate(asked)]
    messages.insert(1, {"method": "notifications/initialized"})
    return [json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n" for message in messages]


class Home:
    def __init__(self, binary: Path, directory: Path) -> None:
        self.binary, self.directory = binary, directory
        self.seconds: dict[str, float] = {}
        self.environment = os.environ | {"HOME": str(directory), "INDOUBT_HOME": str(directory), "TERM": "xterm"}
        directory.mkdir()

    def write(self, name: str, content: str) -> Path:
        (self.directory / name).write_text(content)
        return self.directory / name

    def latest_session(self) -> Path:
        return max((self.directory / "sessions").glob("*.jsonl"))

    def start(self, *words: object, **streams: object) -> subprocess.Popen[bytes]:
        command = [self.binary, *map(str, words)]
        return subprocess.Popen(command, env=self.environment, cwd=self.directory, **streams)

    def run(self, row: str | None, *words: object, exits: int = 0, fed: Iterable[bytes] = ()) -> Path:
        """Runs a command, and returns the file that has its stdout. With no `row`, its time is not noted."""
        source, output, errors = (self.directory / name for name in ("stdin", "stdout", "stderr"))
        source.write_bytes(b"".join(fed))
        with source.open("rb") as stdin, output.open("wb") as stdout, errors.open("wb") as stderr:
            process = self.start(*words, stdin=stdin, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != exits:
            sys.exit(f"{words} exited with {process.returncode}: {errors.read_text()[-500:]}")
        if row:
            self.seconds[row] = usage.ru_utime + usage.ru_stime
        return output

    def last_call(self, recording: Path) -> str:
        return json.loads(self.run(None, "calls", recording, "--json").read_bytes().splitlines()[-1])["id"]

    def tap(self, url: str, lines: list[bytes]) -> Path:
        """Records a client that waits for each answer, and returns the recording."""
        with self.start("tap", "--name", "shop", "--to", url, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tap:
            for line in lines:
                tap.stdin.write(line)
                tap.stdin.flush()
                if b'"id"' in line[:30]:
                    tap.stdout.readline()
        return self.latest_session()

    def browse(self, recording: Path, steps: dict[str, str]) -> None:
        """Opens a recording in the TUI, and notes a row for that and for the keys of each step."""
        terminal, far = pty.openpty()
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        with self.start("open", recording, stdin=far, stdout=far, stderr=far, start_new_session=True) as process:
            os.close(far)
            try:
                before = 0.0
                for name, keys in {"open": "", **steps}.items():
                    os.write(terminal, keys.encode())
                    wait_until_idle(process.pid, terminal)
                    after = cpu_seconds(process.pid)
                    self.seconds[f"TUI: {name}"], before = after - before, after
            finally:
                process.kill()
                os.close(terminal)


def stat_fields(path: Path) -> list[str]:
    """The fields of a `stat` file from the state on, or none if the thread has ended."""
    try:
        return path.read_text().rpartition(")")[2].split()
    except OSError:
        return []


def cpu_seconds(pid: int) -> float:
    return sum(map(int, stat_fields(Path(f"/proc/{pid}/stat"))[11:13])) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(pid: int, terminal: int) -> None:
    began = busy = time.monotonic()
    while time.monotonic() < busy + IDLE_S and busy < began + LIMIT_S:
        if select.select([terminal], [], [], IDLE_S / 3)[0]:
            output = os.read(terminal, 1 << 20)
            os.write(terminal, b"".join(answer for question, answer in ANSWERS.items() if question in output))
            busy = time.monotonic()
        elif any(stat_fields(task)[:1] in (["R"], ["D"]) for task in Path(f"/proc/{pid}/task").glob("*/stat")):
            busy = time.monotonic()
