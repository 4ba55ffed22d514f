"""The client that the conformance suite runs. It picks a scenario's commands, and $INDOUBT does the rest.

conformance client --command 'python3 tests/interop/conformance/driver.py' --scenario auth/metadata-default
"""

import importlib
import json
import os
import sys
from pathlib import Path


def main() -> int:
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT") or "{}")
    module = importlib.import_module("auth" if scenario.startswith("auth/") else "calls")
    return module.run(str(Path(os.environ["INDOUBT"]).resolve()), sys.argv[-1], scenario, context)


if __name__ == "__main__":
    sys.exit(main())
