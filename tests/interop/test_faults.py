"""The CI test of docs/guides/test-with-faults.md, with the official clients and a shop on the Python SDK."""

import tempfile
from pathlib import Path

from agents import Agent, Era, Sdk, Server, tap
from rig import Json, Rig, eventually, python_shop

# Long enough for a request to reach the shop on a busy machine.
IMPATIENCE_S = 1.5


class Faulted:
    """The tests, mixed into a `Rig` for each client, era and transport."""

    sdk: Sdk
    era: Era
    books: Path
    server: Server

    def agent(self, *options: str) -> Agent:
        return Agent(self, self.sdk, self.era, tap(self, self.server, *options))

    def charges(self, order: str) -> int:
        path = self.books / "charges"
        return path.read_text().splitlines().count(order) if path.exists() else 0

    def assert_charged(self, result: Json) -> None:
        self.assertEqual(result.get("structuredContent"), {"result": "charged"}, result)

    def assert_story(self, order: str, runs: int, kinds: list[str]) -> None:
        [call] = [call for call in self.indoubt("calls") if call["arguments"] == {"order": order}]
        self.assertEqual((call["state"], call["runs"]), ("done", {"min": runs, "max": runs}), call)
        self.assertEqual([fault["kind"] for fault in call["faults"]], kinds)
        self.assertEqual(self.charges(order), runs)

    def check(self, code: int) -> None:
        self.indoubt("check", *map(str, (self.home / "sessions").glob("*.jsonl")), code=code)

    def lose_a_reply(self, runs: int, *options: str) -> None:
        agent = self.agent("--fault", "charge:drop-reply", *options)
        self.assertEqual(agent.call("charge", {"order": "A"}, IMPATIENCE_S), {"error": "timeout"})
        self.assertTrue(eventually(lambda: self.charges("A")))
        self.assert_charged(agent.call("charge", {"order": "A"}))
        self.assert_story("A", runs, ["drop-reply"])

        self.indoubt("fault", "charge:error=-32603", "charge:error-after=-32603")
        for _ in range(2):
            self.assertIn("injected by indoubt", agent.call("charge", {"order": "B"})["error"])
        self.assert_charged(agent.call("charge", {"order": "B"}))
        self.assert_story("B", runs, ["error=-32603", "error-after=-32603"])

        self.indoubt("fault", "charge:duplicate", "charge:delay=100ms")
        self.assert_charged(agent.call("charge", {"order": "C"}))
        self.assert_story("C", runs, ["duplicate"])
        self.assert_charged(agent.call("charge", {"order": "D"}))
        self.assert_story("D", 1, ["delay=100ms"])

    def test_check_fails_an_agent_that_retries_blindly(self) -> None:
        self.lose_a_reply(2)
        self.check(code=1)

    def test_check_passes_the_same_agent_behind_the_guard(self) -> None:
        self.lose_a_reply(1, "--guard")
        self.check(code=0)


class OverStdio(Faulted):
    def setUp(self) -> None:
        super().setUp()
        self.books = self.data
        self.server = python_shop("mcp2", self.books)

    def test_the_guard_rescues_an_agent_that_restarts_after_a_disconnect(self) -> None:
        options = ("--guard", "--fault", "charge:disconnect")
        self.assertIn("closed", self.agent(*options).call("charge", {"order": "A"})["error"])
        self.assert_charged(self.agent(*options).call("charge", {"order": "A"}))
        self.assert_story("A", 1, ["disconnect"])
        self.check(code=0)


class OverHttp(Faulted):
    @classmethod
    def setUpClass(cls) -> None:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.books = directory / "books"
        cls.books.mkdir()
        unix_socket = directory / "socket"
        cls.server = cls.serve([*python_shop("mcp2", cls.books), str(unix_socket)], unix_socket).url

    def setUp(self) -> None:
        super().setUp()
        for book in self.books.iterdir():
            book.unlink()


class Python2LegacyStdio(OverStdio, Rig):
    sdk, era = "python2", "legacy"


class TypeScript2ModernStdio(OverStdio, Rig):
    sdk, era = "typescript2", "modern"


class Python2ModernHttp(OverHttp, Rig):
    sdk, era = "python2", "modern"


class TypeScript1LegacyHttp(OverHttp, Rig):
    sdk, era = "typescript1", "legacy"
