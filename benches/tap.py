#!/usr/bin/env python3
"""Measures what the tap and the guard add to a call, next to mcpsnoop and to no tap at all."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from common import WORK, Goal, built, count_up_to, echo_server, judge, mcpsnoop, options

IN_FLIGHT = 64
# Long enough for every thread and core to go to sleep, as between a real agent's calls.
PAUSE_MS, PACED_CALLS = 5, 100
SERIAL_CALLS, PIPELINED_CALLS, WRITES, LARGE_CALLS = 5_000, 100_000, 1_000, 500
# The driver reads no answer while it writes, so its large requests have to fit in a pipe.
LARGE_IN_FLIGHT = 16
LIMIT_KIB = 40e6 / 1024

Figures = dict[str, float]


@dataclass
class Contender:
    name: str
    prefix: list[str | Path]
    is_write: bool = False


@dataclass
class Pace:
    calls: int
    in_flight: int = 1
    pause_ms: int = 0
    flags: tuple[str, ...] = ()


PACES = {
    "64 in flight": Pace(PIPELINED_CALLS, IN_FLIGHT),
    "one at a time": Pace(SERIAL_CALLS),
    "5 ms apart": Pace(PACED_CALLS, 1, PAUSE_MS),
}
LARGE_PACES = {
    "large, 16 in flight": Pace(LARGE_CALLS, LARGE_IN_FLIGHT, 0, ("--large",)),
    "large, one at a time": Pace(LARGE_CALLS, 1, 0, ("--large",)),
    "large, 5 ms apart": Pace(PACED_CALLS, 1, PAUSE_MS, ("--large",)),
}


def drive(contender: Contender, pace: Pace) -> Figures:
    """One run, in a new home on the checkout's disk."""
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        Path(home, "config.toml").write_text('[peers.reads]\ncontract = "read"\n')
        counts = [str(pace.calls), str(pace.in_flight), str(pace.pause_ms)]
        command = [built("driver"), *pace.flags, *counts, *contender.prefix, echo_server()]
        env = {**os.environ, "HOME": home, "INDOUBT_HOME": home, "MCPSNOOP_HOME": home}
        run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, check=False)
        if run.returncode:
            sys.exit(f"{contender.name} failed:\n{run.stderr}")
        return json.loads(run.stdout)


def fsync_us(count: int, pause_ms: int = 0) -> float:
    """The median time to append one record's worth of bytes and sync them."""
    times = []
    with tempfile.TemporaryFile(dir=WORK, buffering=0) as file:
        for _ in range(count):
            began = time.perf_counter()
            file.write(b"x" * 2_000)
            os.fdatasync(file.fileno())
            times.append((time.perf_counter() - began) * 1e6)
            if pause_ms:
                time.sleep(pause_ms / 1000)
    return statistics.median(times)


def measure(contender: Contender) -> Figures:
    runs = {
        name: drive(contender, replace(pace, calls=min(pace.calls, WRITES)) if contender.is_write else pace)
        for name, pace in PACES.items()
    }
    pipelined, serial, paced = runs.values()
    trips = {"median_us": serial["median_us"], "p99_us": serial["p99_us"], "paced_us": paced["median_us"]}
    return {**pipelined, **trips, **{name: run["cpu_us"] for name, run in runs.items()}}


def measure_large(contender: Contender) -> Figures:
    return {name: drive(contender, pace)["cpu_us"] for name, pace in LARGE_PACES.items()}


def medians_of(rounds: list[dict[str, Figures]]) -> dict[str, Figures]:
    return {
        name: {figure: statistics.median(it[name][figure] for it in rounds) for figure in figures}
        for name, figures in rounds[0].items()
    }


def compare_speed(medians: dict[str, Figures], rounds: list[dict[str, Figures]]) -> list[Goal]:
    speed = f"{'calls/s':>10}{'median µs':>11}{'p99 µs':>9}{'paced µs':>10}"
    print(f"{'':14}{speed}{'peak MiB':>10}{'private MiB':>13}  rounds' medians")
    for name, it in medians.items():
        trips = [figures[name]["median_us"] for figures in rounds]
        speed = f"{it['per_second']:10,.0f}{it['median_us']:11.1f}{it['p99_us']:9.1f}{it['paced_us']:10.1f}"
        memory = f"{it['peak_kib'] / 1024:10.1f}{it['private_kib'] / 1024:13.1f}"
        print(f"{name:14}{speed}{memory}  {min(trips):.0f} to {max(trips):.0f}")
    print(f"\nfsync: {fsync_us(WRITES):.0f} µs, and {fsync_us(PACED_CALLS, PAUSE_MS):.0f} µs when paced")
    tap = medians["tap"]
    return [
        Goal("calls/s, tap to mcpsnoop", tap["per_second"] / medians["mcpsnoop"]["per_second"], least=3),
        Goal("median, guarded read to tap", medians["guard, read"]["median_us"] / tap["median_us"], most=2),
    ]


def compare_cpu(tap: Figures, peer: Figures) -> list[Goal]:
    print(f"\n{'CPU per call':22}{'mcpsnoop µs':>12}{'tap µs':>9}")
    for name in PACES | LARGE_PACES:
        print(f"{name:22}{peer[name]:12.1f}{tap[name]:9.1f}")
    return [Goal(f"CPU, {name}", tap[name] / peer[name], most=0.5) for name in PACES | LARGE_PACES]


def compare_long_runs(runs: dict[str, tuple[Contender, Pace]]) -> list[Goal]:
    """Memory and round trips in a run's first tenth, and in its last."""
    print(f"\n{'':20}{'calls':>10}{'early MiB':>11}{'peak MiB':>10}{'private MiB':>13}{'early µs':>10}{'late µs':>9}")
    goals = []
    for name, (contender, pace) in runs.items():
        it = drive(contender, pace)
        memory = f"{it['early_kib'] / 1024:11.1f}{it['peak_kib'] / 1024:10.1f}{it['private_kib'] / 1024:13.1f}"
        print(f"{name:20}{pace.calls:10,}{memory}{it['early_us']:10.0f}{it['late_us']:9.0f}")
        goals.append(Goal(f"memory growth, {name}", it["peak_kib"] / it["early_kib"], most=1.1))
        goals.append(Goal(f"memory to 40 MB, {name}", it["peak_kib"] / LIMIT_KIB, most=1))
        if contender.is_write:
            goals.append(Goal(f"time growth, {name}", it["late_us"] / it["early_us"], most=1.5))
    return goals


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--rounds", type=count_up_to(50), default=3)
    parser.add_argument("--long", type=count_up_to(10_000_000), default=1_000_000, help="reads in a long run")
    parser.add_argument("--long-writes", type=count_up_to(10_000_000), default=30_000, help="writes in a long run")
    args = parser.parse_args()
    peer = Contender("mcpsnoop", [mcpsnoop(), "--"])
    plain = Contender("tap", [args.indoubt, "tap", "--"])
    reads = Contender("guard, read", [args.indoubt, "tap", "--guard", "--name", "reads", "--"])
    writes = Contender("guard, write", [args.indoubt, "tap", "--guard", "--"], is_write=True)
    contenders = [Contender("direct", []), peer, plain, reads, writes]
    rounds = [{it.name: measure(it) for it in contenders} for _ in range(args.rounds)]
    small = medians_of(rounds)
    large = medians_of([{it.name: measure_large(it) for it in (peer, plain)} for _ in range(args.rounds)])
    long_runs = {
        "tap": (plain, Pace(args.long, IN_FLIGHT)),
        "reads": (reads, Pace(args.long, IN_FLIGHT)),
        "writes": (writes, Pace(args.long_writes)),
        "equal writes": (writes, Pace(args.long_writes, flags=("--equal",))),
    }
    goals = compare_speed(small, rounds)
    goals += compare_cpu(small["tap"] | large["tap"], small["mcpsnoop"] | large["mcpsnoop"])
    return judge(goals + compare_long_runs(long_runs))


if __name__ == "__main__":
    sys.exit(main())
