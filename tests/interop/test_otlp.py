"""Streams and exports, against a receiver that parses them with OpenTelemetry's own types."""

import json
import subprocess
import urllib.request

from rig import HERE, PATIENCE_S, SERVERS, Json, Rig, installed, npm_server


def attributes(span: Json) -> Json:
    return {it["key"]: next(iter(it["value"].values())) for it in span["attributes"]}


class Otlp(Rig):
    def setUp(self) -> None:
        super().setUp()
        command = [installed("otlp/bin/python"), str(SERVERS / "collector.py"), str(self.home / "spans")]
        self.collector = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.addCleanup(self.collector.kill)
        self.url = f"http://127.0.0.1:{int(self.collector.stdout.readline())}"

    def spans(self) -> list[Json]:
        return [json.loads(line) for line in (self.home / "spans").read_text().splitlines()]

    def test_a_call_is_streamed_under_the_mcp_conventions(self) -> None:
        self.use_stdio([*npm_server("server-filesystem"), str(self.data)])
        call = self.call("write_file", f"path={self.data}/a", "content=Grüße", "--otlp-endpoint", self.url)
        # The other span is the baseline of the rule pack.
        [span] = [span for span in self.spans() if "read_text_file" not in span["name"]]
        self.assertEqual((span["name"], span["kind"]), ("tools/call write_file", "SPAN_KIND_CLIENT"))
        self.assertLess(int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"]))
        told = attributes(span)
        self.assertEqual((told["mcp.method.name"], told["network.transport"]), ("tools/call", "pipe"))
        self.assertEqual(told["indoubt.key"], call["key"])
        self.assertEqual(json.loads(told["gen_ai.tool.call.arguments"])["content"], "Grüße")

    def test_an_export_with_doubts_and_sends_is_accepted_whole(self) -> None:
        recording = str(HERE.parents[1] / "recordings" / "demo.jsonl")
        self.indoubt("export", recording, "--format", "otlp", "--output", "trace.json")
        body, headers = (self.home / "trace.json").read_bytes(), {"content-type": "application/json"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{self.url}/v1/traces", body, headers), timeout=PATIENCE_S).close()
        states = [attributes(span)["indoubt.state"] for span in self.spans()]
        self.assertEqual(states, [call["state"] for call in self.indoubt("calls", recording)])
