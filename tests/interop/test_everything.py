"""npm's @modelcontextprotocol/server-everything, over stdio, Streamable HTTP and HTTP+SSE."""

import signal
import tempfile
from pathlib import Path

from rig import PATIENCE_S, Rig, ends, eventually, npm_server, text

SLOW = "trigger-long-running-operation"


class Everything:
    """The tests, mixed into a `Rig` for each transport."""

    def test_annotations_are_listed_as_claims(self) -> None:
        tools = self.tools()
        self.assertEqual((tools["echo"]["contract"], tools["echo"]["contract_source"]), ("read", "claimed"))
        self.assertEqual(tools["toggle-simulated-logging"]["contract"], "unsafe")

    def test_text_comes_back_unchanged(self) -> None:
        message = 'Zürich = "東京" 🚚\nsecond line'
        self.assertEqual(text(self.call("echo", f"message={message}")), f"Echo: {message}")

    def test_pairs_are_typed_by_the_schema(self) -> None:
        self.assertIn("is 42.5", text(self.call("get-sum", "a=40", "b=2.5")))
        self.assertEqual(text(self.call("echo", "message=42")), "Echo: 42")

    def test_structured_content_is_kept(self) -> None:
        call = self.call("get-structured-content", "location=Chicago")
        self.assertIn("temperature", call["result"]["structuredContent"])

    def test_progress_keeps_an_attempt_alive(self) -> None:
        self.declare(SLOW, 'timeout = "1500ms"')
        self.call(SLOW, "duration=2", "steps=8")

    def test_progress_does_not_extend_the_budget(self) -> None:
        self.expect("in_doubt", (0, 1), "call", "peer", SLOW, "duration=30", "steps=120", "--budget", "4s")

    def test_silence_leaves_a_doubt_and_a_claim_allows_no_retry(self) -> None:
        self.declare(SLOW, 'timeout = "500ms"')
        call = self.expect("in_doubt", (0, 1), "call", "peer", SLOW, "duration=30", "steps=1")
        self.assertEqual(ends(call), ["timed_out"])

    def test_a_tools_error_is_a_failure(self) -> None:
        call = self.expect("failed", (0, 1), "call", "peer", "get-resource-reference", "resourceId=-1")
        self.assertIn("Invalid resourceId", text(call))

    def test_a_form_a_url_and_a_sample_are_answered_from_flags(self) -> None:
        form = self.call("trigger-elicitation-request", "--answer", "name=Ada", "--answer", "integer=7")
        self.assertIn("Name: Ada\n- Favorite Integer: 7", form["result"]["content"][1]["text"])
        self.assertIn("accept", str(self.call("trigger-url-elicitation", "url=https://shop.example", "--accept")))
        self.assertIn("Paris", text(self.call("trigger-sampling-request", "prompt=Where?", "--sample", "Paris")))
        self.expect("needs_input", (0, 1), "call", "peer", "trigger-elicitation-request")

    def test_roots_come_from_the_config(self) -> None:
        with (self.home / "config.toml").open("a") as config:
            print('roots = ["data"]', file=config)
        self.assertIn(self.data.as_uri(), text(self.call("get-roots-list")))

    def test_a_task_asks_its_question_and_ends_with_its_result(self) -> None:
        call = self.call("simulate-research-query", "topic=x", "ambiguous=true", "--answer", "interpretation=current")
        self.assertIn("current", text(call))
        self.assertEqual([task["state"] for task in call["tasks"]], ["completed"])

    def test_a_spent_budget_cancels_a_task(self) -> None:
        self.tools()
        self.expect("canceled", (0, 1), "call", "peer", "simulate-research-query", "topic=x", "--budget", "3s")

    def test_resources_and_prompts_are_listed_completed_and_fetched(self) -> None:
        entries = self.indoubt("resources", "peer")
        first = self.expect("done", (1, 1), "read", "peer", entries[0]["uri"])
        self.assertIn("text", first["result"]["contents"][0])
        self.expect("done", (1, 1), "read", "peer", entries[-1]["uriTemplate"], "resourceId=3", "--save", "saved")
        self.assertIn(b"Resource 3", next((self.home / "saved").iterdir()).read_bytes())

        self.assertIn("args-prompt", [prompt["name"] for prompt in self.indoubt("prompts", "peer")])
        self.assertIn("Oslo", str(self.expect("done", (1, 1), "prompt", "peer", "args-prompt", "city=Oslo")["result"]))
        completed = self.indoubt("complete", "peer", "completable-prompt", "department=Sales", "name=")
        self.assertIn("David", [row["value"] for row in completed])
        self.indoubt("check", *map(str, (self.home / "sessions").iterdir()), "--fail-on", "protocol")


class Stdio(Everything, Rig):
    def setUp(self) -> None:
        super().setUp()
        self.command = [*npm_server("server-everything"), "stdio", str(self.data)]
        self.use_stdio(self.command)

    def test_a_server_needs_no_config(self) -> None:
        call = self.expect("done", (1, 1), "call", "-", "echo", "message=hi", "--", *self.command)
        self.assertEqual(text(call), "Echo: hi")

    def test_a_server_that_outlives_its_stdin_is_ended_even_behind_a_launcher(self) -> None:
        # Like npx, this shell stays as the server's parent. The tool starts a timer that keeps Node alive.
        self.use_stdio(["sh", "-c", '"$@"; exit', "sh", *self.command])
        self.call("toggle-simulated-logging")
        self.assert_no_server_is_left()

    def test_an_interrupt_leaves_a_doubt_and_no_server(self) -> None:
        process = self.start("call", "peer", SLOW, "duration=30", "steps=120")
        journals = self.home / "sessions"
        self.assertTrue(
            eventually(lambda: any(b"notifications/progress" in path.read_bytes() for path in journals.glob("*.jsonl")))
        )
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=PATIENCE_S)
        self.assert_no_server_is_left()
        self.assertEqual([call["state"] for call in self.indoubt("calls")], ["in_doubt"])


class Http(Everything, Rig):
    @classmethod
    def setUpClass(cls) -> None:
        # Given a port, this server listens on every interface. Given a path as its port, it listens on none.
        unix_socket = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "socket"
        command = [*npm_server("server-everything"), "streamableHttp"]
        cls.proxy = cls.serve(command, unix_socket, PORT=str(unix_socket))

    def setUp(self) -> None:
        super().setUp()
        self.use_http(self.proxy)

    def test_a_server_needs_no_config(self) -> None:
        call = self.expect("done", (1, 1), "call", self.proxy.url, "echo", "message=hi")
        self.assertEqual(text(call), "Echo: hi")

    def test_a_declared_read_is_sent_again_after_a_lost_reply(self) -> None:
        self.declare("echo", 'contract = "read"')
        self.proxy.lose("reply", "echo")
        call = self.expect("done", (1, 2), "call", "peer", "echo", "message=hi")
        self.assertEqual(ends(call), ["lost", "answered"])


class Sse(Everything, Rig):
    @classmethod
    def setUpClass(cls) -> None:
        unix_socket = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "socket"
        quietly = ["sh", "-c", 'exec "$@" 2>/dev/null', "sh"]
        cls.proxy = cls.serve([*quietly, *npm_server("server-everything"), "sse"], unix_socket, PORT=str(unix_socket))
        cls.proxy.url = f"{cls.proxy.origin}/sse"

    def setUp(self) -> None:
        super().setUp()
        self.use_http(self.proxy)
