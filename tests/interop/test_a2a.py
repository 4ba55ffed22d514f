"""A courier on each official A2A SDK, in every dialect. Every verdict is checked against its own books."""

import base64
import json
import subprocess
from pathlib import Path

from couriers import COUNTED, DIALECTS, OLD_REST, OLD_RPC, REST, RPC, CourierRig, across, output
from rig import EXIT_CODES, PATIENCE_S, Json, ends

STREAMING = [("streaming", dialect) for dialect in DIALECTS]
POLLING = [("polling", dialect) for dialect in DIALECTS]
PRIVATE = [("private", dialect) for dialect in DIALECTS]
EVERY_WAY = STREAMING + POLLING
SOME_WAYS = [("streaming", RPC), ("polling", REST), ("polling", OLD_RPC), ("streaming", OLD_REST)]
OTHER_WAYS = [way for way in EVERY_WAY if way not in SOME_WAYS]

BYTES = bytes(range(256))


class Courier:
    """The tests, mixed into a `CourierRig` for each SDK."""

    def configure(self, *lines: str) -> None:
        version, binding = self.dialect
        peer = [f'url = "{self.proxy.origin}/{self.manner}"', f'version = "{version}"', f'binding = "{binding}"']
        (self.home / "config.toml").write_text("\n".join(["[peers.peer]", 'protocol = "a2a"', *peer, *lines]))

    def send(self, state: str, *arguments: str) -> Json:
        """Sends a message that must start or answer one task."""
        return self.expect(state, (1, 1), "send", "peer", *arguments)

    def start_counting(self) -> subprocess.Popen[str]:
        process = self.start("send", "peer", "count")
        self.wait_for_record("three ")
        return process

    def finish_counting(self, process: subprocess.Popen[str]) -> Json:
        self.release()
        stdout, stderr = process.communicate(timeout=PATIENCE_S)
        self.assertEqual(process.returncode, EXIT_CODES["done"], stdout + stderr)
        call = json.loads(stdout)
        self.assertEqual((output(call["result"]), call["runs"], call["flags"]), (COUNTED, {"min": 1, "max": 1}, []))
        self.assertEqual(self.started(), [call["task"]])
        return call

    def leave_an_orphan(self) -> Json:
        process = self.start_counting()
        process.kill()
        process.wait()
        [call] = self.indoubt("calls")
        self.assertEqual((call["state"], call["flags"], [call["task"]]), ("in_doubt", ["orphan"], self.started()))
        return call

    def test_a_url_alone_is_enough(self) -> None:
        call = self.expect("done", (1, 1), "send", f"{self.proxy.origin}/streaming", "ship A-17", "--budget", "50s")
        self.assertEqual((call["protocol_version"], output(call["result"])), ("1.0", "done: ship A-17"))
        [run] = self.book("runs")
        self.assertEqual((run["task"], run["message"]["messageId"]), (call["task"], call["key"]))
        self.assertTrue(0 < run["metadata"]["budgetMs"] <= 50_000, run)

    @across(EVERY_WAY)
    def test_every_kind_of_part_reaches_the_agent_and_comes_back(self) -> None:
        self.configure(f"double_base64 = {json.dumps(self.sdk == 'python')}")
        (self.data / "form.bin").write_bytes(BYTES[::-1])
        files = ["--file", "data/form.bin", "--file", "https://shop.example/a.pdf"]
        call = self.send("done", "label für 📦", "--data", '{"to": ["Ada"]}', "--data", '["a"]', *files)
        self.assertEqual(call["protocol_version"], self.dialect[0])

        [run] = self.book("runs")
        text, data, array, raw, link = run["message"]["parts"]
        self.assertEqual((text["text"], data["data"]), ("label für 📦", {"to": ["Ada"]}))
        # That dialect has no metadata on a part, which is where the SDKs mark a wrapped value.
        self.assertEqual(array["data"], {"value": ["a"]} if self.dialect == OLD_REST else ["a"])
        self.assertEqual((base64.b64decode(raw["raw"]), raw["mediaType"]), (BYTES[::-1], "application/octet-stream"))
        self.assertEqual((link["url"], link["mediaType"]), ("https://shop.example/a.pdf", "application/pdf"))

        *files, link = self.indoubt("save", call["id"], "--to", str(self.data))
        text, data, raw = (Path(file["path"]) for file in files)
        self.assertEqual([text.name, data.name, raw.name], ["label.txt", "label.json", "label.bin"])
        self.assertEqual(text.read_bytes().decode(), "Größe: 📦")
        self.assertEqual(json.loads(data.read_text()), {"order": "A-17", "fragile": True})
        self.assertEqual(raw.read_bytes(), BYTES)
        self.assertIn("https://courier.example/map.png", link["link"])

    @across(OTHER_WAYS)
    def test_a_direct_reply_is_done_with_no_task(self) -> None:
        call = self.send("done", "hello")
        self.assertEqual((output(call["result"]), call["task"], len(self.started())), ("hello yourself", None, 1))

    @across(EVERY_WAY)
    def test_a_question_is_answered_and_the_first_call_follows_its_task(self) -> None:
        first = self.send("needs_input", "ask")
        self.assertIn("Where to?", first["why"])
        answer = self.send("done", "to the door", "--task", first["task"])
        self.assertEqual((answer["task"], output(answer["result"])), (first["task"], "done: to the door"))
        self.assertEqual(self.started(), [first["task"]] * 2)
        self.assertEqual([(call["state"], call["flags"]) for call in self.indoubt("calls")], [("done", [])] * 2)

    @across(OTHER_WAYS)
    def test_an_answer_may_bring_another_question_and_a_question_can_be_cancelled(self) -> None:
        task = self.send("needs_input", "ask")["task"]
        second = self.send("needs_input", "ask again", "--task", task)
        [call] = self.indoubt("cancel", second["id"])
        self.assertEqual((call["state"], call["tasks"][0]["cancel"]), ("canceled", "confirmed"))
        self.assertEqual(self.started(), [task] * 2)

    @across(SOME_WAYS)
    def test_a_task_that_has_ended_is_continued_by_a_new_one(self) -> None:
        first = self.send("done", "ship A-17")
        second = self.send("done", "and A-18", "--task", first["task"])
        self.assertNotEqual(second["task"], first["task"])
        self.assertEqual(self.started(), [first["task"], second["task"]])
        one, other = (run["message"] for run in self.book("runs"))
        self.assertEqual(other["contextId"], one["contextId"])
        self.assertEqual(other.get("referenceTaskIds"), None if self.dialect == OLD_REST else [first["task"]])

    @across([("streaming", RPC), ("polling", OLD_REST)])
    def test_a_spent_budget_cancels_the_task(self) -> None:
        call = self.send("canceled", "count", "--budget", "2s")
        self.assertEqual(call["tasks"][0]["cancel"], "confirmed")
        self.assertEqual(self.started(), [call["task"]])
        self.assertIn(call["task"], self.book("cancels"))
        self.assertNotIn(call["task"], self.book("finishes"))

    @across(SOME_WAYS)
    def test_an_orphan_is_attached_to_again(self) -> None:
        process = self.start("attach", self.leave_an_orphan()["id"])
        self.wait_for_record("three ", self.recorded().count("three ") + (2 if self.manner == "streaming" else 1))
        self.finish_counting(process)

    @across(STREAMING)
    def test_an_orphan_is_cancelled(self) -> None:
        self.leave_an_orphan()
        [call] = self.indoubt("cancel", "--orphans")
        self.assertEqual((call["state"], call["flags"], call["tasks"][0]["cancel"]), ("canceled", [], "confirmed"))
        self.assertEqual(call["runs"], {"min": 1, "max": 1})
        self.assertIn(call["task"], self.book("cancels"))

    @across(STREAMING)
    def test_cancelling_a_task_that_has_completed_is_too_late(self) -> None:
        orphan = self.leave_an_orphan()
        self.release()
        self.wait_for_entry("finishes", orphan["task"])
        [call] = self.indoubt("cancel", orphan["id"])
        self.assertEqual((call["state"], call["tasks"][0]["cancel"]), ("done", "too_late"))
        self.assertEqual(output(call["result"]), COUNTED)

    @across(OTHER_WAYS)
    def test_an_error_after_an_effect_is_never_not_run_and_never_sent_again(self) -> None:
        self.configure('settle = "100ms"')
        tasks = [self.send("failed", verb)["task"] for verb in ["refuse", "crash"]]
        self.assertEqual(self.started(), tasks)

    @across(PRIVATE)
    def test_a_token_or_a_key_opens_the_extended_card_and_is_never_recorded(self) -> None:
        def skills() -> list[str]:
            return [skill["id"] for skill in self.indoubt("card", "peer")[0]["skills"]]

        self.assertEqual(skills(), ["ship"])
        self.expect("not_run", (0, 0), "send", "peer", "ship")
        self.configure('headers = { Authorization = "Bearer t0ken-9f2" }')
        self.assertEqual(skills(), ["ship", "insure"])
        self.configure('api_key = "k3y-7c1"')
        self.assertEqual(skills(), ["ship", "insure"])
        call = self.send("done", "ship")
        self.assertEqual(self.started(), [call["task"]])
        self.assertNotRegex(self.recorded(), "t0ken-9f2|k3y-7c1")

    @across(EVERY_WAY)
    def test_a_task_whose_first_reply_was_lost_is_found_and_followed(self) -> None:
        self.proxy.lose_send("reply")
        self.assertEqual(ends(self.finish_counting(self.start_counting())), ["lost"])

    @across(STREAMING)
    def test_an_answer_whose_reply_was_lost_is_found_in_the_history(self) -> None:
        task = self.send("needs_input", "ask")["task"]
        self.proxy.lose_send("reply")
        self.assertEqual(ends(self.send("done", "to the door", "--task", task)), ["lost"])
        self.assertEqual(self.started(), [task] * 2)

    @across(SOME_WAYS)
    def test_a_lost_request_is_sent_again_only_once_it_is_known_absent(self) -> None:
        self.configure('settle = "300ms"')
        self.proxy.lose_send("request")
        call = self.send("done", "ship")
        self.assertEqual((ends(call), self.started()), (["lost", "answered"], [call["task"]]))

    @across([*STREAMING, ("polling", RPC)])
    def test_a_cut_in_the_middle_of_an_artifact_loses_no_chunk_and_doubles_none(self) -> None:
        self.proxy.cut_at = b'"tw'
        self.assertEqual(self.finish_counting(self.start_counting())["notes"], [])
        self.assertIsNone(self.proxy.cut_at)

    @across([("streaming", REST)])
    def test_a_task_is_found_behind_a_proxy_that_buffers_its_stream(self) -> None:
        self.proxy.buffers = True
        self.finish_counting(self.start_counting())


class Python(Courier, CourierRig):
    sdk = "python"


class JavaScript(Courier, CourierRig):
    sdk = "javascript"
