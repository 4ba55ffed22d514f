#!/usr/bin/env python3
"""Measures `check` and `open` on large recordings, next to mcpsnoop on its own recording of the same calls."""

import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from dataclasses import dataclass
from pathlib import Path

from common import WORK, Goal, built, count_up_to, echo_server, judge, mcpsnoop, options

LIMIT_S = 600
FRAME_MS = 1000 / 60
# What a terminal answers when a program asks for its colours and its cursor. Some wait seconds for that.
ANSWERS = {b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\", b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}
KEYS = {"scroll": "k", "page": "\x1b[5~", "change view": "41", "stats": "51", "step": ","}


@dataclass
class Tool:
    name: str
    binary: Path
    tap: list[str]
    variable: str

    def environment(self, home: Path) -> dict[str, str]:
        return os.environ | {"HOME": str(home), self.variable: str(home), "TERM": "xterm-256color"}

    def record(self, calls: int, home: Path) -> Path:
        """One call at a time, because mcpsnoop drops frames when there are more."""
        command = [built("driver"), str(calls), "1", "0", self.binary, *self.tap, echo_server()]
        subprocess.run(command, env=self.environment(home), capture_output=True, timeout=LIMIT_S, check=True)
        [recording] = (home / "sessions").glob("*.jsonl")
        with recording.open("rb") as lines:
            frames = sum(b"call number" in line for line in lines)
        print(f"{self.name}: {frames:,} frames of calls in {recording.stat().st_size / 1e6:,.0f} MB", flush=True)
        return recording

    def check(self, recording: Path) -> tuple[float, int]:
        """The seconds that it takes in a new home, and its peak resident bytes."""
        with tempfile.TemporaryDirectory(dir=WORK) as home:
            began, environment = time.perf_counter(), self.environment(Path(home))
            process = subprocess.Popen([self.binary, "check", recording], env=environment, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode not in (0, 1):
                sys.exit(f"{self.name} check exited with {process.returncode}")
            return time.perf_counter() - began, usage.ru_maxrss * 1024


class Screen:
    """A tool's `open`, on a terminal of 120 by 36."""

    def __init__(self, tool: Tool, recording: Path, home: Path) -> None:
        self.began = time.perf_counter()
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 36, 120, 0, 0))
            os.execve(tool.binary, [tool.binary, "open", recording], tool.environment(home))

    def read(self, patience: float) -> bytes:
        if not select.select([self.terminal], [], [], patience)[0]:
            return b""
        output = os.read(self.terminal, 1 << 20)
        os.write(self.terminal, b"".join(answer for question, answer in ANSWERS.items() if question in output))
        return output

    def first_screen(self) -> float:
        """The seconds until the server's name is on it."""
        output = b""
        while b"echo" not in output:
            if time.perf_counter() - self.began > LIMIT_S:
                sys.exit("no screen came")
            output = output[-8:] + self.read(1)
        return time.perf_counter() - self.began

    def rest(self, quiet: float) -> float:
        """Waits until nothing is drawn for so long, and returns when the last thing was."""
        last = time.perf_counter()
        while self.read(quiet):
            last = time.perf_counter()
        return last

    def press(self, key: str, sign: bytes = b"") -> float:
        """The milliseconds from a key to the next frame, or to the next one that draws `sign`."""
        while self.read(0):
            pass
        began, output = time.perf_counter(), b""
        os.write(self.terminal, key.encode())
        while not output or sign not in output:
            output = self.read(5) or sys.exit(f"the key {key!r} drew nothing")
        took = time.perf_counter() - began
        time.sleep(0.02)
        return took * 1000

    def close(self) -> None:
        os.kill(self.pid, 9)
        os.waitpid(self.pid, 0)
        os.close(self.terminal)


def measure_keys(screen: Screen) -> dict[str, list[float]]:
    # The progress bar draws frames too, and only a change of view draws the tabs again.
    times = {"while loading": [screen.press(key, b"Wire") for key in "41" * 20]}
    print(f"indoubt has read everything after {screen.rest(1) - screen.began:.1f} s")
    screen.press("\x1b[F\x1b[A")
    for name, keys in KEYS.items():
        presses = [keys] if keys.startswith("\x1b") else list(keys)
        times[name] = [screen.press(key) for key in presses * (40 // len(presses))]
    times["filter"] = [screen.press(key) for key in "/number 99999 -name:other"]
    return times


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--calls", type=count_up_to(10_000_000), default=1_000_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=count_up_to(20), default=3, help="default: %(default)s")
    args = parser.parse_args()
    ours = Tool("indoubt", args.indoubt, ["tap", "--"], "INDOUBT_HOME")
    peer = Tool("mcpsnoop", mcpsnoop(), ["--"], "MCPSNOOP_HOME")
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        work = Path(directory)
        sizes = [(ours, args.calls // 10), (ours, args.calls), (peer, args.calls)]
        recordings = [tool.record(calls, work / f"{tool.name}-{calls}") for tool, calls in sizes]
        rounds = [[tool.check(it) for (tool, _), it in zip(sizes, recordings, strict=True)] for _ in range(args.rounds)]
        checks = [[statistics.median(it) for it in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]
        for (tool, calls), (seconds, peak) in zip(sizes, checks, strict=True):
            print(f"{tool.name} check, {calls:,} calls: {seconds:.2f} s, {peak / 1e6:,.0f} MB", flush=True)

        screen = Screen(peer, recordings[2], work / "peer")
        peers_first = screen.first_screen()
        screen.close()
        screen = Screen(ours, recordings[1], work / "ours")
        try:
            first, keys = screen.first_screen(), measure_keys(screen)
        finally:
            screen.close()
    print(f"first screen: indoubt {first * 1000:.0f} ms, mcpsnoop {peers_first:.1f} s")
    for name, times in keys.items():
        print(f"{name:14} median {statistics.median(times):5.1f} ms, most {max(times):5.1f} ms")
    small, large, peers = checks
    return judge(
        [
            Goal("check's speed, to mcpsnoop", peers[0] / large[0], least=10),
            Goal("check's memory, to mcpsnoop", large[1] / peers[1], most=0.1),
            Goal("check's time a call, to a tenth", large[0] / small[0] / 10, most=1.25),
            Goal("first screen, to mcpsnoop", first / peers_first, most=0.01),
            Goal("slowest key, to a frame", max(map(max, keys.values())) / FRAME_MS, most=1),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
