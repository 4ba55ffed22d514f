#!/usr/bin/env python3
"""Rewrites src/tap.order, the functions that a plain tap runs, which the linker then keeps together. Needs valgrind."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from common import ROOT, WORK, built, echo_server

HEADER = "# The functions that a plain tap runs, by their symbols. Written by benches/order.py.\n"


def main() -> None:
    subprocess.run(["cargo", "rustc", "--release", "--bin", "indoubt", "--", "-Cstrip=none"], cwd=ROOT, check=True)
    binary, driver = ROOT / "target" / "release" / "indoubt", built("driver")
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        trace = Path(home, "trace")
        options = ["--tool=callgrind", "--demangle=no", "--compress-strings=no", f"--callgrind-out-file={trace}"]
        command = [driver, "2000", "64", "valgrind", "--quiet", *options, binary, "tap", "--", echo_server()]
        subprocess.run(command, env={**os.environ, "INDOUBT_HOME": home}, capture_output=True, check=True)
        ran = set(re.findall(r"^fn=([^'\n]+)", trace.read_text(), re.MULTILINE))
    own = subprocess.run(["nm", "--defined-only", "-j", binary], capture_output=True, text=True, check=True).stdout
    symbols = sorted({symbol.partition(".llvm.")[0] for symbol in ran.intersection(own.split())})
    (ROOT / "src" / "tap.order").write_text(HEADER + "".join(f"{it}\n" for it in symbols))


if __name__ == "__main__":
    main()
