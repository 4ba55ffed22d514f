"""Agents on the official ACP SDK, in each mode. Every verdict is checked against their own books."""

import json
import tempfile
from pathlib import Path

from couriers import COUNTED, CourierRig, across
from rig import PATIENCE_S, SERVERS, Json, ends, eventually, installed

MODES = [(mode, ("", "")) for mode in ["sync", "async", "stream"]]


def output(call: Json) -> str:
    return "".join(part["content"] for message in call["result"]["output"] for part in message["parts"])


class Acp(CourierRig):
    @classmethod
    def setUpClass(cls) -> None:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.books = directory / "books"
        cls.books.mkdir()
        command = [installed("acp/bin/python"), str(SERVERS / "acp_courier.py"), str(cls.books)]
        cls.proxy = cls.serve([*command, str(directory / "socket")], directory / "socket", OTEL_SDK_DISABLED="true")

    def setUp(self) -> None:
        super().setUp()
        self.manner = "stream"
        self.configure()

    def configure(self, *lines: str, agent: str | None = "courier") -> None:
        peer = ["[peers.peer]", 'protocol = "acp"', f'url = "{self.proxy.origin}"', f'mode = "{self.manner}"', *lines]
        (self.home / "config.toml").write_text("\n".join(peer + ([f'agent = "{agent}"'] if agent else [])))

    def send(self, state: str, *arguments: str) -> Json:
        call = self.expect(state, (1, 1), "send", "peer", *arguments)
        self.assertEqual((call["protocol"], call["result"]["run_id"]), ("acp", call["task"]))
        return call

    def leave_an_orphan(self) -> Json:
        process = self.start("send", "peer", "count")
        self.wait_for_record("three ")
        process.kill()
        process.wait()
        [call] = self.indoubt("calls")
        self.assertEqual((call["state"], call["flags"]), ("in_doubt", ["orphan"]))
        return call

    def test_one_of_several_agents_has_to_be_chosen(self) -> None:
        self.configure(agent=None)
        self.assertEqual(list(self.tools()), ["courier", "clerk"])
        [card] = self.indoubt("card", "peer")
        self.assertEqual([it["description"] for it in card["agents"]], ["Ships parcels.", "Says hello."])
        self.assertIn("(courier, clerk)", self.expect("not_run", (0, 0), "send", "peer", "ship")["why"])
        self.expect("not_run", (0, 0), "send", "peer", "ship", "--agent", "nobody")
        first = self.send("done", "hi", "--agent", "clerk")
        self.indoubt("replay", self.indoubt("sessions")[-1]["path"], "--against", "peer", "--writes")
        more = self.send("done", "again", "--task", first["task"], "--key", "k")
        self.assertEqual(self.send("done", "again", "--task", first["task"], "--key", "k")["id"], more["id"])
        self.expect("not_run", (0, 0), "send", "peer", "ship", "--task", first["task"], "--agent", "courier")
        self.assertEqual((output(first), output(more), self.started()), ("hello yourself", "hello yourself", []))

    @across(MODES)
    def test_every_kind_of_part_reaches_the_agent_and_comes_back(self) -> None:
        (self.data / "form.bin").write_bytes(b"\0\xff")
        call = self.send("done", "label", "--data", '{"to": "Ada"}', "--file", "data/form.bin")
        [run] = self.book("runs")
        self.assertEqual([part["content"] for part in run["parts"]], ["label", '{"to":"Ada"}', "AP8="])
        self.assertEqual(run["task"], call["result"]["session_id"])
        text, data, file = (Path(it["path"]) for it in self.indoubt("save", call["id"], "--to", str(self.data)))
        self.assertEqual((text.read_text(), json.loads(data.read_text())), ("Größe: 📦", {"kg": 1.5}))
        self.assertEqual((file.name, file.read_bytes()), ("label.png", b"\xff\0"))

    @across(MODES)
    def test_a_run_that_awaits_is_resumed_and_one_that_has_ended_is_continued(self) -> None:
        first = self.send("needs_input", "ask")
        self.assertIn("Where to?", first["why"])
        answer = self.send("done", "to the door", "--task", first["task"])
        self.assertEqual((answer["task"], output(answer)), (first["task"], "Asking. done: to the door"))
        self.assertEqual([(call["state"], call["flags"]) for call in self.indoubt("calls")], [("done", [])] * 2)
        more = self.send("done", "ship", "--task", first["task"])
        self.assertNotEqual(more["task"], first["task"])
        self.assertEqual(self.started(), [first["result"]["session_id"]] * 2)

    @across(MODES)
    def test_a_run_that_fails_has_started(self) -> None:
        self.assertIn("the van broke down", self.send("failed", "crash")["why"])

    @across(MODES)
    def test_a_lost_first_reply_shows_a_start_and_no_more(self) -> None:
        self.configure('settle = "1s"')
        self.proxy.cut_at = b"run-i"
        call = self.expect("in_doubt", (1, 1), "send", "peer", "ship", "--key", "k")
        self.assertEqual((ends(call), call["task"], call["flags"]), (["lost"], None, []))
        self.assertIn("cannot be followed or cancelled", call["why"])
        self.expect("in_doubt", (1, 1), "send", "peer", "ship", "--key", "k")
        self.expect("in_doubt", (1, 1), "retry", call["id"])
        self.expect("in_doubt", (1, 1), "attach", call["id"])
        self.indoubt("cancel", call["id"], code=2)
        self.assertEqual(len(self.started()), 1)
        self.assertEqual(self.indoubt("resolve", call["id"], "--ran")[0]["state"], "done")

    def test_a_lost_request_is_sent_again_once_its_session_is_known_absent(self) -> None:
        self.configure('settle = "200ms"')
        (self.data / "form").write_text("x")
        self.proxy.lose("request", "form")
        call = self.send("done", "ship", "--file", "data/form")
        self.assertEqual((ends(call), len(self.started())), (["lost", "answered"], 1))

    def test_a_broken_stream_is_caught_up_with_no_chunk_twice(self) -> None:
        self.proxy.cut_at = b"two"
        process = self.start("send", "peer", "count")
        self.wait_for_record("three ")
        self.release()
        call = json.loads(process.communicate(timeout=PATIENCE_S)[0])
        self.assertEqual((call["state"], output(call), len(self.started())), ("done", COUNTED, 1))

    @across(MODES[1:])
    def test_an_orphan_is_cancelled(self) -> None:
        self.assertEqual(output(self.leave_an_orphan()), "one two three ")
        [call] = self.indoubt("cancel", "--orphans")
        self.assertEqual((call["state"], call["tasks"][0]["cancel"]), ("canceled", "confirmed"))

    @across(MODES[1:])
    def test_an_orphan_is_attached(self) -> None:
        orphan = self.leave_an_orphan()
        self.release()
        self.assertEqual(output(self.expect("done", (1, 1), "attach", orphan["id"])), COUNTED)
        self.assertEqual(len(self.started()), 1)

    @across(MODES[:1])
    def test_the_orphan_of_a_sync_send_is_out_of_reach(self) -> None:
        process = self.start("send", "peer", "count")
        self.assertTrue(eventually(self.started))
        process.kill()
        process.wait()
        [call] = self.indoubt("calls")
        self.assertIn("cannot be followed or cancelled", self.expect("in_doubt", (1, 1), "verify", call["id"])["why"])

    @across(MODES[:1])
    def test_a_slow_sync_send_whose_session_was_seen_meanwhile_ran_once(self) -> None:
        process = self.start("send", "peer", "count")
        self.wait_for_record('"signs":1')
        self.release()
        call = json.loads(process.communicate(timeout=PATIENCE_S)[0])
        self.assertEqual((call["state"], call["runs"], output(call)), ("done", {"min": 1, "max": 1}, COUNTED))
