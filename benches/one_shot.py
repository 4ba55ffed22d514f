"""Times one `indoubt call` against one call by MCP Inspector's CLI. Exits 1 unless it takes under a tenth as long."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import WORK, count_up_to, echo_server, options

INSPECTOR_VERSION = "2.12.0"
GOAL = 0.1
WARM_UP_ROUNDS = 2
MESSAGE = "are-you-there"


def node_version(node: Path) -> str:
    return subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout.strip()


def node_22() -> Path:
    on_path = shutil.which("node")
    if on_path and node_version(Path(on_path)).startswith("v22."):
        return Path(on_path)
    prefix = WORK / "node22"
    if not (prefix / "bin" / "node").exists():
        if not shutil.which("micromamba"):
            sys.exit("The Inspector needs Node 22. Put that on PATH, or micromamba, which can install it.")
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "-c", "conda-forge", "nodejs=22"]
        subprocess.run(create, check=True, timeout=600)
    return prefix / "bin" / "node"


def inspector(environment: dict[str, str]) -> Path:
    prefix = WORK / f"inspector-{INSPECTOR_VERSION}"
    script = prefix / "node_modules" / ".bin" / "mcp-inspector"
    if not script.exists():
        package = f"@modelcontextprotocol/inspector@{INSPECTOR_VERSION}"
        install = ["npm", "install", "--prefix", prefix, "--no-audit", "--no-fund", package]
        subprocess.run(install, env=environment, check=True, timeout=600)
    return script


def time_ms(command: list[str | Path], environment: dict[str, str], directory: str) -> float:
    start = time.perf_counter()
    ran = subprocess.run(
        command, env=environment, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
    )
    elapsed = time.perf_counter() - start
    if ran.returncode != 0 or MESSAGE not in ran.stdout:
        sys.exit(f"{command[0]} did not make the call:\n{ran.stdout}{ran.stderr}")
    return elapsed * 1000


def main() -> int:
    parser = options(__doc__)
    parser.add_argument("--rounds", type=count_up_to(500), default=30, help="default: %(default)s")
    arguments = parser.parse_args()

    server, node = echo_server(), node_22()
    environment = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
    pair = f"message={MESSAGE}"
    request = ["--method", "tools/call", "--tool-name", "echo", "--tool-arg", pair]
    commands = {
        "indoubt": [arguments.indoubt, "call", "-", "echo", pair, "--", server],
        "Inspector": [node, inspector(environment), "--cli", server, *request],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    # The home is on the checkout's disk, because a temporary directory in memory would make fsync free.
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        environment |= {"HOME": home, "INDOUBT_HOME": home}
        for _ in range(WARM_UP_ROUNDS + arguments.rounds):
            for name, command in commands.items():
                times[name].append(time_ms(command, environment, home))

    print(f"{arguments.rounds} rounds; Inspector {INSPECTOR_VERSION} on Node {node_version(node)}")
    medians = {}
    for name, every in times.items():
        kept = every[WARM_UP_ROUNDS:]
        medians[name] = statistics.median(kept)
        print(f"{name:<10} median {medians[name]:7.1f} ms   least {min(kept):7.1f} ms   most {max(kept):7.1f} ms")
    ratio = medians["indoubt"] / medians["Inspector"]
    print(f"ratio      {ratio:.3f} (the goal is under {GOAL})")
    return 0 if ratio < GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
