"""CrewAI and the OpenAI Agents SDK on `mcp` 1.x, whose default timeouts end a call without a word to the server.

Each agent has the ledger twice, as the server `direct` and behind a default guard as `guarded`. It calls both at once,
so the control that shows the double charge takes no time of its own.
"""

import shlex
import time
import unittest

from ledger import charge_of
from model import ScriptedModel
from model_apis import OpenAiChat
from rig import HERE, binary, installed
from sandbox import MODEL_URL, Sandbox

# Both frameworks wait a second before their first retry. An answer within that second is the hard case for a guard,
# because the call is no longer open when the retry comes, and nothing says that the client missed the answer.
JUST_AFTER_S = 0.5


class Framework(unittest.TestCase):
    def setUp(self) -> None:
        self.sandbox = self.enterContext(Sandbox())
        self.ledger = self.sandbox.ledger

    def start(self, venv: str, client: str, *arguments: str, **variables: str) -> ScriptedModel:
        guard = [binary(), "--home", str(self.sandbox.indoubt_home), "tap", "--name", "shop", "--guard", "--"]
        servers = {"direct": self.ledger.command, "guarded": [*guard, *self.ledger.command]}
        # CrewAI names a tool after its server's whole command line, so each server gets a program with a short name.
        for name, command in servers.items():
            program = self.sandbox.home / "bin" / name
            self.sandbox.write(program, f"#!/bin/sh\nexec {shlex.join(command)}\n")
            program.chmod(0o755)
        command = [installed(f"{venv}/bin/python"), str(HERE / "clients" / client), *arguments, *servers]
        variables |= {"OPENAI_BASE_URL": f"{MODEL_URL}/v1", "OPENAI_API_KEY": "unused"}
        return self.sandbox.start(command, variables, OpenAiChat())

    def assert_charged_twice(self, order: str, shown: str) -> None:
        self.assertEqual(self.ledger.count(order), 2, shown)
        self.assertIn(f"charge 2 of {order}", shown)

    def assert_charged_once(self, order: str, shown: str) -> None:
        self.assertEqual(self.ledger.count(order), 1, shown)
        self.assertIn(f"charge 1 of {order}", shown)


class CrewAi(Framework):
    TIMEOUT_S = 30

    def test_its_own_retry_charges_once(self) -> None:
        model = self.start(
            "crewai",
            "crew.py",
            CREWAI_DISABLE_TELEMETRY="true",
            CREWAI_DISABLE_TRACKING="true",
            CREWAI_DISABLE_VERSION_CHECK="true",
            CREWAI_TRACING_ENABLED="false",
            OTEL_SDK_DISABLED="true",
        )
        for order in ("A-17", "B-17"):
            self.ledger.delay_next_answer(order, self.TIMEOUT_S + JUST_AFTER_S)
        model.send(("direct_charge", charge_of("A-17")), ("guarded_charge", charge_of("B-17")))
        direct, guarded = model.results()
        self.assert_charged_twice("A-17", direct)
        self.assert_charged_once("B-17", guarded)

        # CrewAI starts the server anew for each call of the model's, so a later guard has to let this one through.
        self.assert_charged_twice("B-17", model.call("guarded_charge", charge_of("B-17")))


class OpenAiAgents(Framework):
    TIMEOUT_S = 5
    DIRECT = ("mcp_direct__charge", charge_of("A-17"))
    GUARDED = ("mcp_guarded__charge", charge_of("B-17"))

    def start_with_late_answers(self, retries: int) -> ScriptedModel:
        for order in ("A-17", "B-17"):
            self.ledger.delay_next_answer(order, self.TIMEOUT_S + JUST_AFTER_S)
        return self.start("openai", "openai_agent.py", str(retries), OPENAI_AGENTS_DISABLE_TRACING="1")

    def test_the_models_retry_charges_once(self) -> None:
        model = self.start_with_late_answers(retries=0)
        model.send(self.DIRECT, self.GUARDED)
        for shown in model.results():
            self.assertNotIn("charge 1", shown)
        time.sleep(2 * JUST_AFTER_S)

        model.send(self.DIRECT, self.GUARDED)
        direct, guarded = model.results()
        self.assert_charged_twice("A-17", direct)
        self.assert_charged_once("B-17", guarded)

    def test_its_own_retries_charge_once(self) -> None:
        model = self.start_with_late_answers(retries=2)
        # The second attempt lasts from 6 s to 11 s, and the third starts at 13 s. So whatever the guard says to the
        # second attempt at 12 s is missed too, and the third attempt is no sign that the charge is meant again.
        self.ledger.delay_next_answer("C-17", 12)
        model.send(self.DIRECT, self.GUARDED, ("mcp_guarded__charge", charge_of("C-17")))
        direct, guarded, guarded_later = model.results()
        self.assert_charged_twice("A-17", direct)
        self.assert_charged_once("B-17", guarded)
        self.assert_charged_once("C-17", guarded_later)
