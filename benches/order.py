#!/usr/bin/env python3
"""Rewrites src/tap.order, the functions that a tap runs, which the linker then keeps together. Needs valgrind."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from common import ROOT, WORK, built, echo_server

BINARY = ROOT / "target" / "release" / "indoubt"
PLAIN = "# The functions that a plain tap runs, by their symbols. Written by benches/order.py.\n"
GUARD = "\n# What a guard runs besides, from one write to the next.\n"


def functions(tap: list[str], in_flight: int, options: list[str], traces: str) -> set[str]:
    """The binary's own functions in the traces whose names match."""
    driver = [built("driver"), str(32 * in_flight), str(in_flight), "0"]
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", "--demangle=no", "--compress-strings=no", *options]
        callgrind.append(f"--callgrind-out-file={home}/trace")
        command = [*driver, *callgrind, BINARY, *tap, "--", echo_server()]
        subprocess.run(command, env={**os.environ, "INDOUBT_HOME": home}, capture_output=True, check=True)
        text = "".join(trace.read_text() for trace in Path(home).glob(traces))
    own = subprocess.run(["nm", "--defined-only", "-j", BINARY], capture_output=True, text=True, check=True).stdout
    ran = set(re.findall(r"^fn=([^'\n]+)", text, re.MULTILINE))
    return {symbol.partition(".llvm.")[0] for symbol in ran.intersection(own.split())}


def listed(symbols: set[str]) -> str:
    return "".join(f"{it}\n" for it in sorted(symbols))


def main() -> None:
    subprocess.run(["cargo", "rustc", "--release", "--bin", "indoubt", "--", "-Cstrip=none"], cwd=ROOT, check=True)
    plain = functions(["tap"], 64, [], "trace")
    # There is a trace for each write, and these ten are well past the start.
    guard = functions(["tap", "--guard"], 1, ["--dump-before=fdatasync"], "trace.15?")
    (ROOT / "src" / "tap.order").write_text(PLAIN + listed(plain) + GUARD + listed(guard - plain))


if __name__ == "__main__":
    main()
