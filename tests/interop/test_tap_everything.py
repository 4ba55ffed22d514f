"""server-everything gives each official client the same answers through the guard as it does directly."""

import tempfile
from pathlib import Path
from typing import get_args

from agents import Agent, Sdk, Server, tap
from rig import Json, Rig, npm_server

STEPS = 4
# Each tool, with its arguments and something that its result must hold.
CALLS: list[tuple[str, Json, str]] = [
    ("echo", {"message": 'Zürich = "東京" 🚚'}, "東京"),
    ("get-structured-content", {"location": "Chicago"}, "structuredContent"),
    ("get-tiny-image", {}, "image/png"),
    ("get-resource-reference", {"resourceId": -1}, "Invalid resourceId"),
    ("trigger-long-running-operation", {"duration": 0.4, "steps": STEPS}, "completed"),
    ("trigger-elicitation-request", {}, "Name: Ada"),
    ("trigger-sampling-request", {"prompt": "hello"}, "a sample"),
]


class Guarded:
    """The tests, mixed into a `Rig` for each transport."""

    server: Server

    def results(self, sdk: Sdk, server: Server) -> list[Json]:
        agent = Agent(self, sdk, "legacy", server)
        results = [agent.call(tool, arguments) for tool, arguments, _ in CALLS]
        agent.close()
        for result, (_, _, expected) in zip(results, CALLS, strict=True):
            self.assertIn(expected, str(result))
        # The last report comes with the result, and a client may drop it even with no tap.
        reports = [(report["progress"], report["total"]) for report in agent.progress()]
        self.assertEqual(reports[: STEPS - 1], [(step, STEPS) for step in range(1, STEPS)])
        return results

    def test_the_guard_changes_no_result(self) -> None:
        # Without the server's hints every tool is a write, which the guard sends itself.
        for sdk in get_args(Sdk):
            direct = self.results(sdk, self.server)
            for hints in ("classify", "ignore"):
                with self.subTest(sdk=sdk, hints=hints):
                    (self.home / "config.toml").write_text(f'[defaults]\nhints = "{hints}"\n')
                    self.assertEqual(self.results(sdk, tap(self, self.server, "--guard")), direct)


class Stdio(Guarded, Rig):
    def setUp(self) -> None:
        super().setUp()
        self.server = [*npm_server("server-everything"), "stdio", str(self.data)]


class Http(Guarded, Rig):
    @classmethod
    def setUpClass(cls) -> None:
        # Given a port, this server listens on every interface. Given a path as its port, it listens on none.
        unix_socket = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "socket"
        command = [*npm_server("server-everything"), "streamableHttp"]
        cls.server = cls.serve(command, unix_socket, PORT=str(unix_socket)).url
