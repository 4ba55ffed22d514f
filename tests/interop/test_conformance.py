"""Every scored client scenario of the official conformance suite, through the driver in conformance/."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from rig import HERE, binary, installed, node22


class Conformance(unittest.TestCase):
    def passes(self, revision: str, scored: int) -> None:
        results = Path(self.enterContext(tempfile.TemporaryDirectory()))
        driver = shlex.join([sys.executable, "-B", str(HERE / "conformance" / "driver.py")])
        suite = [node22(), installed("node/node_modules/.bin/conformance"), "client", "--command", driver]
        done = subprocess.run(
            [*suite, "--requirements", revision, "--timeout", "120000", "--output-dir", str(results)],
            env=os.environ | {"INDOUBT": binary()},
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, 0, done.stdout[-6000:] + done.stderr[-6000:])
        summary, _, rest = done.stdout.partition("=== SUITE SUMMARY ===")[2].partition("Not scored")
        unscored = set(re.findall(r"^ +[✓✗] (\S+)", rest, re.MULTILINE))
        passed = set(re.findall(r"^✓ (\S+): [1-9]\d* passed, 0 failed$", summary, re.MULTILINE))
        self.assertGreaterEqual(len(passed - unscored), scored, summary)

    def test_revision_2025_11_25(self) -> None:
        self.passes("2025-11-25", 18)

    def test_revision_2026_07_28(self) -> None:
        self.passes("2026-07-28", 32)
