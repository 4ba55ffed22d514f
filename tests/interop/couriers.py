"""The courier of `servers/`, on either A2A SDK, and its books."""

import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from rig import SERVERS, Json, Rig, eventually, installed

COUNTED = "one two three four five six"

Dialect = tuple[str, str]
RPC, REST = ("1.0", "JSONRPC"), ("1.0", "HTTP+JSON")
OLD_RPC, OLD_REST = ("0.3", "JSONRPC"), ("0.3", "HTTP+JSON")
DIALECTS = [RPC, REST, OLD_RPC, OLD_REST]

Test = Callable[["CourierRig"], None]


def across(ways: list[tuple[str, Dialect]]) -> Callable[[Test], Test]:
    """Runs a test afresh for each of these manners and dialects."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def run(self: "CourierRig") -> None:
            for manner, dialect in ways:
                with self.subTest(manner=manner, dialect=dialect):
                    self.manner, self.dialect = manner, dialect
                    self.configure()
                    test(self)
                self.doCleanups()
                self.setUp()

        return run

    return decorate


def output(result: Json) -> str:
    """The text of a task's artifacts, or of a message, in any dialect."""
    holders = result.get("artifacts", [result])
    return "".join(part.get("text", "") for it in holders for part in it.get("parts", it.get("content", [])))


class CourierRig(Rig):
    sdk: Literal["python", "javascript"]
    manner: str
    dialect: Dialect

    @classmethod
    def setUpClass(cls) -> None:
        directory = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.books = directory / "books"
        cls.books.mkdir()
        command = {
            "python": [installed("a2a/bin/python"), str(SERVERS / "courier.py")],
            "javascript": ["node", str(SERVERS / "courier.mjs")],
        }[cls.sdk]
        cls.proxy = cls.serve([*command, str(cls.books), str(directory / "socket")], directory / "socket")

    def setUp(self) -> None:
        super().setUp()
        self.addCleanup(self.close_books)

    def configure(self) -> None:
        """Prepares for a test in `manner` and `dialect`."""

    def close_books(self) -> None:
        """Lets every task end, and leaves the courier and its proxy as good as new."""
        self.release()
        (self.books / "runs").unlink(missing_ok=True)
        self.proxy.mend()

    def book(self, name: str) -> list[Any]:
        path = self.books / name
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole_lines]

    def started(self) -> list[str]:
        """The task of each message that the courier's code was run for."""
        return [run["task"] for run in self.book("runs")]

    def release(self) -> None:
        """Lets the tasks that have started count on."""
        for task in self.started():
            (self.books / f"go-{task}").touch()

    def wait_for_entry(self, book: str, task: str) -> None:
        self.assertTrue(eventually(lambda: task in self.book(book)), f"{task} is not in {book}")

    def recorded(self) -> str:
        return "".join(path.read_text(errors="replace") for path in self.home.rglob("*.jsonl"))

    def wait_for_record(self, words: str, times: int = 1) -> None:
        self.assertTrue(eventually(lambda: self.recorded().count(words) >= times), f"{words!r} was never recorded")
