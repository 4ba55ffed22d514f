"""Push notifications and a signed card, from the official Python A2A SDK."""

import signal

from couriers import COUNTED, DIALECTS, RPC, CourierRig, across, output
from rig import PATIENCE_S, eventually


class Pushing(CourierRig):
    sdk = "python"
    dialect = RPC

    def configure(self, *rules: str) -> None:
        version, binding = self.dialect
        lines = [f'url = "{self.proxy.origin}/pushing"', f'version = "{version}"', f'binding = "{binding}"', *rules]
        (self.home / "config.toml").write_text("\n".join(["[peers.peer]", 'protocol = "a2a"', "push = {}", *lines]))

    @across([("pushing", dialect) for dialect in DIALECTS])
    def test_a_push_delivers_the_task_of_a_lost_first_reply(self) -> None:
        self.proxy.lose_send("reply")
        call = self.expect("done", (1, 1), "send", "peer", "ship A-17")
        self.assertEqual((output(call["result"]), [call["task"]]), ("done: ship A-17", self.started()))

    def test_a_task_that_only_a_push_named_is_an_orphan_that_can_be_cancelled(self) -> None:
        self.configure()
        self.proxy.lose_send("reply")
        process = self.start("send", "peer", "count")
        self.wait_for_record('"push":')
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=PATIENCE_S)
        [call] = self.indoubt("cancel", "--orphans")
        self.assertEqual(call["state"], "canceled")
        self.wait_for_entry("cancels", call["task"])

    def test_pushed_chunks_are_not_doubled(self) -> None:
        self.configure()
        process = self.start("send", "peer", "count")
        self.assertTrue(eventually(self.started))
        self.release()
        process.communicate(timeout=PATIENCE_S)
        self.assertEqual(output(self.indoubt("calls")[0]["result"]), COUNTED)

    def test_its_card_is_verified_by_its_own_key_and_no_other(self) -> None:
        self.configure(f'signature = {{ keys = ["{self.books}/key.pem"], required = true }}')
        self.assertEqual(self.indoubt("card", "peer")[0]["signature"], "verified")
        self.expect("done", (1, 1), "send", "peer", "ship A-17")

        (self.home / "other.json").write_text('{"kty": "oct", "k": "%s"}' % ("A" * 43))
        self.configure('signature = { keys = ["other.json"], required = true }')
        self.assertIn("invalid", self.expect("not_run", (0, 0), "send", "peer", "ship A-18")["why"])
        self.assertEqual(len(self.started()), 1)
