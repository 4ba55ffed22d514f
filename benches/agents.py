#!/usr/bin/env python3
"""Measures a hook next to Python's start-up, and the list of agents' sessions next to agentsview's first sync."""

import fcntl
import json
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from common import WORK, Goal, count_up_to, judge, options

AGENTSVIEW = "agentsview==0.46.1"
HOOK_ROUNDS, OLD_SESSIONS, LIVE_ROUNDS = 200, 20_000, 10
LOCAL = "cd src && cargo test --lib 2>&1 | tail -20; git status --short"
COMMANDS = [LOCAL, "ls -la", "rg -n 'fn main' src | head", "git diff --stat", "python3 scripts/check.py --all"]
SENTENCE = "the order is paid once and its invoice goes out when a worker has read each row of that table"

Json = dict[str, object]


def text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(SENTENCE.split(), k=words))


def turn(rng: random.Random, tool: str, arguments: Json, result: str) -> list[tuple[str, Json]]:
    call = f"toolu_{rng.getrandbits(96):x}"
    use = {"type": "tool_use", "id": call, "name": tool, "input": arguments}
    reply = {"id": f"msg_{call}", "role": "assistant", "content": [{"type": "text", "text": text(rng, 40)}, use]}
    told = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": result}]}
    return [("assistant", reply | {"usage": {"input_tokens": 9000, "output_tokens": 200}}), ("user", told)]


def lines(session: str, start: datetime, messages: list[tuple[str, Json]]) -> Iterator[str]:
    for second, (kind, message) in enumerate(messages):
        stamp = (start + timedelta(seconds=second)).isoformat()
        envelope = {"sessionId": session, "cwd": "/work/shop", "uuid": str(uuid.uuid4()), "timestamp": stamp}
        yield json.dumps({"type": kind, **envelope, "message": message}, separators=(",", ":")) + "\n"


def write_transcripts(home: Path, megabytes: int) -> int:
    """Claude Code sessions of 10 to 400 calls, with results of up to 16 KB. Returns how many there are."""
    rng, written, count = random.Random(1), 0, 0
    results = [text(rng, rng.randint(10, 3_600)) for _ in range(200)]
    while written < megabytes * 1_000_000:
        session, start = str(uuid.UUID(int=rng.getrandbits(128))), datetime.now(UTC) - timedelta(days=2, hours=count)
        messages = [("user", {"role": "user", "content": f"Task {count}: {text(rng, 12)}"})]
        for _ in range(rng.randint(10, 400)):
            messages += turn(rng, "Bash", {"command": rng.choice(COMMANDS)}, rng.choice(results))
        path = home / f".claude/projects/-work-{count % 12}/{session}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        written += path.write_text("".join(lines(session, start, messages)))
        os.utime(path, (start.timestamp(), start.timestamp()))
        count += 1
    return count


def seconds(command: list[str | Path], env: dict[str, str], stdin: str = "") -> float:
    start = time.perf_counter()
    subprocess.run(command, env=env, input=stdin, text=True, capture_output=True, check=True, timeout=600)
    return time.perf_counter() - start


def hook_event(name: str, number: int, command: str) -> str:
    call = {"tool_use_id": str(number), "tool_name": "Bash", "tool_input": {"command": command}}
    return json.dumps({"hook_event_name": name, "session_id": "s", "tool_response": {"stdout": "ok"}, **call})


def hooks(indoubt: Path, env: dict[str, str]) -> Goal:
    hook = [indoubt, "hook", "claude-code"]

    def remote_writes(numbers: range) -> float:
        times = []
        for number in numbers:
            times.append(seconds(hook, env, hook_event("PreToolUse", number, f"gh issue close {number}")))
            seconds(hook, env, hook_event("PostToolUse", number, f"gh issue close {number}"))
        return statistics.median(times)

    print(f"hook, a remote write: {remote_writes(range(HOOK_ROUNDS)) * 1000:.1f} ms")
    sessions = Path(env["INDOUBT_HOME"], "sessions")
    for number in range(OLD_SESSIONS):
        header = {"indoubt": 2, "session": f"old-{number}", "started": "2026-01-01T00:00:00Z", "version": "0.2.0"}
        (sessions / f"old-{number}.jsonl").write_text(json.dumps(header) + "\n")

    # A launcher such as pyenv's would make Python look slower than it is.
    python = [Path(sys.executable).resolve(), "-c", "pass"]
    rounds = [
        (seconds(hook, env, hook_event("PreToolUse", 0, LOCAL)), seconds(python, env)) for _ in range(HOOK_ROUNDS)
    ]
    local, bare = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"hook, a local command: {local * 1000:.1f} ms; python3 -c pass: {bare * 1000:.1f} ms")
    return Goal("local hook to python3 -c pass", local / bare, most=1)


def wait_for(terminal: int, wanted: str) -> None:
    seen = b""
    while wanted.encode() not in seen:
        if not select.select([terminal], [], [], 60)[0]:
            sys.exit(f"`{wanted}` did not appear")
        seen = seen[-200:] + os.read(terminal, 1 << 16)


def screen(indoubt: Path, env: dict[str, str]) -> tuple[float, float]:
    """The time to the first list, and the longest from an agent's write to its frame."""
    terminal, its_end = pty.openpty()
    fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("HHHH", 36, 120, 0, 0))
    start = time.perf_counter()
    with subprocess.Popen([indoubt], env=env, stdin=its_end, stdout=its_end, start_new_session=True) as tui:
        try:
            wait_for(terminal, "Task")
            first_list = time.perf_counter() - start
            os.write(terminal, b"1")
            delays, rng = [], random.Random(2)
            for letter in "QXZJKVWYGH"[:LIVE_ROUNDS]:
                time.sleep(0.3 + rng.random())
                messages = [("user", {"content": "go"}), *turn(rng, f"mcp__shop__{letter * 6}", {}, "ok")]
                with Path(env["HOME"], ".claude/projects/-work-0/live.jsonl").open("a") as live:
                    live.writelines(lines("live", datetime.now(UTC) - timedelta(seconds=2), messages))
                start = time.perf_counter()
                wait_for(terminal, letter * 6)
                delays.append(time.perf_counter() - start)
        finally:
            tui.kill()
    return first_list, max(delays)


def agentsview() -> Path:
    home = WORK / "agentsview"
    if not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", AGENTSVIEW], check=True, timeout=600)
    return home / "bin/agentsview"


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--megabytes", type=count_up_to(10_000), default=300, help="default: %(default)s")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    indoubt, peer = arguments.indoubt, agentsview()
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        env = {"PATH": os.defpath, "TERM": "xterm-256color", "HOME": home}
        hook = hooks(indoubt, env | {"INDOUBT_HOME": f"{home}/hooks"})
        print(f"{write_transcripts(Path(home), arguments.megabytes)} sessions in {arguments.megabytes} MB")
        sync = seconds([peer, "sync"], env | {"AGENTSVIEW_NO_DAEMON": "1"})
        listed = [seconds([indoubt, "sessions", "--agents"], env | {"INDOUBT_HOME": f"{home}/cli"}) for _ in range(2)]
        checked = seconds([indoubt, "check", "--agents"], env | {"INDOUBT_HOME": f"{home}/cli"})
        first_list, delay = screen(indoubt, env | {"INDOUBT_HOME": f"{home}/tui"})
    print(f"agentsview sync: {sync:.2f} s")
    print(f"sessions --agents: {listed[0]:.2f} s, and again {listed[1]:.3f} s; check --agents: {checked:.2f} s")
    print(f"the TUI's first list: {first_list:.3f} s; a live write shows within {delay:.3f} s")
    return judge(
        [hook, Goal("first list to sync", first_list / sync, most=0.1), Goal("live delay, s", delay, most=0.5)]
    )


if __name__ == "__main__":
    sys.exit(main())
