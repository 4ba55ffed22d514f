#!/usr/bin/env python3
"""Times everyday commands in an empty home and in one with months of sessions, and the resume of a playbook."""

import fcntl
import json
import os
import pty
import random
import re
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from agents import hook_event, wait_for
from common import WORK, Goal, count_up_to, echo_server, judge, options

MAX_EXTRA_SECONDS = 0.1
ID_LETTERS = "abcdefghjkmnpqrstvwxyz23456789"
DAYS = 180
# Its answer grows with the home, so it has no goal.
DOUBTS = "calls --filter state:in_doubt"


class Tap:
    """An MCP client of the echo server, through a tap."""

    def __init__(self, home: "Home", *flags: str) -> None:
        command = [home.indoubt, "tap", "--name", "echo", *flags, "--", home.server]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process, self.requests = subprocess.Popen(command, env=home.env, text=True, **pipes), 0
        client = {"name": "bench", "version": "1"}
        self.ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        self.send({"method": "notifications/initialized"})
        self.ask("tools/list", {})

    def send(self, message: dict[str, object]) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def ask(self, method: str, params: dict[str, object]) -> dict[str, object]:
        self.requests += 1
        self.send({"id": self.requests, "method": method, "params": params})
        answer = json.loads(self.process.stdout.readline())
        if "result" not in answer:
            sys.exit(f"{method} failed: {answer}")
        return answer["result"]

    def write(self, message: str) -> None:
        while (result := self.ask("tools/call", {"name": "echo", "arguments": {"message": message}})).get("isError"):
            # A guard that is still building its index sends nothing, and asks for the call again.
            if "before the guard could compare it" not in str(result):
                sys.exit(f"a write failed: {result}")

    def close(self) -> None:
        self.process.communicate(timeout=60)


class Home:
    def __init__(self, indoubt: Path, directory: Path) -> None:
        self.indoubt, self.directory, self.server = indoubt, directory, echo_server()
        self.sessions = directory / "home/sessions"
        self.sessions.mkdir(parents=True)
        self.env = {"PATH": os.defpath, "TERM": "xterm-256color", "HOME": str(directory)}
        self.env["INDOUBT_HOME"] = str(directory / "home")
        (directory / "home/config.toml").write_text(f"[peers.echo]\ncommand = {json.dumps(str(self.server))}\n")
        self.times: dict[str, list[float]] = defaultdict(list)

    def run(self, *arguments: str | Path, stdin: str = "", code: int = 0) -> str:
        command = [self.indoubt, *arguments]
        done = subprocess.run(command, env=self.env, input=stdin, text=True, capture_output=True, timeout=600)
        if done.returncode != code:
            sys.exit(f"`indoubt {arguments[0]}` exited with {done.returncode}: {done.stderr}")
        return done.stdout

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.times[name].append(time.perf_counter() - start)

    def latest(self) -> Path:
        return self.sessions / max(os.listdir(self.sessions))

    def playbook(self, steps: int) -> Path:
        path = self.directory / f"{steps}.toml"
        step = '[[step]]\nid = "s{0}"\npeer = "echo"\ntool = "echo"\nargs = {{ message = "{1} {0}" }}\n'
        path.write_text("".join(step.format(number, uuid.uuid4()) for number in range(steps)))
        return path


def models(home: Home) -> list[str]:
    """A hundred real recordings. Half have no call, the others have nine of 2 KB, and two end in a doubt."""
    found = []
    for share, flags, calls in [(25, [], 0), (25, ["--guard"], 0), (23, ["--guard"], 9), (25, [], 9)]:
        tap = Tap(home, *flags)
        for number in range(calls):
            tap.write(f"OLD-{number} {'word ' * 400}")
        tap.close()
        found += [home.latest().read_text()] * share
    unanswered = found[-1][: found[-1].index("\n", found[-1].index("OLD-8")) + 1]
    return [*found, unanswered, unanswered]


def add_old_sessions(home: Home, recordings: list[str], count: int) -> None:
    rng = random.Random(1)

    def letters(length: int) -> str:
        return "".join(rng.choices(ID_LETTERS, k=length))

    makers = {
        r'"call":"(\w{8})"': lambda: letters(8),
        r'"request":"(\w{32})"': lambda: uuid.uuid4().hex,
        r'"key":"([\w-]{36})"': lambda: str(uuid.uuid4()),
        "(OLD-)": lambda: f"{letters(6)}-",
    }
    unique = {
        text: [(old, make) for pattern, make in makers.items() for old in sorted(set(re.findall(pattern, text)))]
        for text in set(recordings)
    }
    for number in range(count):
        model = recordings[number % len(recordings)]
        head, records = model.split("\n", 1)
        for old, make in unique[model]:
            records = records.replace(old, make())
        started = datetime.now(UTC) - timedelta(days=rng.uniform(1, DAYS))
        session = f"{started:%Y%m%d-%H%M%S}{started.microsecond // 1000:03}-{letters(4)}"
        header = json.loads(head) | {"session": session, "started": f"{started:%Y-%m-%dT%H:%M:%S.%f}Z"}
        path = home.sessions / f"{session}.jsonl"
        path.write_text(f"{json.dumps(header, separators=(',', ':'))}\n{records}")
        os.utime(path, (started.timestamp(), started.timestamp()))


def first_screen(home: Home) -> None:
    terminal, its_end = pty.openpty()
    fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("HHHH", 36, 120, 0, 0))
    with home.timing("the TUI's first screen"):
        tui = subprocess.Popen([home.indoubt], env=home.env, stdin=its_end, stdout=its_end, start_new_session=True)
        wait_for(terminal, "echo")
    tui.kill()
    tui.wait()
    os.close(terminal)
    os.close(its_end)


def one_round(home: Home, number: int) -> None:
    """Does each piece of work once. Many begin a session, so the directory keeps changing as it does in real use."""
    with home.timing("a guard's start"):
        tap = Tap(home, "--guard")
    with home.timing("a guard's first write"):
        tap.write(str(uuid.uuid4()))
    tap.close()
    with home.timing("a plain tap's start"):
        tap = Tap(home)
    tap.write(str(uuid.uuid4()))
    tap.close()
    tapped = json.loads(home.run("--json", "calls", home.latest()))["id"]
    with home.timing("show, of a tapped call"):
        home.run("show", tapped)
    with home.timing("approve, of a call that ended"):
        home.run("approve", tapped, code=2)
    with home.timing("call --key"):
        home.run("call", "echo", "echo", f"message=order {number}", "--key", f"order-{number}", "--yes")
    with home.timing("calls --filter state:held"):
        home.run("calls", "--filter", "state:held")
    playbook = home.playbook(100)
    with home.timing("a playbook of 100 steps"):
        home.run("run", playbook, "--yes")
    with home.timing("a hook on a remote write"):
        home.run("hook", "claude-code", stdin=hook_event("PreToolUse", number, f"gh issue close {number}"))
    home.run("hook", "claude-code", stdin=hook_event("PostToolUse", number, f"gh issue close {number}"))
    with home.timing(DOUBTS):
        home.run("calls", "--filter", "state:in_doubt")
    first_screen(home)


def resume(home: Home, steps: int, rounds: int) -> float:
    """The time that a playbook takes to find that each of its steps has run."""
    command = ["run", home.playbook(steps), "--id", f"resumed-{steps}", "--yes"]
    home.run(*command)
    for _ in range(rounds):
        with home.timing(f"resume {steps}"):
            home.run(*command)
    return statistics.median(home.times[f"resume {steps}"])


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--sessions", type=count_up_to(1_000_000), default=20_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=count_up_to(1_000), default=9, help="default: %(default)s")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        scratch, empty, old = (Home(arguments.indoubt, Path(directory, name)) for name in ["scratch", "empty", "old"])
        add_old_sessions(old, models(scratch), arguments.sessions)
        os.sync()
        for number in range(arguments.rounds + 1):
            one_round(empty, number)
            one_round(old, number)
        short, long = (resume(scratch, steps, arguments.rounds) for steps in [100, 500])

    goals = []
    print(f"{'median, ms':33}{'empty':>8}{f'{arguments.sessions:,} sessions':>18}{'with no index yet':>20}")
    for name, (first, *later) in old.times.items():
        usual, aged = statistics.median(empty.times[name][1:]), statistics.median(later)
        print(f"{name:33}{usual * 1000:8.0f}{aged * 1000:18.0f}{first * 1000:20.0f}")
        if name != DOUBTS:
            goals.append(Goal(name, aged - usual, most=MAX_EXTRA_SECONDS))
    print(f"resuming a playbook: {short * 1000:.0f} ms for 100 steps, and {long * 1000:.0f} ms for 500")
    print("\nThe seconds that the old sessions add, and the ratio of the resumes:", end="")
    return judge([*goals, Goal("resume, 500 steps to 100", long / short, most=6)])


if __name__ == "__main__":
    sys.exit(main())
