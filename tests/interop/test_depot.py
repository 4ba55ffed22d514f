"""Rounds of input, headers that repeat arguments, and subscriptions, against the Python SDK in the modern era."""

import json
import signal
import tempfile
from pathlib import Path

from rig import PATIENCE_S, SERVERS, Rig, ends, installed

SHIP = ("call", "peer", "ship", "city=Zürich")


class Depot(Rig):
    @classmethod
    def setUpClass(cls) -> None:
        cls.books = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        unix_socket = cls.books / "socket"
        command = [installed("mcp2/bin/python"), str(SERVERS / "depot.py"), str(cls.books), str(unix_socket)]
        cls.proxy = cls.serve(command, unix_socket)

    def setUp(self) -> None:
        super().setUp()
        self.use_http(self.proxy)
        (self.books / "shipments").write_text("")

    def shipments(self) -> list[str]:
        return (self.books / "shipments").read_text().splitlines()

    def test_a_round_is_answered_by_a_later_process_within_the_same_attempt(self) -> None:
        call = self.expect("needs_input", (0, 1), *SHIP)
        self.assertEqual(self.shipments(), [])
        call = self.expect("done", (1, 1), "answer", call["id"], "--answer", "door=back")
        self.assertEqual((ends(call), self.shipments()), (["answered"], ["Zürich back 1"]))

    def test_a_tool_that_ran_and_could_not_ask_is_no_refusal_and_works_in_an_older_revision(self) -> None:
        ship = ("call", "peer", "ship_and_ask", "city=Bern", "--answer", "door=back")
        self.expect("in_doubt", (0, 1), *ship)
        self.expect("done", (1, 1), *ship, "--revision", "2025-11-25")
        self.assertEqual(self.shipments(), ["Bern", "Bern"])

    def test_a_lost_final_round_is_not_sent_again(self) -> None:
        call = self.expect("needs_input", (0, 1), *SHIP)
        self.proxy.lose("reply", "ship")
        self.expect("in_doubt", (0, 1), "answer", call["id"], "--answer", "door=back")
        self.expect("in_doubt", (0, 1), "retry", call["id"], "--answer", "door=back")
        self.assertEqual(len(self.shipments()), 1)

    def test_a_watched_resource_is_read_again(self) -> None:
        watch = self.start("read", "peer", "depot://shipments", "--watch")
        self.assertEqual(json.loads(watch.stdout.readline())["state"], "done")
        self.call("ship", "city=Oslo", "--answer", "door=front")
        self.call("announce")
        self.assertIn("Oslo front", watch.stdout.readline())
        watch.send_signal(signal.SIGINT)
        self.assertEqual(watch.wait(PATIENCE_S), 0)
