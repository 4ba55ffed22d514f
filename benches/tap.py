#!/usr/bin/env python3
"""Measures what the tap and the guard add to a call, next to mcpsnoop and to no tap at all."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from common import WORK, Goal, built, count_up_to, echo_server, judge, mcpsnoop, options

IN_FLIGHT = 64
# Long enough for every thread and core to go to sleep, as between a real agent's calls.
PAUSE_MS, PACED_CALLS = 5, 100
SERIAL_CALLS, PIPELINED_CALLS, WRITES = 5_000, 100_000, 1_000

Figures = dict[str, float]


@dataclass
class Contender:
    name: str
    prefix: list[str | Path]
    is_write: bool = False


def drive(contender: Contender, calls: int, in_flight: int, pause_ms: int = 0) -> Figures:
    """One run, in a new home on the checkout's disk."""
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        Path(home, "config.toml").write_text('[peers.reads]\ncontract = "read"\n')
        command = [built("driver"), str(calls), str(in_flight), str(pause_ms), *contender.prefix, echo_server()]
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
    serial = drive(contender, WRITES if contender.is_write else SERIAL_CALLS, 1)
    pipelined = drive(contender, WRITES if contender.is_write else PIPELINED_CALLS, IN_FLIGHT)
    paced = drive(contender, PACED_CALLS, 1, PAUSE_MS)
    return {**pipelined, "median_us": serial["median_us"], "p99_us": serial["p99_us"], "paced_us": paced["median_us"]}


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--rounds", type=count_up_to(50), default=15)
    parser.add_argument("--long", type=count_up_to(10_000_000), default=1_000_000, help="calls in the memory run")
    args = parser.parse_args()
    plain = Contender("tap", [args.indoubt, "tap", "--"])
    reads = Contender("guard, read", [args.indoubt, "tap", "--guard", "--name", "reads", "--"])
    contenders = [
        Contender("direct", []),
        Contender("mcpsnoop", [mcpsnoop(), "--"]),
        plain,
        reads,
        Contender("guard, write", [args.indoubt, "tap", "--guard", "--"], is_write=True),
    ]
    rounds = [
        ({it.name: measure(it) for it in contenders}, (fsync_us(WRITES), fsync_us(PACED_CALLS, PAUSE_MS)))
        for _ in range(args.rounds)
    ]
    medians = {
        name: {figure: statistics.median(it[name][figure] for it, _ in rounds) for figure in figures}
        for name, figures in rounds[0][0].items()
    }
    speed = f"{'calls/s':>10}{'median µs':>11}{'p99 µs':>9}{'paced µs':>10}"
    print(f"{'':14}{speed}{'peak MiB':>10}{'private MiB':>13}  rounds' medians")
    for name, it in medians.items():
        trips = [figures[name]["median_us"] for figures, _ in rounds]
        speed = f"{it['per_second']:10,.0f}{it['median_us']:11.1f}{it['p99_us']:9.1f}{it['paced_us']:10.1f}"
        memory = f"{it['peak_kib'] / 1024:10.1f}{it['private_kib'] / 1024:13.1f}"
        print(f"{name:14}{speed}{memory}  {min(trips):.0f} to {max(trips):.0f}")

    fsync, paced_fsync = map(statistics.median, zip(*(fsyncs for _, fsyncs in rounds), strict=True))
    print(f"\nfsync: {fsync:.0f} µs, and {paced_fsync:.0f} µs when paced")
    long = {it.name: drive(it, args.long, IN_FLIGHT) for it in (plain, reads)}
    for name, it in long.items():
        early, peak = it["early_kib"] / 1024, it["peak_kib"] / 1024
        print(f"{name}, {args.long:,} calls: {early:.1f} MiB after a tenth, {peak:.1f} MiB at the end")
    tap, peer = medians["tap"], medians["mcpsnoop"]
    goals = [
        ("calls/s, tap to mcpsnoop", tap["per_second"] / peer["per_second"], 3, None),
        ("memory, end to a tenth", long["tap"]["peak_kib"] / long["tap"]["early_kib"], None, 1.05),
        ("median, guarded read to tap", medians["guard, read"]["median_us"] / tap["median_us"], None, 2),
    ]
    return judge([Goal(*goal) for goal in goals])


if __name__ == "__main__":
    sys.exit(main())
