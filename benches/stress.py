"""Kills, crowds, starves and floods indoubt, and checks its promises against a server's own ledger.

docs/stress.md has the method. It exits with 1 if a promise was broken.
"""

import sys
import tempfile
import time
from pathlib import Path

import stress_disk
import stress_kills
import stress_limits
import stress_taps
from common import count_up_to, options
from stress_rig import Trial

SCENARIOS = {
    "host": stress_kills.host,
    "guard": stress_kills.guard,
    "taps": stress_taps.run,
    "disk": stress_disk.run,
    "limits": stress_limits.run,
}


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("scenario", nargs="?", choices=[*SCENARIOS, "all"], default="all")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--kills", type=count_up_to(100_000), default=200, help="of each kind; default: 200")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the limits with this in their name")
    parser.add_argument("--keep", action="store_true", help="keep the recordings and the ledgers")
    given = parser.parse_args()
    violations = 0
    for name in SCENARIOS if given.scenario == "all" else [given.scenario]:
        print(f"== {name}, seed {given.seed}", flush=True)
        began, directory = time.monotonic(), Path(tempfile.mkdtemp(prefix="stress-"))
        with Trial(given.indoubt, directory, given.seed, given.kills, given.only, given.keep) as trial:
            SCENARIOS[name](trial)
        print(f"{len(trial.violations)} violations in {time.monotonic() - began:.0f} s\n", flush=True)
        violations += len(trial.violations)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
