"""What the benchmarks share: the binary under test and the echo server."""

import argparse
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "target" / "bench"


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


def echo_server() -> Path:
    return built("echo")


def built(name: str) -> Path:
    """Builds one of the small Rust programs beside this file, unless it is up to date."""
    source, binary = ROOT / "benches" / name / "main.rs", WORK / name
    WORK.mkdir(parents=True, exist_ok=True)
    if not binary.exists() or binary.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(["rustc", "-O", "--edition", "2024", "-o", binary, source], check=True, timeout=300)
    return binary
