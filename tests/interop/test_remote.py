"""The official clients and remote servers: on stdio through `tap --to`, and with their own OAuth through `--listen`."""

import json
import re
import shlex
import tempfile
import urllib.request
from pathlib import Path
from typing import get_args

import test_tap
import test_tap_everything
from agents import Agent, Child, Era, Sdk, tap
from rig import HERE, PATIENCE_S, SERVERS, Rig, binary, installed, npm_server

CLIENTS: list[tuple[Sdk, Era]] = [
    ("python2", "legacy"),
    ("python2", "modern"),
    ("typescript1", "legacy"),
    ("typescript2", "legacy"),
    ("typescript2", "modern"),
]


def bridge(rig: Rig, url: str, *options: str) -> list[str]:
    """Returns the command that an agent should start in place of using `url`."""
    return [binary(), "--home", str(rig.home), "tap", "--name", "peer", *options, "--to", url]


class Bridged(test_tap.OverHttp):
    """The tests of every tap, with the client on stdio and the Python SDK's shop on HTTP."""

    is_bridged = True

    def agent(self, *options: str) -> Agent:
        agent = Agent(self, self.sdk, self.era, bridge(self, self.server, *options))
        self.addCleanup(self.let_the_shop_answer)
        return agent


class Python2Legacy(Bridged, Rig):
    sdk, era = "python2", "legacy"


class Python2Modern(Bridged, Rig):
    sdk, era = "python2", "modern"


class Python2Sse(Bridged, Rig):
    sdk, era, transport = "python2", "legacy", "sse"


class TypeScript1Legacy(Bridged, Rig):
    sdk, era = "typescript1", "legacy"


class TypeScript2Legacy(Bridged, Rig):
    sdk, era = "typescript2", "legacy"


class TypeScript2Modern(Bridged, Rig):
    sdk, era = "typescript2", "modern"


class Everything(Rig):
    """The TypeScript SDK's server, which reports progress and makes requests of its own."""

    results = test_tap_everything.Guarded.results

    def serve_everything(self, transport: str) -> str:
        unix_socket = Path(self.enterClassContext(tempfile.TemporaryDirectory())) / "socket"
        return self.serve([*npm_server("server-everything"), transport], unix_socket, PORT=str(unix_socket)).origin

    def test_the_tap_changes_no_result_on_either_transport(self) -> None:
        # Without the server's hints every tool is a write, which the guard sends itself.
        (self.home / "config.toml").write_text('[defaults]\nhints = "ignore"\n')
        streamable, sse = self.serve_everything("streamableHttp") + "/mcp", self.serve_everything("sse") + "/sse"
        for sdk in get_args(Sdk):
            direct = self.results(sdk, streamable)
            for url, options in [(streamable, []), (streamable, ["--guard"]), (sse, ["--guard"])]:
                with self.subTest(sdk=sdk, url=url, options=options):
                    self.assertEqual(self.results(sdk, bridge(self, url, *options)), direct)


class Depot(Rig):
    def test_an_argument_gets_its_header_and_a_round_of_input_passes(self) -> None:
        books = Path(self.enterClassContext(tempfile.TemporaryDirectory()))
        unix_socket = books / "socket"
        depot = [installed("mcp2/bin/python"), str(SERVERS / "depot.py"), str(books), str(unix_socket)]
        url = self.serve(depot, unix_socket).url
        for sdk, options in [("python2", []), ("typescript2", ["--guard"])]:
            agent = Agent(self, sdk, "modern", bridge(self, url, *options))
            agent.send("ship", {"city": f"Zürich {sdk}"}, form={"door": "A"})
            self.assertEqual(test_tap.texts(agent.outcome()), ["shipped"])
        self.assertEqual((books / "shipments").read_text(), "Zürich python2 A 1\nZürich typescript2 A 1\n")


class OAuth(Rig):
    """The Python SDK's own authorization server, whose tokens work only for the shop's real URL."""

    @classmethod
    def setUpClass(cls) -> None:
        cls.books = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        unix_socket = cls.books / "socket"
        shop = [installed("mcp2/bin/python"), str(SERVERS / "protected_shop.py"), str(cls.books), str(unix_socket)]
        cls.url = cls.serve(shop, unix_socket).url

    def take_lines(self, book: str) -> list[str]:
        lines = (self.books / book).read_text().splitlines()
        (self.books / book).unlink()
        return lines

    def assert_two_charges_around_a_renewal(self) -> None:
        self.assertEqual(self.take_lines("charges"), ["before", "after"])
        grants = self.take_lines("grants")
        self.assertEqual([grant.split()[1] for grant in grants], [self.url] * 2)
        recorded = "".join(path.read_text() for path in self.home.rglob("*.jsonl"))
        self.assertIn("charged", recorded)
        self.assertEqual([secret for secret in self.take_lines("secrets") if secret in recorded], [])

    def test_a_client_logs_in_by_itself_through_a_listening_tap(self) -> None:
        script = HERE / "clients" / "login"
        commands = {
            "python2": [installed("mcp2/bin/python"), f"{script}.py"],
            "typescript1": ["node", f"{script}.mjs", "1"],
            "typescript2": ["node", f"{script}.mjs", "2"],
        }
        for sdk, era in CLIENTS:
            with self.subTest(sdk=sdk, era=era):
                client = Child(self, [*commands[sdk], era, tap(self, self.url, "--guard")])
                for index, order in enumerate(["before", "after"]):
                    if order == "after":
                        (self.books / "expire").touch()
                    print(order, file=client.process.stdin, flush=True)
                    outcome = client.wait_for_line(client.stdout, '{"outcome"', index)
                    self.assertEqual(json.loads(outcome), {"outcome": "charged"})
                client.process.stdin.close()
                client.process.wait(PATIENCE_S)
                self.assert_two_charges_around_a_renewal()

    def test_a_client_on_stdio_is_told_how_to_log_in_and_then_uses_that_login(self) -> None:
        for sdk, era in CLIENTS:
            with self.subTest(sdk=sdk, era=era):
                with self.assertRaises(AssertionError) as refusal:
                    Agent(self, sdk, era, bridge(self, self.url, "--guard"))
                arguments = shlex.split(re.search(r"`indoubt login ([^`]+)`", str(refusal.exception))[1])
                login = Child(self, [binary(), "--home", str(self.home), "login", *arguments, "--no-browser"])
                page = login.wait_for_line(login.stderr, "  http").strip()
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page).close()
                self.assertEqual(login.process.wait(PATIENCE_S), 0)

                agent = Agent(self, sdk, era, bridge(self, self.url, "--guard"))
                self.assertEqual(test_tap.texts(agent.call("charge", {"order": "before"})), ["charged"])
                (self.books / "expire").touch()
                self.assertEqual(test_tap.texts(agent.call("charge", {"order": "after"})), ["charged"])
                agent.close()
                self.assert_two_charges_around_a_renewal()
                self.indoubt("logout", *arguments)
