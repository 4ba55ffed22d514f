"""The official clients show the guard's question about a doubt, and carry their user's answer back."""

import tempfile
from pathlib import Path

from agents import Agent, Era, Sdk, Server, tap
from rig import SERVERS, Rig, installed

# The shop charges and then fails with this code, which leaves the call in doubt.
CHARGE = {"code": -32603}
CLIENTS: list[tuple[Sdk, Era]] = [
    ("python2", "legacy"),
    ("python2", "modern"),
    ("typescript1", "legacy"),
    ("typescript2", "modern"),
]


def failing_shop(books: Path) -> list[str]:
    return [installed("mcp2/bin/python"), str(SERVERS / "failing_shop.py"), str(books)]


class Elicitation(Rig):
    def check_clients(self, clients: list[tuple[Sdk, Era]], server: Server, books: Path) -> None:
        for index, (sdk, era) in enumerate(clients):
            with self.subTest(sdk=sdk, era=era):
                agent = Agent(self, sdk, era, tap(self, server, "--guard"))
                charge = CHARGE | {"order": f"A-{index}"}
                agent.call("charge", charge)

                # The second attempt fails as the first did, and is a doubt of its own.
                agent.send("charge", charge, form={"outcome": "It did not run, send it"})
                agent.outcome()
                agent.send("charge", charge, form={"outcome": "It ran"})
                result = agent.outcome()
                self.assertEqual(result["_meta"]["dev.indoubt/guard"]["action"], "verified", result)
                self.assertEqual(len((books / "charges").read_text().splitlines()), 2 * (index + 1))
                agent.close()

    def check_clients_on_http(self, clients: list[tuple[Sdk, Era]], transport: str) -> None:
        books = Path(self.enterClassContext(tempfile.TemporaryDirectory()))
        unix_socket = books / "socket"
        proxy = self.serve([*failing_shop(books), str(unix_socket)], unix_socket, TRANSPORT=transport)
        self.check_clients(clients, f"{proxy.origin}/{transport}", books)

    def test_on_stdio(self) -> None:
        self.check_clients(CLIENTS, failing_shop(self.data), self.data)

    def test_on_streamable_http(self) -> None:
        self.check_clients_on_http(CLIENTS, "mcp")

    def test_on_http_with_sse(self) -> None:
        self.check_clients_on_http([("typescript1", "legacy")], "sse")
