"""One shop on each official SDK. Every verdict is checked against the shop's own books."""

import json
import tempfile
from pathlib import Path

from proxy import Loss
from rig import SERVERS, Rig, ends, python_shop, text

VERIFY = 'verify = { tool = "lookup", args = { order = "{{args.order}}" }, found = "$.charges[*]" }'
CHARGE = ("call", "peer", "charge", "order=A-17")


class Shop:
    """The tests, mixed into a `Rig` for each SDK and transport."""

    books: Path
    revision: str

    def lose(self, loss: Loss, tool: str) -> None:
        raise NotImplementedError

    def book(self, name: str) -> list[str]:
        path = self.books / name
        return path.read_text().splitlines() if path.exists() else []

    def test_tools_are_listed_in_the_newest_revision_that_the_server_speaks(self) -> None:
        self.assertEqual(set(self.tools()), {"describe", "charge", "lookup", "invoice", "decline", "pack"})
        methods = [call["method"] for call in self.indoubt("calls", "--all")]
        self.assertEqual("initialize" in methods, self.revision < "2026-07-28", methods)

    def test_pairs_are_typed_by_the_schema(self) -> None:
        call = self.call("describe", "count=3", "price=1.5", "urgent=true", "label=007", 'tags=["a"]', "limit=9")
        expected = {"count": 3, "price": 1.5, "urgent": True, "label": "007", "tags": ["a"], "limit": 9}
        # The Python SDK converts strings by itself, so what was sent is checked too.
        self.assertEqual(call["arguments"], expected)
        self.assertEqual(json.loads(text(call)), expected)

    def test_progress_keeps_an_attempt_alive(self) -> None:
        self.declare("pack", 'timeout = "1500ms"')
        self.assertEqual(text(self.call("pack", "steps=8", "report=true")), "packed")

    def test_silence_leaves_a_doubt(self) -> None:
        self.declare("pack", 'timeout = "500ms"')
        call = self.expect("in_doubt", (0, 1), "call", "peer", "pack", "steps=40", "report=false")
        self.assertEqual(ends(call), ["timed_out"])

    def test_a_tools_error_does_not_mean_that_nothing_happened(self) -> None:
        call = self.expect("failed", (0, 1), "call", "peer", "decline", "order=A-17")
        self.assertIn("the receipt could not be printed", text(call))
        self.assertEqual(self.book("charges"), ["A-17"])

    def test_a_used_key_is_not_sent_again(self) -> None:
        first = self.call("charge", "order=A-17", "--key", "nightly")
        self.assertEqual(self.call("charge", "order=A-17", "--key", "nightly")["id"], first["id"])
        self.assertEqual(self.book("charges"), ["A-17"])

    def test_a_lost_reply_is_in_doubt_until_a_later_verification_finds_the_effect(self) -> None:
        self.lose("reply", "charge")
        call = self.expect("in_doubt", (0, 1), *CHARGE)
        self.assertEqual(ends(call), ["lost"])
        self.expect("in_doubt", (0, 1), "retry", call["id"])

        self.declare("charge", VERIFY.replace(" }, found", " }, unique = true, found"))
        self.expect("done", (1, 1), "verify", call["id"])
        self.assertEqual(self.book("charges"), ["A-17"])

    def test_a_verify_rule_settles_a_lost_reply_at_once(self) -> None:
        self.declare("charge", VERIFY)
        self.lose("reply", "charge")
        self.assertEqual(ends(self.expect("done", (1, 1), *CHARGE)), ["lost"])
        self.assertEqual(self.book("charges"), ["A-17"])

    def test_a_lost_request_is_sent_again_although_an_older_charge_looks_like_it(self) -> None:
        (self.books / "charges").write_text("A-17\n")
        self.declare("charge", VERIFY, 'settle = "500ms"')
        self.lose("request", "charge")
        self.assertEqual(ends(self.expect("done", (1, 1), *CHARGE)), ["lost", "answered"])
        self.assertEqual(self.book("charges"), ["A-17", "A-17"])

    def test_an_at_most_once_tool_is_sent_again_with_the_same_key(self) -> None:
        self.declare("invoice", 'contract = "at-most-once"')
        self.lose("reply", "invoice")
        call = self.expect("done", (1, 1), "call", "peer", "invoice", "order=A-17")
        self.assertEqual(ends(call), ["lost", "answered"])
        self.assertEqual(self.book("keys"), [call["key"]] * 2)
        self.assertEqual(self.book("invoices"), ["A-17"])


class OverStdio(Shop):
    """A message is lost because the server is killed in the middle of the call."""

    def command(self) -> list[str]:
        raise NotImplementedError

    def setUp(self) -> None:
        super().setUp()
        self.books = self.data
        self.use_stdio(self.command())

    def lose(self, loss: Loss, tool: str) -> None:
        (self.books / {"request": "crash-before", "reply": "crash-after"}[loss]).touch()


class OverHttp(Shop):
    """A message is lost because a proxy cuts the connection."""

    sdk: str

    @classmethod
    def setUpClass(cls) -> None:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.books = directory / "books"
        cls.books.mkdir()
        unix_socket = directory / "socket"
        cls.proxy = cls.serve([*python_shop(cls.sdk, cls.books), str(unix_socket)], unix_socket)

    def setUp(self) -> None:
        super().setUp()
        for book in self.books.iterdir():
            book.unlink()
        self.use_http(self.proxy)

    def lose(self, loss: Loss, tool: str) -> None:
        self.proxy.lose(loss, tool)


class Python1Stdio(OverStdio, Rig):
    revision = "2025-11-25"

    def command(self) -> list[str]:
        return python_shop("mcp1", self.books)


class Python2Stdio(OverStdio, Rig):
    revision = "2026-07-28"

    def command(self) -> list[str]:
        return python_shop("mcp2", self.books)


class TypeScript2Stdio(OverStdio, Rig):
    revision = "2026-07-28"

    def command(self) -> list[str]:
        return ["node", str(SERVERS / "shop.mjs"), str(self.books)]


class Python1Http(OverHttp, Rig):
    revision = "2025-11-25"
    sdk = "mcp1"


class Python2Http(OverHttp, Rig):
    revision = "2026-07-28"
    sdk = "mcp2"
