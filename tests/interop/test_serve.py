"""The official clients, unmodified, against a recording that stands in for the peer they once talked to."""

import subprocess
import uuid
from pathlib import Path
from xml.etree import ElementTree

import test_a2a_tap
from agents import Agent, Child, Era, Sdk, Server, tap
from couriers import COUNTED, OLD_REST, OLD_RPC, RPC, CourierRig
from rig import HERE, Json, Rig, binary, eventually, installed, python_shop
from test_a2a_tap import EVERY_WAY, Sender, assembled, last_state, task_of

CLIENTS: list[tuple[Sdk, Era]] = [
    ("python2", "legacy"),
    ("python2", "modern"),
    ("typescript1", "legacy"),
    ("typescript2", "legacy"),
    ("typescript2", "modern"),
]
ORDER = {"order": "A"}


def recording(rig: Rig) -> Path:
    return max((rig.home / "sessions").glob("*.jsonl"))


def stand_in(rig: Rig, is_http: bool) -> Server:
    command = [binary(), "serve", str(recording(rig))]
    if not is_http:
        return command
    child = Child(rig, [*command, "--listen", "127.0.0.1:0"])
    return child.wait_for_line(child.stderr, "listening on ").split()[2]


class Shop(Rig):
    def shop(self, agent: Agent) -> list[Json]:
        calls = [("lookup", ORDER), ("charge", ORDER), ("lookup", ORDER), ("decline", ORDER)]
        calls.append(("invoice", ORDER | {"idempotency_key": str(uuid.uuid4())}))
        results = [agent.call(*call) for call in calls]
        return [[it["content"], it.get("structuredContent"), bool(it.get("isError"))] for it in results]

    def play(self, recorded_era: Era, *options: str) -> None:
        agent = Agent(self, "typescript2", recorded_era, tap(self, python_shop("mcp2", self.data), *options))
        recorded = self.shop(agent)
        (self.data / "stall").touch()
        self.assertEqual(agent.call("charge", {"order": "<lost & \x1b>"}, 1.5), {"error": "timeout"})
        (self.data / "stall").unlink()
        agent.close()
        charges = (self.data / "charges").read_text()

        for (sdk, era), is_http in ((client, is_http) for client in CLIENTS for is_http in (False, True)):
            with self.subTest(sdk=sdk, era=era, is_http=is_http):
                agent = Agent(self, sdk, era, stand_in(self, is_http))
                self.assertEqual(self.shop(agent), recorded)
                self.assertIn("The nearest is `lookup order=A`", agent.call("lookup", {"order": "B"})["error"])
                self.assertEqual(agent.call("charge", {"order": "<lost & \x1b>"}, 0.2), {"error": "timeout"})
                agent.close()
        self.assertEqual((self.data / "charges").read_text(), charges)

    def test_every_client_is_served_a_taps_recording_of_the_older_era(self) -> None:
        self.play("legacy")
        self.indoubt("check", str(recording(self)), "--fail-on", "in_doubt,late_reply", "--junit", "j.xml", code=1)
        [case] = ElementTree.parse(self.home / "j.xml").findall("./testsuite/testcase[failure]")
        self.assertIn("<lost & ␛>", case.get("name"))

    def test_every_client_is_served_a_guards_recording_of_the_modern_era(self) -> None:
        self.play("modern", "--guard")


class Served:
    """The tests, mixed into a `CourierRig` for each client."""

    command: list[str]
    begin, finish, send = test_a2a_tap.Tapped.begin, test_a2a_tap.Tapped.finish, test_a2a_tap.Tapped.send

    def converse(self) -> list[object]:
        asked = self.send("ask")
        answered = self.send("to the door", taskId=task_of(asked))
        return [assembled(self.send("hello")), last_state(asked), assembled(answered), last_state(answered)]

    def label(self) -> list[object]:
        holders = [it for event in self.send("label") for it in event.values()]
        artifacts = [artifact for it in holders for artifact in it.get("artifacts", [it.get("artifact", {})])]
        return [part.get(kind) for it in artifacts for part in it.get("parts", []) for kind in ("text", "data", "raw")]

    def test_every_dialect_is_served_whichever_was_recorded(self) -> None:
        process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.enterContext(process)
        self.addCleanup(process.kill)
        self.sender = Sender(process)
        for self.manner, self.dialect in [("streaming", RPC), ("blocking", OLD_RPC), ("blocking", OLD_REST)]:
            self.url = tap(self, f"{self.proxy.origin}/streaming")
            recorded = self.converse()
            # The two SDKs cannot read each other's files in that dialect, with or without indoubt.
            label = self.label() if self.dialect != OLD_REST else None
            runs = len(self.started()) + 1
            self.begin("count")
            self.assertTrue(eventually(lambda runs=runs: len(self.started()) == runs))
            self.release()
            self.finish()

            self.url = stand_in(self, is_http=True).rstrip("/")
            for self.manner, self.dialect in EVERY_WAY:
                with self.subTest(manner=self.manner, dialect=self.dialect):
                    self.assertEqual(self.converse(), recorded)
                    self.assertEqual(assembled(self.send("count")), COUNTED)
                    if label and self.dialect != OLD_REST:
                        self.assertEqual(self.label(), label)
                    self.begin("hallo")
                    self.assertIn("The nearest is `send hello`", self.sender.listen())
            self.assertEqual(len(self.started()), runs)


class Python(Served, CourierRig):
    sdk = "javascript"
    command = property(lambda _: [installed("a2a/bin/python"), str(HERE / "clients" / "sender.py")])


class JavaScript(Served, CourierRig):
    sdk = "python"
    command = property(lambda _: ["node", str(HERE / "clients" / "sender.mjs")])
