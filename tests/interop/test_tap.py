"""The official clients, unmodified, through a tap and through the guard to a shop on the Python SDK."""

import tempfile
from pathlib import Path

from agents import Agent, Era, Sdk, Server, tap
from rig import Json, Rig, ends, eventually, python_shop

# Long enough for a request to reach the shop on a busy machine. One that is given up sooner never runs.
IMPATIENCE_S = 1.5


def texts(result: Json) -> list[str]:
    return [block["text"] for block in result["content"]]


class Tapped:
    """The tests, mixed into a `Rig` for each client, era and transport."""

    sdk: Sdk
    era: Era
    books: Path
    server: Server

    def agent(self, *options: str) -> Agent:
        agent = Agent(self, self.sdk, self.era, tap(self, self.server, *options))
        self.addCleanup(self.let_the_shop_answer)
        return agent

    def charges(self) -> list[str]:
        path = self.books / "charges"
        return path.read_text().splitlines() if path.exists() else []

    def calls(self, order: str) -> list[Json]:
        return [call for call in self.indoubt("calls") if call["arguments"] == {"order": order}]

    def wait_for(self, order: str, state: str) -> Json:
        eventually(lambda: [call["state"] for call in self.calls(order)] == [state])
        [call] = self.calls(order)
        self.assertEqual(call["state"], state, call["why"])
        return call

    def time_out(self, agent: Agent, order: str) -> None:
        """The shop charges the order, and keeps its answer back until `let_the_shop_answer`."""
        (self.books / "stall").touch()
        self.assertEqual(agent.call("charge", {"order": order}, IMPATIENCE_S), {"error": "timeout"})
        self.assertTrue(eventually(lambda: order in self.charges()))

    def let_the_shop_answer(self) -> None:
        (self.books / "stall").unlink(missing_ok=True)

    def assert_charged(self, result: Json) -> None:
        self.assertEqual(result.get("structuredContent"), {"result": "charged"}, result)
        self.assertFalse(result.get("isError"), result)
        self.assertEqual(texts(result)[0], "charged")

    def assert_ran_once(self, order: str, attempts: int) -> None:
        call = self.wait_for(order, "done")
        self.assertEqual(self.charges().count(order), 1)
        self.assertEqual(call["runs"], {"min": 1, "max": 1}, call)
        self.assertEqual(ends(call).count("absorbed"), attempts - 1, call)
        self.assertFalse({"duplicate", "maybe_duplicate"} & set(call["flags"]), call)

    def test_a_plain_tap_flags_the_retry_that_charges_twice(self) -> None:
        agent = self.agent()
        self.time_out(agent, "A-17")
        agent.send("charge", {"order": "A-17"})
        self.assertTrue(eventually(lambda: self.charges() == ["A-17", "A-17"]))
        self.let_the_shop_answer()
        self.assert_charged(agent.outcome())

        call = self.wait_for("A-17", "done")
        self.assertEqual(len(call["attempts"]), 2, call)
        self.assertIn(call["runs"], [{"min": 1, "max": 2}, {"min": 2, "max": 2}], call)
        self.assertIn("duplicate" if call["runs"]["min"] == 2 else "maybe_duplicate", call["flags"], call)

    def test_the_guard_answers_a_retry_with_the_first_charge(self) -> None:
        # Over modern HTTP a cancellation has no reason, so only its time tells the guard that it is a timeout.
        gives_no_reason = self.era == "modern" and isinstance(self, OverHttp) and not self.is_bridged
        timeout = ["--client-timeout", f"{IMPATIENCE_S - 0.1:.1f}s"] if gives_no_reason else []
        agent = self.agent("--guard", *timeout)

        # This retry comes while the shop is still working.
        self.time_out(agent, "A-17")
        agent.send("charge", {"order": "A-17"})
        self.assertTrue(eventually(lambda: sum(len(call["attempts"]) for call in self.calls("A-17")) == 2))
        self.let_the_shop_answer()
        self.assert_charged(agent.outcome())
        self.assert_ran_once("A-17", attempts=2)

        # This one comes after the shop has answered.
        self.time_out(agent, "A-18")
        self.let_the_shop_answer()
        self.wait_for("A-18", "done")
        self.assert_charged(agent.call("charge", {"order": "A-18"}))
        self.assert_ran_once("A-18", attempts=2)

        # The agent has now seen the outcome, so an equal charge is meant.
        self.assert_charged(agent.call("charge", {"order": "A-18"}))
        self.assertEqual(self.charges(), ["A-17", "A-18", "A-18"])

    def test_another_process_approves_one_held_charge_and_denies_another(self) -> None:
        agent = self.agent("--guard", "--approve", "writes")

        agent.send("charge", {"order": "A-17"})
        held = self.wait_for("A-17", "held")
        self.assertTrue(eventually(agent.progress))
        self.assertEqual(self.charges(), [])
        self.indoubt("approve", held["id"])
        self.assert_charged(agent.outcome())
        self.assert_ran_once("A-17", attempts=1)

        agent.send("charge", {"order": "A-18"})
        self.indoubt("deny", self.wait_for("A-18", "held")["id"], "--reason", "the card was reported stolen")
        result = agent.outcome()
        self.assertTrue(result.get("isError"), result)
        self.assertIn("the card was reported stolen", "\n".join(texts(result)))
        self.wait_for("A-18", "not_run")
        self.assertEqual(self.charges(), ["A-17"])


class OverStdio(Tapped):
    def setUp(self) -> None:
        super().setUp()
        self.books = self.data
        self.server = python_shop("mcp2", self.books)


class OverHttp(Tapped):
    transport = "mcp"
    is_bridged = False

    @classmethod
    def setUpClass(cls) -> None:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.books = directory / "books"
        cls.books.mkdir()
        unix_socket = directory / "socket"
        proxy = cls.serve([*python_shop("mcp2", cls.books), str(unix_socket)], unix_socket, TRANSPORT=cls.transport)
        cls.server = f"{proxy.origin}/{cls.transport}"

    def setUp(self) -> None:
        super().setUp()
        for book in self.books.iterdir():
            book.unlink()


class Python2LegacyStdio(OverStdio, Rig):
    sdk, era = "python2", "legacy"


class Python2ModernStdio(OverStdio, Rig):
    sdk, era = "python2", "modern"


class TypeScript1LegacyStdio(OverStdio, Rig):
    sdk, era = "typescript1", "legacy"


class TypeScript2LegacyStdio(OverStdio, Rig):
    sdk, era = "typescript2", "legacy"


class TypeScript2ModernStdio(OverStdio, Rig):
    sdk, era = "typescript2", "modern"


class Python2LegacyHttp(OverHttp, Rig):
    sdk, era = "python2", "legacy"


class Python2ModernHttp(OverHttp, Rig):
    sdk, era = "python2", "modern"


class TypeScript1LegacyHttp(OverHttp, Rig):
    sdk, era = "typescript1", "legacy"


class TypeScript1LegacySse(OverHttp, Rig):
    sdk, era, transport = "typescript1", "legacy", "sse"


class TypeScript2LegacyHttp(OverHttp, Rig):
    sdk, era = "typescript2", "legacy"


class TypeScript2ModernHttp(OverHttp, Rig):
    sdk, era = "typescript2", "modern"
