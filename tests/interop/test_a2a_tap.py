"""The official A2A clients, unmodified, through a tap and through the guard to a courier on the other SDK."""

import json
import queue
import subprocess
import threading
import uuid

from agents import tap
from couriers import COUNTED, DIALECTS, OLD_REST, OLD_RPC, REST, RPC, CourierRig, across, output
from rig import HERE, PATIENCE_S, Json, ends, eventually, installed

STREAMING = [("streaming", dialect) for dialect in DIALECTS]
BLOCKING = [("blocking", dialect) for dialect in DIALECTS]
EVERY_WAY = STREAMING + BLOCKING
SOME_WAYS = [("streaming", REST), ("blocking", RPC), ("streaming", OLD_RPC), ("blocking", OLD_REST)]


def assembled(events: list[Json]) -> str:
    """The output that a client has after these events, by the protocol's rules."""
    text = ""
    for event in events:
        if update := event.get("artifactUpdate"):
            text = (text if update.get("append") else "") + output(update["artifact"])
        elif whole := event.get("task", event.get("message")):
            text = output(whole)
    return text


def chunks(events: list[Json]) -> str:
    """The output that a client has shown, if it shows each piece as it comes."""
    return "".join(assembled([event]) for event in events)


def last_state(events: list[Json]) -> str:
    [last] = events[-1].values()
    return last["status"]["state"].removeprefix("TASK_STATE_")


def task_of(events: list[Json]) -> str:
    [task] = {it.get("taskId") or it["id"] for event in events for it in event.values()}
    return task


class Sender:
    """Drives a sender from `clients/`, one send at a time."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._lines: queue.Queue[str] = queue.Queue()
        self.events: list[Json] = []
        threading.Thread(target=lambda: list(map(self._lines.put, process.stdout)), daemon=True).start()

    def tell(self, order: Json | None) -> None:
        if order:
            self.events = []
        print(json.dumps(order), file=self._process.stdin, flush=True)

    def listen(self, until: str | None = None) -> str | None:
        """Collects events until their output is so, and otherwise returns the outcome."""
        while assembled(self.events) != until:
            line = json.loads(self._lines.get(timeout=PATIENCE_S))
            if "outcome" in line:
                return line["outcome"]
            self.events.append(line["event"])
        return None


class Tapped:
    """The tests, mixed into a `CourierRig` for each client."""

    @staticmethod
    def command() -> list[str]:
        raise NotImplementedError

    @classmethod
    def setUpClass(cls) -> None:
        process = subprocess.Popen(cls.command(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        cls.enterClassContext(process)
        cls.addClassCleanup(process.kill)
        cls.sender = Sender(process)
        super().setUpClass()

    def through(self, *options: str) -> None:
        self.url = tap(self, f"{self.proxy.origin}/streaming", *options)

    def begin(self, text: str, **members: str) -> None:
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]} | members
        (version, binding), streams = self.dialect, self.manner == "streaming"
        order = {"url": self.url, "version": version, "binding": binding, "streams": streams, "message": message}
        self.sender.tell(order)

    def finish(self) -> list[Json]:
        self.assertEqual(self.sender.listen(), "ended")
        return self.sender.events

    def send(self, text: str, **members: str) -> list[Json]:
        self.begin(text, **members)
        return self.finish()

    def hear_half(self) -> None:
        """A streaming sender must have the first chunks while the courier still holds back the rest."""
        if self.manner == "streaming":
            self.assertIsNone(self.sender.listen(until="one two three "))

    def time_out(self, **members: str) -> None:
        self.begin("count", **members)
        self.assertTrue(eventually(self.started))
        self.hear_half()
        self.sender.tell(None)
        self.assertEqual(self.sender.listen(), "timeout")

    def assert_counted(self, events: list[Json]) -> None:
        self.assertEqual((assembled(events), last_state(events)), (COUNTED, "COMPLETED"), events)

    def the_call(self, state: str) -> Json:
        eventually(lambda: [call["state"] for call in self.indoubt("calls")] == [state], within_s=10)
        [call] = self.indoubt("calls")
        self.assertEqual(call["state"], state, call["why"])
        return call

    def assert_started_once(self, events: list[Json]) -> Json:
        self.assert_counted(events)
        call = self.the_call("done")
        self.assertEqual(self.started(), [task_of(events)])
        self.assertEqual((call["task"], call["runs"]), (task_of(events), {"min": 1, "max": 1}), call)
        self.assertFalse({"duplicate", "maybe_duplicate", "orphan"} & set(call["flags"]), call)
        return call

    @across(EVERY_WAY)
    def test_a_plain_tap_flags_the_retry_that_starts_a_second_task(self) -> None:
        self.through()
        self.time_out()
        self.begin("count")
        self.assertTrue(eventually(lambda: len(self.started()) == 2))
        self.release()
        self.assert_counted(self.finish())

        call = self.the_call("done")
        self.assertEqual(len(call["attempts"]), 2, call)
        # A blocking send that is given up never names its task, and a plain tap asks nothing of its own.
        expected = (2, "duplicate") if self.manner == "streaming" else (1, "maybe_duplicate")
        self.assertEqual(call["runs"], {"min": expected[0], "max": 2}, call)
        self.assertIn(expected[1], call["flags"])

    @across(EVERY_WAY)
    def test_the_guard_joins_a_retry_to_the_task_that_is_still_working(self) -> None:
        self.through("--guard")
        self.time_out()
        self.begin("count")
        self.hear_half()
        self.assertTrue(eventually(lambda: len(self.indoubt("calls")[0]["attempts"]) == 2))
        self.release()
        self.assertEqual(ends(self.assert_started_once(self.finish())).count("absorbed"), 1)

    @across(SOME_WAYS)
    def test_the_guard_hands_a_retry_the_task_that_has_completed_and_only_once(self) -> None:
        self.through("--guard")
        self.time_out(messageId="the-same")
        self.release()
        self.the_call("done")
        self.assert_started_once(self.send("count", messageId="the-same"))

        self.begin("count")
        self.assertTrue(eventually(lambda: len(self.started()) == 2))
        self.release()
        self.assertEqual(task_of(self.finish()), self.started()[1])

    @across(STREAMING)
    def test_a_stream_comes_through_the_guard_chunk_by_chunk(self) -> None:
        self.through("--guard")
        self.begin("count")
        self.hear_half()
        self.release()
        events = self.finish()
        self.assert_started_once(events)
        self.assertEqual(chunks(events), COUNTED)

    @across([("streaming", REST)])
    def test_a_pause_that_makes_the_guard_poll_changes_no_event(self) -> None:
        self.through("--guard")
        self.begin("count")
        self.hear_half()
        self.wait_for_record("artifacts")
        self.release()
        updates = [event["artifactUpdate"] for event in self.finish() if "artifactUpdate" in event]
        self.assertEqual([update.get("lastChunk", False) for update in updates], [False] * 5 + [True])
        self.assert_started_once(self.sender.events)

    @across([("streaming", RPC), ("streaming", OLD_RPC)])
    def test_the_guard_mends_a_stream_that_is_cut_behind_it(self) -> None:
        self.through("--guard")
        self.proxy.cut_at = b'"tw'
        self.begin("count")
        self.hear_half()
        self.release()
        events = self.finish()
        self.assert_started_once(events)
        self.assertEqual(chunks(events), COUNTED)

    @across(SOME_WAYS)
    def test_the_guard_finds_the_task_whose_first_reply_it_lost(self) -> None:
        self.through("--guard")
        self.proxy.lose_send("reply")
        events = self.send("ship")
        self.assertEqual((assembled(events), [task_of(events)]), ("done: ship", self.started()))

    @across(SOME_WAYS)
    def test_questions_replies_and_failures_come_through_the_guard(self) -> None:
        self.through("--guard")
        self.assertEqual(assembled(self.send("hello")), "hello yourself")
        asked = self.send("ask")
        self.assertEqual(last_state(asked), "INPUT_REQUIRED")
        answered = self.send("to the door", taskId=task_of(asked))
        self.assertEqual((assembled(answered), last_state(answered)), ("done: to the door", "COMPLETED"))
        guarded = self.crash()
        self.assertEqual(len(self.started()), 4)
        # A stream ends as the courier ended it. Otherwise the guard finds the task behind the courier's error.
        self.through()
        self.assertEqual(guarded, self.crash() if self.manner == "streaming" else "FAILED")

    def crash(self) -> str | None:
        """The task's last state, or the error with which the courier has ended its response."""
        self.begin("crash")
        outcome = self.sender.listen()
        return last_state(self.sender.events) if outcome == "ended" else outcome


class Python(Tapped, CourierRig):
    sdk = "javascript"

    @staticmethod
    def command() -> list[str]:
        return [installed("a2a/bin/python"), str(HERE / "clients" / "sender.py")]


class JavaScript(Tapped, CourierRig):
    sdk = "python"

    def configure(self) -> None:
        if (self.manner, self.dialect) == ("streaming", OLD_REST):
            self.skipTest("this client drops `append` in that dialect, with or without a tap")

    @staticmethod
    def command() -> list[str]:
        return ["node", str(HERE / "clients" / "sender.mjs")]
