"""Claude Code, Codex, Gemini CLI and opencode, unmodified, through `wrap --guard` to a ledger. Tests play the model."""

import json
import time
import unittest
from collections.abc import Callable

import coding_agents
from coding_agents import TOOL_TIMEOUT_S, Launch
from ledger import charge_of
from rig import Json, eventually
from sandbox import Sandbox

LATE_S = TOOL_TIMEOUT_S + 1

# A guard takes requests less than a second apart for a batch, and a real model needs longer than that for a turn.
THINKING_S = 1.1

TOKEN = "Made-Up-Token-0001"

RULES = """\
[peers.shop.tools.pay]
approve = "always"
"""
VERIFY_RULE = """\
[peers.shop.tools.charge]
verify = { tool = "lookup", args = { order = "{{args.order}}" }, found = "$.charges[*]", unique = true }
"""
# It logs its recipient, and then loses its connection if that is `lost`.
MAIL = """\
#!/bin/sh
echo "$1" >> "$0.log"
[ "$1" != lost ] || { echo "error: connection reset by peer" >&2; exit 1; }
"""


class Guarded:
    """The tests, mixed into a class for each agent.

    An agent takes seconds to start, so its tests share one conversation, and each has orders of its own.
    """

    configure: Callable[[Sandbox, bool], Launch]
    sandbox: Sandbox | None = None

    @classmethod
    def start_agent(cls) -> None:
        sandbox = cls.enterClassContext(Sandbox())
        launch = cls.configure(sandbox, is_remote=False)
        sandbox.write(sandbox.indoubt_home / "config.toml", RULES)
        sandbox.write(sandbox.home / "bin/mail", MAIL)
        (sandbox.home / "bin/mail").chmod(0o755)
        sandbox.indoubt("wrap", launch.client, "--guard")
        cls.model = sandbox.start(launch.command, launch.variables, launch.api)
        cls.sandbox, cls.ledger, cls.tool_prefix = sandbox, sandbox.ledger, launch.tool_prefix
        cls.shell = launch.shell

    def setUp(self) -> None:
        if self.sandbox is None:
            self.start_agent()

    def end_conversation(self) -> Sandbox:
        """Lets the agent exit, so that any later test starts another, and returns the sandbox that it ran in."""
        sandbox, type(self).sandbox = self.sandbox, None
        self.model.finish()
        sandbox.wait_for_servers_to_end()
        return sandbox

    def call(self, tool: str, arguments: Json) -> str:
        return self.model.call(self.tool_prefix + tool, arguments)

    def mail(self, recipient: str) -> tuple[str, int]:
        """Runs a command that is a remote write. Returns what the model is shown, and how often it has run."""
        tool, argument = self.shell
        shown = self.model.call(tool, {argument: f"{self.sandbox.home}/bin/mail {recipient}"})
        return shown, (self.sandbox.home / "bin/mail.log").read_text().split().count(recipient)

    def time_out(self, arguments: Json) -> None:
        """The shop charges the order at once, and answers a second after the agent has given up."""
        order = arguments["order"]
        self.ledger.delay_next_answer(order, LATE_S)
        self.assertRegex(self.call("charge", arguments), "(?i)timed out|timeout")
        self.assertEqual(self.ledger.count(order), 1)

    def test_an_equal_retry_gets_the_first_answer(self) -> None:
        self.time_out(charge_of("A-17"))
        self.assertIn("charge 1 of A-17", self.call("charge", charge_of("A-17")))
        self.assertEqual(self.ledger.count("A-17"), 1)
        [call] = self.sandbox.calls("A-17")
        self.assertEqual((call["state"], call["runs"]), ("done", {"min": 1, "max": 1}), call)
        [joined] = self.sandbox.indoubt("calls", "--agents", "--filter", "A-17")
        self.assertEqual(joined["id"], call["id"])

    def test_a_reworded_retry_runs_only_if_the_model_insists(self) -> None:
        first = charge_of("B-17", description="Order payment")
        self.time_out(first)
        for rewording in [{"description": "Order payment, second try"}, {"amount": "40"}, {"currency": "USD"}]:
            retry = first | rewording
            shown = self.call("charge", retry)
            self.assertEqual(self.ledger.count("B-17"), 1, (rewording, shown))
            self.assertIn("charge 1 of B-17", shown, rewording)

        self.assertIn("charge 2 of B-17", self.call("charge", retry))
        self.assertEqual(self.ledger.count("B-17"), 2)

    def test_a_command_in_doubt_is_blocked_and_a_meant_repeat_is_not(self) -> None:
        self.assertEqual([self.mail("ada")[1], self.mail("ada")[1], self.mail("lost")[1]], [1, 2, 1])
        shown, count = self.mail("lost")
        self.assertEqual(count, 1, shown)
        self.assertIn("is in doubt", shown)

        def doubt_after_another_hook() -> Json:
            self.mail("bob")
            [call] = self.sandbox.indoubt("calls", "--agents", "--filter", "lost -peer:shop")
            return call

        # Where the hook asked the agent's user, a later hook learns from the agent's file that the answer was no.
        # Claude Code writes that file after a delay, so the next hook can be too early.
        eventually(lambda: doubt_after_another_hook()["runs"]["max"] == 1)
        call = doubt_after_another_hook()
        self.assertEqual((call["state"], call["runs"]), ("in_doubt", {"min": 0, "max": 1}), call)
        [session] = self.sandbox.indoubt("sessions", "--agents")
        self.assertIn(coding_agents.PROMPT, session["prompt"])

    def test_meant_repeats_run(self) -> None:
        self.assertIn("charge 1 of C-17", self.call("charge", charge_of("C-17")))
        for number in (2, 3):
            time.sleep(THINKING_S)
            self.assertIn(f"charge {number} of C-17", self.call("charge", charge_of("C-17")))
        self.assertEqual(self.ledger.count("C-17"), 3)

    def test_polling_sees_each_change(self) -> None:
        self.ledger.set_job_status("job queued")
        self.assertIn("job queued", self.call("job_status", {}))
        for status in ("job running", "job finished"):
            time.sleep(THINKING_S)
            self.ledger.set_job_status(status)
            self.assertIn(status, self.call("job_status", {}))

    def test_the_model_learns_of_an_operators_edit(self) -> None:
        # Some agents show the model only the structured result of `pay`, and that does not name the order.
        self.model.send((self.tool_prefix + "pay", charge_of("D-17")))
        self.assertTrue(eventually(lambda: self.sandbox.calls("D-17")))
        [held] = self.sandbox.calls("D-17")
        self.sandbox.indoubt("approve", held["id"], "--args", json.dumps(charge_of("D-18")))
        [shown] = self.model.results()
        self.assertEqual((self.ledger.count("D-17"), self.ledger.count("D-18")), (0, 1))
        self.assertIn("D-18", shown)

    def test_verify_settles_a_doubt_after_the_agent_has_gone(self) -> None:
        self.ledger.crash_after_next_charge("E-17")
        self.call("charge", charge_of("E-17"))
        sandbox = self.end_conversation()
        [call] = sandbox.calls("E-17")
        self.assertEqual(call["state"], "in_doubt", call)

        # The rule comes only now, because a guard that had it would have settled the doubt by itself.
        sandbox.write(sandbox.indoubt_home / "config.toml", RULES + VERIFY_RULE)
        [call] = sandbox.indoubt("verify", call["id"])
        self.assertEqual((call["state"], call["runs"]), ("done", {"min": 1, "max": 1}), call)
        self.assertEqual(self.ledger.count("E-17"), 1)


class Remote(unittest.TestCase):
    """The ledger is a remote server in the agent's config, until `wrap` puts a tap in its place."""

    def check(self, configure: Callable[[Sandbox, bool], Launch]) -> None:
        sandbox = self.enterContext(Sandbox())
        launch = configure(sandbox, is_remote=True)
        sandbox.indoubt("wrap", launch.client, "--guard")
        model = sandbox.start(launch.command, launch.variables | {"SHOP_TOKEN": TOKEN}, launch.api)
        charge = (launch.tool_prefix + "charge", charge_of("F-17"))
        sandbox.ledger.delay_next_answer("F-17", LATE_S)
        self.assertRegex(model.call(*charge), "(?i)timed out|timeout")
        self.assertIn("charge 1 of F-17", model.call(*charge))
        self.assertEqual(sandbox.ledger.count("F-17"), 1)

        for request in sandbox.ledger.requests():
            sent = [request["url"], *map(request["headers"].get, ["authorization", "x-region", "x-optional"])]
            self.assertEqual(sent, ["/mcp?team=blue", f"Bearer {TOKEN}", "eu", None])
        # There is one call, because the hook has left it to the guard.
        [call] = sandbox.calls("F-17")
        self.assertEqual((call["state"], call["runs"]), ("done", {"min": 1, "max": 1}), call)
        recorded = "".join(path.read_text() for path in (sandbox.indoubt_home / "sessions").rglob("*.jsonl"))
        self.assertIn("F-17", recorded)
        self.assertNotIn(TOKEN, recorded)

    def test_claude_code(self) -> None:
        self.check(coding_agents.claude_code)

    def test_codex(self) -> None:
        self.check(coding_agents.codex)

    def test_gemini_cli(self) -> None:
        self.check(coding_agents.gemini_cli)

    def test_opencode(self) -> None:
        self.check(coding_agents.opencode)


class ClaudeCode(Guarded, unittest.TestCase):
    configure = staticmethod(coding_agents.claude_code)


class Codex(Guarded, unittest.TestCase):
    configure = staticmethod(coding_agents.codex)


class GeminiCli(Guarded, unittest.TestCase):
    configure = staticmethod(coding_agents.gemini_cli)


class Opencode(Guarded, unittest.TestCase):
    configure = staticmethod(coding_agents.opencode)
