"""What the interop tests share: a home for indoubt, real servers, and the binary named by $INDOUBT.

bash tests/interop/install.sh
INDOUBT=target/debug/indoubt python3 -m unittest discover --start-directory tests/interop
"""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from proxy import Proxy

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
SERVERS = HERE / "servers"
INSTALLED = HERE.parents[1] / "target" / "interop"
PATIENCE_S = 60
EXIT_CODES = {"done": 0, "failed": 1, "canceled": 1, "in_doubt": 3, "not_run": 4, "needs_input": 5}


def binary() -> str:
    return str(Path(os.environ["INDOUBT"]).resolve())


def installed(path: str) -> str:
    if not (INSTALLED / path).exists():
        raise FileNotFoundError(f"{INSTALLED / path} is missing. Run tests/interop/install.sh first.")
    return str(INSTALLED / path)


def node22() -> str:
    """The path of Node 22 or later, which install.sh provides where the machine's own is older."""
    own = INSTALLED / "node22" / "bin" / "node"
    return str(own) if own.exists() else shutil.which("node")


def npm_server(name: str) -> list[str]:
    return ["node", installed(f"node/node_modules/@modelcontextprotocol/{name}/dist/index.js")]


def python_shop(sdk: str, books: Path) -> list[str]:
    return [installed(f"{sdk}/bin/python"), str(SERVERS / "shop.py"), str(books)]


def text(call: Json) -> str:
    return call["result"]["content"][0]["text"]


def ends(call: Json) -> list[str]:
    return [attempt["end"] for attempt in call["attempts"]]


def eventually(condition: Callable[[], object], within_s: float = PATIENCE_S) -> bool:
    deadline = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def processes_given(path: Path) -> list[str]:
    listing = subprocess.run(["ps", "-Aww", "-o", "pid,args"], capture_output=True, text=True, check=True)
    return [line for line in listing.stdout.splitlines() if str(path) in line]


class Rig(unittest.TestCase):
    """Gives each test a home of its own, with one peer named `peer`.

    A stdio server is given `self.data` as an argument. That is how every test ends by checking
    that indoubt left no server running.
    """

    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.data = self.home / "data"
        self.data.mkdir()
        self.addCleanup(self.assert_no_server_is_left)

    def assert_no_server_is_left(self) -> None:
        # A process that has been killed takes a moment to go.
        eventually(lambda: not processes_given(self.data), within_s=1)
        self.assertEqual(processes_given(self.data), [])

    def use_stdio(self, command: list[str]) -> None:
        config = f"[peers.peer]\ncommand = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}\n"
        (self.home / "config.toml").write_text(config)

    def use_http(self, proxy: Proxy) -> None:
        (self.home / "config.toml").write_text(f'[peers.peer]\nurl = "{proxy.url}"\n')

    def declare(self, tool: str, *rules: str) -> None:
        with (self.home / "config.toml").open("a") as config:
            print(f"[peers.peer.tools.{tool}]", *rules, sep="\n", file=config)

    @classmethod
    def serve(cls, command: list[str], unix_socket: Path, **environment: str) -> Proxy:
        """Starts an HTTP server for the whole class. Only its proxy has a port, on loopback, at $ORIGIN."""
        proxy = Proxy(unix_socket)
        cls.addClassCleanup(proxy.close)
        environment["ORIGIN"] = proxy.origin
        server = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
        cls.addClassCleanup(server.wait)
        cls.addClassCleanup(server.kill)

        def is_listening() -> bool:
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(unix_socket)) == 0

        eventually(lambda: server.poll() is not None or is_listening())
        if not is_listening():
            raise RuntimeError(f"{command} did not start listening")
        return proxy

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [binary(), "--json", *arguments],
            cwd=self.home,
            env=os.environ | {"INDOUBT_HOME": str(self.home)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def indoubt(self, *arguments: str, code: int = 0) -> list[Json]:
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=PATIENCE_S)
        self.assertEqual(process.returncode, code, stdout + stderr)
        return [json.loads(line) for line in stdout.splitlines()]

    def expect(self, state: str, runs: tuple[int, int], *arguments: str) -> Json:
        """Runs a command that makes or settles a call, and checks its verdict and its exit code."""
        [call] = self.indoubt(*arguments, code=EXIT_CODES[state])
        self.assertEqual((call["state"], call["runs"]["min"], call["runs"]["max"]), (state, *runs), call["why"])
        return call

    def call(self, tool: str, *arguments: str) -> Json:
        """Makes a call that must succeed at its one attempt."""
        call = self.expect("done", (1, 1), "call", "peer", tool, *arguments)
        self.assertEqual(ends(call), ["answered"])
        return call

    def tools(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self.indoubt("tools", "peer")}
