"""Runs a real agent with a loopback-only network namespace, a HOME of its own and none of the caller's variables.

An agent would otherwise use the developer's accounts and call its vendor, so the tests start one in no other way.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from ledger import Ledger
from model import ScriptedModel
from model_apis import ModelApi
from rig import HERE, PATIENCE_S, Json, binary, eventually, node22, processes_given

# Each namespace has ports of its own, so a fixed port never clashes.
MODEL_PORT = 8900
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
SHOP_PORT = 8901
SHOP_URL = f"http://127.0.0.1:{SHOP_PORT}/mcp"

# Only root can make a network namespace without a user namespace around it.
UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def skip_without_namespaces() -> None:
    reason = f"real agents run only in a network namespace, and `{' '.join(UNSHARE)}` cannot make one here"
    try:
        probe = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    except FileNotFoundError:
        raise unittest.SkipTest(f"{reason}: it is not installed") from None
    if probe.returncode != 0:
        raise unittest.SkipTest(f"{reason}: {probe.stderr.strip()}")


class Sandbox(contextlib.ExitStack):
    """A home, a project and a ledger for one run of one agent. Leaving the context ends the agent and removes them."""

    def __init__(self) -> None:
        super().__init__()
        skip_without_namespaces()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.home = self.root / "home"
        self.project = self.root / "project"
        self.indoubt_home = self.root / "indoubt"
        for directory in (self.home, self.project, self.indoubt_home):
            directory.mkdir()
        self.ledger = Ledger(self.root / "ledger")

    def write(self, path: Path, content: str | Json) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def indoubt(self, *arguments: str, code: int = 0) -> list[Json]:
        """Runs indoubt as the operator, whose shell has none of the agent's variables."""
        done = subprocess.run(
            [binary(), "--json", *arguments],
            cwd=self.project,
            env={"PATH": os.defpath, "HOME": str(self.home), "INDOUBT_HOME": str(self.indoubt_home)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        if done.returncode != code:
            raise AssertionError(f"indoubt {arguments} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def calls(self, order: str) -> list[Json]:
        calls = self.indoubt("calls", "--filter", "peer:shop")
        return [call for call in calls if call["name"] != "lookup" and call["arguments"].get("order") == order]

    def start(self, command: list[str], variables: dict[str, str], api: ModelApi) -> ScriptedModel:
        """Starts the agent, and returns the model that it finds at `MODEL_URL`. The ledger is also at `SHOP_URL`."""
        environment = {
            "HOME": str(self.home),
            "PWD": str(self.project),
            "PATH": os.pathsep.join([str(self.home / "bin"), str(Path(node22()).parent), os.defpath]),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            **variables,
        }
        output = self.root / "output"
        channel, far_end = socket.socketpair()
        with channel:
            with far_end, output.open("w") as log:
                ports = f"{MODEL_PORT},{SHOP_PORT}"
                enter = [sys.executable, str(HERE / "namespace.py"), str(far_end.fileno()), ports]
                self._agent = subprocess.Popen(
                    [*UNSHARE, *enter, *command],
                    cwd=self.project,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[far_end.fileno()],
                    start_new_session=True,
                )
            self.callback(self._kill_agent)
            channel.settimeout(PATIENCE_S)
            _, listeners, _, _ = socket.recv_fds(channel, 64, 2)
        if not listeners:
            raise AssertionError(f"The namespace was not set up:\n{output.read_text()}")
        with socket.socket(fileno=listeners[1]) as shop:
            self.enter_context(self.ledger.serve_http(shop))
        model = ScriptedModel(socket.socket(fileno=listeners[0]), api, self._agent, output)
        self.callback(model.close)
        return model

    def _kill_agent(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._agent.pid, signal.SIGKILL)
        self._agent.wait()
        # A guard in another process group outlives the agent for a moment, and writes to its recording meanwhile.
        self.wait_for_servers_to_end()

    def wait_for_servers_to_end(self) -> None:
        def running() -> list:
            return [*processes_given(self.ledger.directory), *processes_given(self.indoubt_home)]

        if not eventually(lambda: not running()):
            raise AssertionError(f"These outlived the agent: {running()}")
