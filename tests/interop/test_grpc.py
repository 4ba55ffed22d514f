"""A courier on the Python A2A SDK, over gRPC. Every verdict is checked against its own books."""

import base64
import json
import tempfile
from pathlib import Path

from couriers import COUNTED, CourierRig, output
from proxy import Proxy
from rig import PATIENCE_S, SERVERS, Json, ends, installed


class Grpc(CourierRig):
    @classmethod
    def setUpClass(cls) -> None:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.books = directory / "books"
        cls.books.mkdir()
        cls.cards = Proxy(directory / "cards")
        cls.addClassCleanup(cls.cards.close)
        secure = Proxy(directory / "socket-tls")
        cls.addClassCleanup(secure.close)
        places = [str(directory / name) for name in ["books", "socket", "cards"]]
        command = [installed("grpc/bin/python"), str(SERVERS / "grpc_courier.py"), *places]
        environment = {"SECURE": secure.origin.replace("http", "https"), "GRPC_VERBOSITY": "ERROR"}
        cls.proxy = cls.serve(command, directory / "socket", **environment)

    def setUp(self) -> None:
        super().setUp()
        self.configure()

    def configure(self, *lines: str, url: str | None = None) -> None:
        peer = ["[peers.peer]", 'protocol = "a2a"', f'url = "{url or self.cards.origin}"', *lines]
        (self.home / "config.toml").write_text("\n".join(peer))

    def send(self, state: str, *arguments: str) -> Json:
        call = self.expect(state, (1, 1), "send", "peer", *arguments)
        self.assertEqual((call["protocol"], call["binding"]), ("a2a", "GRPC"))
        return call

    def leave_an_orphan(self) -> Json:
        process = self.start("send", "peer", "count")
        self.wait_for_record("three ")
        process.kill()
        process.wait()
        [call] = self.indoubt("calls")
        self.assertEqual((call["state"], call["flags"], [call["task"]]), ("in_doubt", ["orphan"], self.started()))
        return call

    def test_the_budget_is_the_deadline_and_is_in_the_metadata(self) -> None:
        call = self.send("done", "ship A-17", "--budget", "50s")
        [run] = self.book("runs")
        self.assertEqual((output(call["result"]), run["message"]["messageId"]), ("done: ship A-17", call["key"]))
        self.assertTrue(0 < run["metadata"]["budgetMs"] <= 50_000 and 0 < run["seconds_left"] <= 51, run)

    def test_data_and_files_go_both_ways_streamed_or_polled(self) -> None:
        (self.data / "form.bin").write_bytes(b"\xff\0")
        data = '{"kg": 0.10, "to": [1, null, 2.5e3]}'
        for streaming in ["true", "false"]:
            self.configure(f"streaming = {streaming}")
            call = self.send("done", "label", "--data", data, "--file", "data/form.bin")
            _, given, file = self.book("runs")[-1]["message"]["parts"]
            self.assertEqual((given["data"], base64.b64decode(file["raw"])), (json.loads(data), b"\xff\0"))
            saved = [Path(file["path"]) for file in self.indoubt("save", call["id"], "--to", str(self.data))]
            self.assertEqual(json.loads(saved[0].read_text()), {"kg": 1.5, "pieces": 2})
            self.assertEqual(saved[1].read_bytes(), bytes(range(256)))

    def test_a_question_is_answered_from_a_later_process(self) -> None:
        first = self.send("needs_input", "ask")
        answer = self.send("done", "to the door", "--task", first["task"])
        self.assertEqual((output(answer["result"]), self.started()), ("done: to the door", [first["task"]] * 2))

    def test_a_lost_first_reply_is_found_and_not_sent_again(self) -> None:
        for streaming in ["true", "false"]:
            self.configure(f"streaming = {streaming}")
            self.proxy.cut_at = b"LOST"
            call = self.send("done", "ship the LOST parcel")
            self.assertEqual((ends(call), output(call["result"])), (["lost"], "done: ship the LOST parcel"))
            self.assertEqual(self.started()[-1], call["task"])
        self.assertEqual(len(self.started()), 2)

    def test_a_broken_stream_is_subscribed_to_again(self) -> None:
        self.proxy.cut_at = b"two"
        process = self.start("send", "peer", "count")
        self.wait_for_record("SubscribeToTask")
        self.release()
        call = json.loads(process.communicate(timeout=PATIENCE_S)[0])
        self.assertEqual((call["state"], output(call["result"]), self.started()), ("done", COUNTED, [call["task"]]))

    def test_an_orphan_is_cancelled(self) -> None:
        orphan = self.leave_an_orphan()
        [call] = self.indoubt("cancel", "--orphans")
        self.assertEqual((call["state"], call["tasks"][0]["cancel"]), ("canceled", "confirmed"))
        self.assertIn(orphan["task"], self.book("cancels"))

    def test_an_orphan_is_verified_and_attached(self) -> None:
        orphan = self.leave_an_orphan()
        self.expect("in_doubt", (1, 1), "verify", orphan["id"])
        self.release()
        call = self.expect("done", (1, 1), "attach", orphan["id"])
        self.assertEqual((output(call["result"]), self.started()), (COUNTED, [orphan["task"]]))

    def test_an_error_of_the_agents_own_is_no_proof_that_nothing_ran(self) -> None:
        [call] = self.indoubt("send", "peer", "refuse", code=1)
        self.assertEqual((call["state"], call["runs"]["max"], len(self.started())), ("failed", 1, 1))
        self.assertIn("gRPC INVALID_ARGUMENT (no such street)", call["attempts"][0]["detail"])
        call = self.expect("not_run", (0, 0), "send", "peer", "hello", "--task", "nobody")
        self.assertIn("does not know task nobody", call["why"])

    def test_credentials_go_to_the_service_only_once_its_origin_is_named(self) -> None:
        token = 'headers = { Authorization = "Bearer t0ken-9f2" }'
        self.configure(token)
        self.assertIn("not for that origin", self.expect("not_run", (0, 0), "send", "peer", "ship")["why"])
        self.configure(token, f'card = "{self.cards.origin}/.well-known/agent-card.json"', url=self.proxy.origin)
        self.assertEqual(list(self.tools()), ["ship", "insure"])
        self.send("done", "ship")
        self.assertEqual([run["authorization"] for run in self.book("runs")], ["Bearer t0ken-9f2"])
        self.assertNotIn("t0ken-9f2", self.recorded())

    def test_over_tls_the_peers_own_ca_is_trusted(self) -> None:
        self.configure(url=f"{self.cards.origin}/secure")
        self.assertIn("certificate", self.expect("not_run", (0, 0), "send", "peer", "ship", "--attempts", "1")["why"])
        self.configure(f'ca_file = "{self.books / "ca.pem"}"', url=f"{self.cards.origin}/secure")
        self.assertEqual([self.send("done", "ship")["task"]], self.started())

    def test_a_webhook_survives_the_encoding(self) -> None:
        self.configure("push = {}")
        self.send("done", "ship")
        webhook = self.book("runs")[0]["configuration"]["taskPushNotificationConfig"]
        self.assertTrue(webhook["url"].startswith("http://127.0.0.1:"), webhook)
        self.assertEqual(webhook["authentication"], {"scheme": "Bearer", "credentials": webhook["token"]})
        self.assertNotIn(webhook["token"], self.recorded())
