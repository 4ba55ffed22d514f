#!/usr/bin/env python3
"""Measures the CPU time of commands and views on a usual input, and on one that is ten times as large."""

import functools
import json
import random
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

import agents
import commands_peers as peers
import commands_server
from commands_peers import NOTE
from commands_rig import Home, requests
from common import WORK, Goal, judge, options
from stress_limits_models import MODEL, event, tool_call

SCALE = 10
# Work that is linear has a ratio of 10 at most, and work that is quadratic one of up to 100.
MAX_RATIO = 20
# A shorter time counts as this long, because the kernel counts CPU time in ticks.
MIN_S = 0.02
END, HOME, DOWN, PAGE_DOWN = "\x1b[F", "\x1b[H", "\x1b[B", "\x1b[6~"
VIEWS = {
    "a call's details": END + "\r" + PAGE_DOWN * 10 + END,
    "Wire": "4" + END + "k" * 10 + "\r" + END,
    "Catalog": "3" + DOWN * 10 + END,
    "Stats": "5",
    "Agent": "6" + END + "k" * 10,
    "time travel": "1" + "," * 10 + "0$",
    "a text filter": "1/no-such-text\r",
}


def configure(home: Home, url: str, more: str = "") -> None:
    home.write("config.toml", f'[peers.shop]\nurl = "{url}"\ntools.fetch.contract = "read"\n{more}')


def read_back(home: Home, recording: Path, other: Path | None = None) -> None:
    """Every command that reads a recording. `other` is a recording that differs from it."""
    call = home.last_call(recording)
    home.run("calls", "calls", recording)
    home.run("calls --json", "calls", recording, "--json")
    home.run("calls --filter TEXT", "calls", recording, "--filter", "no-such-text")
    home.run("stats", "stats", recording)
    home.run("check", "check", recording)
    home.run("show", "show", call, "--in", recording)
    home.run("show --wire", "show", call, "--in", recording, "--wire")
    home.run("diff", "diff", recording, other or recording, exits=int(other is not None))
    for kind in ("jsonl", "markdown", "har", "otlp"):
        home.run(f"export {kind}", "export", recording, "--format", kind, "--output", f"export.{kind}")
    for kind in ("har", "otlp"):
        home.run(f"import {kind}", "calls", f"export.{kind}")
    home.browse(recording, VIEWS)


def tapped(home: Home, calls: list[tuple[str, dict]]) -> None:
    lines = requests(calls)
    with peers.shop() as shop, peers.shop(version=1) as changed:
        other, recording = home.tap(changed.url, lines), home.tap(shop.url, lines)
        home.run("replay", "replay", recording, "--against", shop.url)
    home.run("serve", "serve", recording, fed=lines)
    read_back(home, recording, other)
    home.run("sessions", "sessions")
    home.run("prune", "prune", "--older-than", "0s")


def large_calls(home: Home, count: int) -> None:
    """calls with 2 KB of arguments and results of 50 KB, or 2 MB for one in 40"""
    sizes = [2_000_000 if n % 40 == 20 else 50_000 for n in range(count)]
    arguments = [{"order": n, "note": NOTE, "size": sizes[n], "shape": ["lines", "rows"][n % 2]} for n in range(count)]
    tapped(home, [("charge" if n % 5 == 0 else "fetch", it) for n, it in enumerate(arguments)])


def small_calls(home: Home, count: int) -> None:
    """calls with 2 KB of arguments and short results"""
    tapped(home, [("charge" if n % 5 == 0 else "fetch", {"order": n, "note": NOTE}) for n in range(count)])


def one_call(home: Home, arguments: dict) -> None:
    recordings = []
    for version in (1, 0):
        with peers.shop(version=version) as shop:
            configure(home, shop.url)
            home.run("call", "call", "shop", "fetch", json.dumps(arguments))
        recordings.insert(0, home.latest_session())
    read_back(home, *recordings)


def one_result(shape: str, home: Home, size: int) -> None:
    one_call(home, {"shape": shape, "size": size})


def progress(home: Home, count: int) -> None:
    """progress notifications of one call"""
    one_call(home, {"progress": count})


def tools(home: Home, count: int) -> None:
    """tools, resources and prompts"""
    with peers.shop(count, version=1) as changed, peers.shop(count) as shop:
        configure(home, shop.url)
        for command in ("tools", "resources", "prompts", "doctor"):
            home.run(command, command, "shop")
        home.run("call", "call", "shop", "fetch")
        lines = requests([("fetch", {})])
        other, recording = home.tap(changed.url, lines), home.tap(shop.url, lines)
    home.run("serve", "serve", recording, fed=lines)
    read_back(home, recording, other)


def one_task(kind: str, home: Home, count: int) -> None:
    with peers.agent() as agent:
        home.run("send --json", "send", agent.url, f"{kind} {count}", "--json")
        home.run("send", "send", agent.url, f"{kind} {count}")
    recording = home.latest_session()
    if kind != "updates":
        home.run("save", "save", home.last_call(recording), "--to", "saved")
    read_back(home, recording)


def playbook(home: Home, name: str, steps: Iterable[str]) -> Path:
    return home.write(name, "".join(f'[[step]]\nid = "s{n}"\n{step}\n' for n, step in enumerate(steps)))


def tasks(home: Home, count: int) -> None:
    """A2A tasks of ten chunks, in a playbook"""
    with peers.agent() as agent:
        steps = (f'peer = "{agent.url}"\nsend = "chunks 10 {n} {NOTE}"' for n in range(count))
        home.run("run", "run", playbook(home, "sends.toml", steps), "--yes")
    read_back(home, home.latest_session())


def steps(home: Home, count: int) -> None:
    """writes in a playbook"""
    writes = [f'peer = "shop"\ntool = "charge"\nargs = {{ order = {n}, note = "{NOTE[:200]}" }}' for n in range(count)]
    undone = [f'{it}\ncompensate = {{ tool = "refund", args = {{ order = "{{{{args.order}}}}" }} }}' for it in writes]
    failing = playbook(home, "undone.toml", [*undone, 'peer = "shop"\ntool = "fail"'])
    with peers.shop() as shop:
        configure(home, shop.url)
        home.run("run, in turn", "run", playbook(home, "steps.toml", writes), "--yes")
        home.run("run, and compensate", "run", failing, "--yes", exits=1)
    read_back(home, home.latest_session())


def group(home: Home, count: int) -> None:
    """writes in one group of a playbook, with the CPU time of their server"""
    command = f"command = {json.dumps(sys.executable)}\nargs = [{json.dumps(commands_server.__file__)}]"
    home.write("config.toml", f'[peers.shop]\n{command}\ntimeout = "5m"\nbudget = "5m"')
    writes = (f'peer = "shop"\ntool = "charge"\nargs = {{ order = {n} }}\ngroup = "all"' for n in range(count))
    home.run("run", "run", playbook(home, "group.toml", writes), "--yes")


def converse(home: Home, reply: Callable[[int], Iterable[bytes]]) -> None:
    with peers.shop() as shop, peers.model(reply) as model:
        configure(home, shop.url, MODEL.format(url=model.url) + "context_tokens = 32000")
        limits = ["--yes", "--max-turns", 1_000, "--max-calls", 10_000]
        home.run("agent", "agent", "Fetch the orders", *limits)
        recording = home.latest_session()
        home.run("agent --fork", "agent", "--fork", recording, "Go on", *limits)
    read_back(home, recording)


def turns(home: Home, count: int) -> None:
    """turns of a model, each with a call and a result of 50 KB"""

    def reply(turn: int) -> list[bytes]:
        name = "shop__charge" if turn % 2 else "shop__fetch"
        return [tool_call(0, name, order=turn, note=NOTE, size=50_000) if turn < count else event({"content": "Done"})]

    converse(home, reply)


def wide_turn(home: Home, count: int) -> None:
    """writes in one turn of a model"""
    calls = [tool_call(n, "shop__charge", order=n) for n in range(count)]
    converse(home, lambda turn: calls if turn == 1 else [event({"content": "Done"})])


def deltas(home: Home, count: int) -> None:
    """pieces of one reply of a model"""
    pieces = [event({"content": "word " if n % 50 else "word\n\n"}) for n in range(count)]
    converse(home, lambda turn: pieces if turn == 1 else pieces[:1])


def claude_code(home: Home, count: int) -> None:
    """calls in a Claude Code session, with results of 10 KB"""
    rng = random.Random(1)
    messages, result = [("user", {"role": "user", "content": "Ship the orders"})], agents.text(rng, 2_200)
    for n in range(count):
        command = f"gh issue comment {n} --body 'shipped {n}'" if n % 5 == 0 else rng.choice(agents.COMMANDS)
        messages += agents.turn(rng, "Bash", {"command": command}, f"{n} {result}")
    start = datetime(2026, 1, 1, tzinfo=UTC)
    read_back(home, home.write("claude.jsonl", "".join(agents.lines(str(uuid.uuid4()), start, messages))))


Scenario = Callable[[Home, int], None]
# Each has its usual size, and what that counts.
SCENARIOS: dict[str, tuple[Scenario, int, str]] = {
    "large-calls": (large_calls, 40, large_calls.__doc__),
    "small-calls": (small_calls, 200, small_calls.__doc__),
    "lines": (functools.partial(one_result, "lines"), 200_000, "bytes of lines in one result"),
    "paragraph": (functools.partial(one_result, "paragraph"), 200_000, "bytes on one line in one result"),
    "rows": (functools.partial(one_result, "rows"), 200_000, "bytes of JSON in one result"),
    "progress": (progress, 2_000, progress.__doc__),
    "tools": (tools, 300, tools.__doc__),
    "updates": (functools.partial(one_task, "updates"), 1_000, "status updates of one A2A task"),
    "chunks": (functools.partial(one_task, "chunks"), 1_000, "chunks of one A2A artifact"),
    "artifacts": (functools.partial(one_task, "artifacts"), 200, "artifacts of one A2A task"),
    "tasks": (tasks, 40, tasks.__doc__),
    "steps": (steps, 100, steps.__doc__),
    "group": (group, 400, group.__doc__),
    "turns": (turns, 20, turns.__doc__),
    "wide-turn": (wide_turn, 50, wide_turn.__doc__),
    "deltas": (deltas, 1_000, deltas.__doc__),
    "claude-code": (claude_code, 100, claude_code.__doc__),
}


def measure(binary: Path, directory: Path, name: str) -> Goal:
    """Prints a scenario's rows, and returns the goal of the one that grew the most."""
    scenario, usual, unit = SCENARIOS[name]
    small, large = homes = [Home(binary, directory / f"{name}-{size}") for size in (usual, usual * SCALE)]
    for home, size in zip(homes, (usual, usual * SCALE), strict=True):
        scenario(home, size)
    print(f"\n{name}: {usual:,} and {usual * SCALE:,} {unit}")
    ratios = {row: max(large.seconds[row], MIN_S) / max(seconds, MIN_S) for row, seconds in small.seconds.items()}
    for row, ratio in ratios.items():
        print(f"  {row:24}{small.seconds[row]:7.2f} s{large.seconds[row]:7.2f} s{ratio:7.1f}", flush=True)
    worst = max(ratios, key=ratios.__getitem__)
    return Goal(f"{name}, {worst}", ratios[worst], most=MAX_RATIO)


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--only", action="append", choices=SCENARIOS, help="run this scenario; repeat it for several")
    parser.add_argument("--keep", type=Path, help="keep the homes in this directory, which must not have them yet")
    args = parser.parse_args()
    (args.keep or WORK).mkdir(parents=True, exist_ok=True)
    goals = []
    for name in args.only or SCENARIOS:
        with tempfile.TemporaryDirectory(dir=args.keep or WORK) as directory:
            goals.append(measure(args.indoubt, args.keep.resolve() if args.keep else Path(directory), name))
    return judge(goals)


if __name__ == "__main__":
    sys.exit(main())
