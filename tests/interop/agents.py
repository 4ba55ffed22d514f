"""Drives an agent from `clients/`, one call at a time, and starts the taps that it talks through."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Literal

from rig import HERE, PATIENCE_S, Json, Rig, binary, eventually, installed

Sdk = Literal["python2", "typescript1", "typescript2"]
Era = Literal["legacy", "modern"]
Server = list[str] | str
"""A stdio server's command, or an HTTP server's URL."""

REVISIONS = {"legacy": "2025-11-25", "modern": "2026-07-28"}


class Child:
    """A process whose output goes to files, so that no wait for it can block for ever."""

    def __init__(self, rig: Rig, command: list[str]) -> None:
        directory = Path(tempfile.mkdtemp(dir=rig.home))
        self.stdout, self.stderr = directory / "stdout", directory / "stderr"
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                command, cwd=rig.home, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, text=True
            )
        rig.enterContext(self.process)
        rig.addCleanup(self.process.kill)

    def lines(self, output: Path, prefix: str) -> list[str]:
        whole_lines = output.read_text().split("\n")[:-1]
        return [line for line in whole_lines if line.startswith(prefix)]

    def wait_for_line(self, output: Path, prefix: str, index: int = 0) -> str:
        eventually(lambda: self.process.poll() is not None or self.lines(output, prefix)[index:])
        lines = self.lines(output, prefix)
        if len(lines) <= index:
            raise AssertionError(f"{self.process.args} printed no {prefix!r}:\n{self.stderr.read_text()}")
        return lines[index]


class Agent(Child):
    def __init__(self, rig: Rig, sdk: Sdk, era: Era, server: Server) -> None:
        script = HERE / "clients" / "agent"
        command = {
            "python2": [installed("mcp2/bin/python"), f"{script}.py"],
            "typescript1": ["node", f"{script}.mjs", "1"],
            "typescript2": ["node", f"{script}.mjs", "2"],
        }[sdk]
        super().__init__(rig, [*command, era, *([server] if isinstance(server, str) else server)])
        rig.addCleanup(self.close)
        self._sent = 0
        rig.assertEqual(self._wait_for("revision"), {"revision": REVISIONS[era]})

    def _wait_for(self, event: str, index: int = 0) -> Json:
        return json.loads(self.wait_for_line(self.stdout, f'{{"{event}"', index))

    def send(self, tool: str, arguments: Json, timeout_s: float = PATIENCE_S, form: Json | None = None) -> None:
        """Begins a call. If the agent is shown a form meanwhile, it fills in `form`."""
        call = {"name": tool, "arguments": arguments, "timeout_ms": timeout_s * 1000, "form": form or {"name": "Ada"}}
        print(json.dumps(call), file=self.process.stdin, flush=True)
        self._sent += 1

    def outcome(self) -> Json:
        """Waits for the last call's result, or for `{"error": ...}` if the SDK raised one."""
        return self._wait_for("outcome", self._sent - 1)["outcome"]

    def call(self, tool: str, arguments: Json, timeout_s: float = PATIENCE_S) -> Json:
        self.send(tool, arguments, timeout_s)
        return self.outcome()

    def progress(self) -> list[Json]:
        return [json.loads(line)["progress"] for line in self.lines(self.stdout, '{"progress"')]

    def close(self) -> None:
        self.process.stdin.close()
        self.process.wait(PATIENCE_S)


def tap(rig: Rig, server: Server, *options: str) -> Server:
    """Returns what an agent should use in place of `server`."""
    # The SDKs pass few variables on to a stdio server, so INDOUBT_HOME would not reach the tap.
    command = [binary(), "--home", str(rig.home), "tap", "--name", "peer", *options]
    if not isinstance(server, str):
        return [*command, "--", *server]
    proxy = Child(rig, [*command, "--listen", "127.0.0.1:0", "--to", server])
    return proxy.wait_for_line(proxy.stderr, "listening on ").split()[2]
