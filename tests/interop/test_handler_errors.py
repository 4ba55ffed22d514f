"""Errors that look like refusals, raised by a handler that has already acted."""

import json

from couriers import RPC, CourierRig
from rig import SERVERS, Rig, installed


class PythonMcp(Rig):
    def test_no_code_of_a_tools_is_a_refusal(self) -> None:
        """Up to 2.3, the SDK gives each of these HTTP 400 or 404, as it does when it refuses a request itself."""
        books, unix_socket = self.home / "books", self.home / "socket"
        books.mkdir()
        command = [installed("mcp23/bin/python"), str(SERVERS / "failing_shop.py"), str(books), str(unix_socket)]
        self.use_http(self.serve(command, unix_socket))
        codes = [-32700, -32600, -32601, -32602, -32020, -32022]
        for code in codes * 2:
            state = "failed" if code == -32602 else "in_doubt"
            call = self.expect(state, (0, 1), "call", "peer", "charge", f"code={code}", "--key", f"k{code}")
            self.assertIn("HTTP 40", call["why"])
        self.assertEqual((books / "charges").read_text().split(), [str(code) for code in codes])


class PythonA2a(CourierRig):
    sdk = "python"

    def test_no_exception_of_an_agents_is_a_refusal(self) -> None:
        version, binding = RPC
        peer = f'url = "{self.proxy.origin}/polling"\nversion = "{version}"\nbinding = "{binding}"'
        (self.home / "config.toml").write_text(f'[peers.peer]\nprotocol = "a2a"\n{peer}')
        errors = ["401", "403", "404", "405", "413", "415", "json"]
        for error in errors * 2:
            stdout, _ = self.start("send", "peer", f"raise {error}", "--key", error).communicate()
            call = json.loads(stdout)
            self.assertEqual(call["runs"]["max"], 1, call["why"])
        self.assertEqual(len(self.started()), len(errors))
