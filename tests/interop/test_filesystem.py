"""npm's @modelcontextprotocol/server-filesystem, whose effects are files that a test can read."""

import json
import sys

from rig import SERVERS, Rig, ends, npm_server, text


class Filesystem(Rig):
    def setUp(self) -> None:
        super().setUp()
        self.command = [*npm_server("server-filesystem"), str(self.data)]
        self.use_stdio(self.command)
        self.file = self.data / "notes.txt"

    def lose_replies_to(self, tool: str) -> None:
        self.use_stdio([sys.executable, str(SERVERS / "drop_reply.py"), tool, *self.command])

    def test_an_idempotent_hint_does_not_make_a_write_safe(self) -> None:
        self.declare("write_file", "packs = false")
        tools = self.tools()
        self.assertTrue(tools["write_file"]["annotations"]["idempotentHint"])
        self.assertEqual(tools["write_file"]["contract"], "unsafe")
        self.assertEqual(tools["read_text_file"]["contract"], "read")

    def test_a_file_is_written_and_read(self) -> None:
        self.call("write_file", f"path={self.file}", "content=one\ntwo\n")
        self.assertEqual(self.file.read_text(), "one\ntwo\n")
        self.assertEqual(text(self.call("read_text_file", f"path={self.file}", "head=1")), "one")

    def test_a_large_file_comes_back_whole(self) -> None:
        content = "Grüße aus 東京\n" * 100_000
        self.file.write_text(content, encoding="utf-8")
        self.assertTrue(text(self.call("read_text_file", f"path={self.file}")) == content)

    def test_a_missing_file_is_a_failure(self) -> None:
        call = self.expect("failed", (0, 1), "call", "peer", "read_text_file", f"path={self.file}")
        self.assertIn("ENOENT", text(call))

    def test_a_write_that_nobody_approved_is_not_run(self) -> None:
        self.declare("write_file", 'approve = "always"')
        self.expect("not_run", (0, 0), "call", "peer", "write_file", f"path={self.file}", "content=one")
        self.assertFalse(self.file.exists())

    def test_an_edit_whose_reply_is_lost_is_found_in_the_file_and_not_made_twice(self) -> None:
        self.file.write_text("- milk\n")
        self.lose_replies_to("edit_file")
        self.declare(
            "edit_file", 'verify = { tool = "read_text_file", args = { path = "{{args.path}}" }, contains = "eggs" }'
        )
        edit = {"path": str(self.file), "edits": [{"oldText": "- milk", "newText": "- milk\n- eggs"}]}
        call = self.expect("done", (1, 1), "call", "peer", "edit_file", json.dumps(edit))
        self.assertEqual(ends(call), ["lost"])
        self.assertEqual(self.file.read_text(), "- milk\n- eggs\n")

    def test_a_recording_tells_the_same_story_later(self) -> None:
        self.lose_replies_to("write_file")
        self.declare("write_file", "packs = false")
        call = self.expect("in_doubt", (0, 1), "call", "peer", "write_file", f"path={self.file}", "content=one")
        self.assertEqual(self.file.read_text(), "one")
        [session] = self.indoubt("sessions")
        [recorded] = self.indoubt("calls", session["path"], "--filter", "state:in_doubt")
        for field in ("id", "key", "arguments", "runs", "why", "attempts"):
            self.assertEqual(recorded[field], call[field])
