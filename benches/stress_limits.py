"""Each stated limit under a memory cap: at it things work, and past it there is a clear refusal."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import stress_limits_agents
import stress_limits_files
import stress_limits_grpc
import stress_limits_mcp
import stress_limits_models
import stress_limits_shown
import stress_limits_taps
from stress_capped import Capped
from stress_rig import Trial

Case = Callable[[Capped], None]
ON_STDIO = [
    *stress_limits_mcp.ON_STDIO,
    *stress_limits_taps.ON_STDIO,
    *stress_limits_agents.CASES,
    *stress_limits_grpc.CASES,
    *stress_limits_models.CASES,
    *stress_limits_files.CASES,
    *stress_limits_shown.ON_STDIO,
]
ON_HTTP = [*stress_limits_mcp.ON_HTTP, *stress_limits_taps.ON_HTTP, *stress_limits_shown.ON_HTTP]


def try_out(trial: Trial, case: Case, is_http: bool) -> None:
    name, began = case.__name__ + ("_http" if is_http else ""), time.monotonic()
    if trial.only in name:
        with Capped(trial, name, is_http) as shop:
            case(shop)
        print(f"{time.monotonic() - began:6.1f}s  {name}", flush=True)
        if not trial.keep:
            shutil.rmtree(shop.directory)


def run(trial: Trial) -> None:
    cases = [(case, False) for case in ON_STDIO] + [(case, True) for case in ON_HTTP]
    # This one only waits, for a minute, so it takes up neither of the two workers.
    with ThreadPoolExecutor(1) as aside, ThreadPoolExecutor(2) as pool:
        waiting = aside.submit(try_out, trial, stress_limits_mcp.longest_pause, True)
        list(pool.map(lambda it: try_out(trial, *it), cases))
        waiting.result()
    trial.expect(trial.counts, f"no limit has {trial.only!r} in its name")
