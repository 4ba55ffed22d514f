"""A server in TLS and HTTP/2: writes share a connection, and only the server's word shows that one did not run."""

import json
import subprocess

from rig import SERVERS, Json, Rig, binary, ends, text


class Http2(Rig):
    def setUp(self) -> None:
        super().setUp()
        certificate, key = self.home / "certificate.pem", self.home / "key.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=shop"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        command = ["openssl", *request.split(), *extensions.split(), "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        server = self.spawn("node", str(SERVERS / "http2_shop.mjs"), str(certificate), str(key))
        self.url = f"https://127.0.0.1:{int(server.stdout.readline())}/mcp"
        (self.home / "config.toml").write_text(f'[peers.peer]\nurl = "{self.url}"\nca_file = "{certificate}"\n')

    def spawn(self, *command: str) -> subprocess.Popen[str]:
        process = self.enterContext(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        self.addCleanup(process.kill)
        return process

    def test_writes_through_a_guard_share_connections(self) -> None:
        guard = self.spawn(binary(), "--home", str(self.home), "tap", "--guard", "--name", "peer", "--to", self.url)

        def ask(number: int, method: str, params: Json) -> Json:
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=guard.stdin, flush=True)
            return json.loads(guard.stdout.readline())

        ask(0, "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        orders = list(range(1, 41))
        answers = [ask(order, "tools/call", {"name": "put", "arguments": {"order": order}}) for order in orders]
        reports = [json.loads(text(answer)) for answer in answers]
        self.assertEqual(reports[-1]["orders"], orders)
        self.assertLess(len({report["connection"] for report in reports}), len(orders) / 2)

    def test_a_write_that_the_server_turned_away_is_retried_on_record(self) -> None:
        for order in ("refuse", "goaway"):
            call = self.expect("done", (1, 1), "call", "peer", "put", f"order={order}")
            self.assertEqual(len(ends(call)), 2)
        self.assertEqual(json.loads(text(call))["orders"], ["refuse", "goaway"])

    def test_a_write_whose_stream_is_reset_is_not_sent_again(self) -> None:
        self.expect("in_doubt", (0, 1), "call", "peer", "put", "order=lose")
        self.assertEqual(json.loads(text(self.call("put", "order=next")))["orders"], ["lose", "next"])
