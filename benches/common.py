"""What the benchmarks share: the binary under test, its peer, the echo server and the goals."""

import argparse
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "target" / "bench"
MCPSNOOP = "@mcpsnoop/linux-x64@0.22.0"


@dataclass
class Goal:
    name: str
    ratio: float
    least: float | None = None
    most: float | None = None

    def is_met(self) -> bool:
        return self.ratio >= self.least if self.least else self.ratio <= self.most


def judge(goals: list[Goal]) -> int:
    """Prints each ratio beside its goal, and returns the exit code."""
    print()
    for goal in goals:
        bound = f"≥ {goal.least}" if goal.least else f"≤ {goal.most}"
        print(f"{goal.name:33}{goal.ratio:7.3f}  goal {bound}{'' if goal.is_met() else '  MISSED'}")
    return 0 if all(goal.is_met() for goal in goals) else 1


def options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    default = os.environ.get("INDOUBT", str(ROOT / "target" / "release" / "indoubt"))
    parser.add_argument("--indoubt", type=_binary, default=default, help="default: $INDOUBT, or the release build")
    return parser


def _binary(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} does not exist; run `cargo build --release`")
    return Path(text).resolve()


def count_up_to(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from 1 to {most:,}")
        return int(text)

    return count


def mcpsnoop() -> Path:
    home = WORK / "mcpsnoop"
    if not home.exists():
        subprocess.run(["npm", "install", "--silent", "--no-save", "--prefix", home, MCPSNOOP], check=True, timeout=600)
    return next(path for path in (home / "node_modules").rglob("mcpsnoop") if path.is_file())


def echo_server() -> Path:
    return built("echo")


def built(name: str) -> Path:
    """Builds one of the small Rust programs beside this file, unless it is up to date."""
    source, binary = ROOT / "benches" / name / "main.rs", WORK / name
    WORK.mkdir(parents=True, exist_ok=True)
    if not binary.exists() or binary.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(["rustc", "-O", "--edition", "2024", "-o", binary, source], check=True, timeout=300)
    return binary
