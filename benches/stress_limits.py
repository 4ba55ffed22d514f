"""Each stated limit under a memory cap: at it things work, and past it there is a clear refusal."""

import contextlib
import gzip
import itertools
import json
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from stress_rig import PATIENCE_S, Agent, Page, Shop, Site, Trial, told
from stress_server import filler

KIB, MIB = 1 << 10, 1 << 20
CAP_BYTES = 1024 * MIB
FRAME = 64 * MIB
HEADER = b'{"indoubt":1,"session":"s","started":"2026-01-01T00:00:00Z","version":"0.1.0"}\n'
JSON, EVENTS = "application/json", "text/event-stream"


class Capped(Shop):
    """A shop whose every indoubt has only so much memory."""

    def __init__(self, trial: Trial, name: str, is_http: bool) -> None:
        super().__init__(trial, name, is_http)
        self.prefix = ["sh", "-c", f'ulimit -d {CAP_BYTES // KIB} && exec "$@"', "sh"]

    def check(self, holds: object, what: str) -> None:
        self.trial.count("checks")
        self.trial.expect(holds, f"{self.directory.name}: {what}")

    def gives(self, code: int, says: str, *words: object, fed: Iterable[bytes] = ()) -> None:
        """Runs a command, which has to end with this code and print something that matches."""
        printed = self.directory / "printed"
        with printed.open("wb") as output:
            process = self.start(*words, stdin=subprocess.PIPE, stdout=output, stderr=output)
        watchdog = threading.Timer(PATIENCE_S, process.kill)
        watchdog.start()
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.writelines(fed)
        process.wait()
        watchdog.cancel()
        with printed.open(errors="replace") as output:
            text = output.read(MIB)
        line = " ".join(map(str, words))[:100]
        is_right = process.returncode == code and re.search(says, text)
        self.check(is_right, f"`{line}` exited with {process.returncode}, not {code} and /{says}/: {text[:400]!r}")

    def answers(self, code: int, says: str, **arguments: object) -> None:
        self.gives(code, says, "call", "shop", "answer", json.dumps(arguments))

    def file(self, *parts: bytes | Iterable[bytes], name: str = "input") -> Path:
        with (self.directory / name).open("wb") as file:
            for part in parts:
                file.writelines([part] if isinstance(part, bytes) else part)
        return self.directory / name

    def configure(self, text: str) -> None:
        self.config.write_text(self.config.read_text() + text)

    def recorded_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.home.glob("sessions/*"))


def frame_received(shop: Capped) -> None:
    shop.answers(0, "xxx", size=FRAME)
    for size in (FRAME + 1, None):
        shop.answers(3, "64 MiB", size=size)


def event_received(shop: Capped) -> None:
    shop.answers(0, "xxx", size=FRAME - len("data: \n\n"), stream=True)
    shop.answers(3, "64 MiB", size=None, stream=True)


def frame_sent(shop: Capped) -> None:
    for code, says, size in [(2, "64 MiB", FRAME), (0, "charged", FRAME - 17 * KIB)]:
        arguments = shop.file(b'{"order":"A","note":"', filler(b"x", size), b'"}')
        shop.gives(code, says, "call", "shop", "charge", f"@{arguments}")
    shop.gives(2, "64 MiB", "call", "shop", "charge", "-", fed=filler(b" ", None))
    shop.check(shop.ledger.count("got", "A") == 1, "only the one that fits is sent")


def many_values_received(shop: Capped) -> None:
    shop.answers(0, "0,0", shape="wide", size=FRAME - KIB)


def nesting(shop: Capped) -> None:
    for code, says, levels in [(0, "charged", 127), (2, "nest|recursion", 128), (2, "nest|recursion", MIB)]:
        arguments = shop.file(b'{"order":"A","a":', b"[" * (levels - 1), b"]" * (levels - 1), b"}")
        shop.gives(code, says, "call", "shop", "charge", f"@{arguments}")
    shop.answers(0, r"\[", shape="deep", size=MIB)
    shop.gives(0, "answer", "calls", "--json", "--filter", "name:answer")


def error_page(shop: Capped) -> None:
    usual = shop.page
    shop.page = lambda body: (500, "text/html", filler(b"x", None)) if b"tools/call" in body else usual(body)
    shop.gives(3, "500", "call", "shop", "charge", "order=A")
    shop.check(64 * KIB < shop.recorded_bytes() < 128 * KIB, f"{shop.recorded_bytes()} bytes are recorded")


def stderr(shop: Capped) -> None:
    shop.answers(0, "xxx", size=KIB, stderr=CAP_BYTES)
    shop.check(shop.recorded_bytes() < 2 * MIB, f"{shop.recorded_bytes()} bytes of one line are recorded")
    shop.answers(0, "xxx", size=KIB, stderr=CAP_BYTES, unit="x" * 9_999 + "\n")
    shop.check(64 * MIB < shop.recorded_bytes() < 68 * MIB, f"{shop.recorded_bytes()} bytes are recorded")


def pages(shop: Capped) -> None:
    shop.gives(0, r"(?s)^(?!.*warning).*page1000\b", "tools", "-", "--", *shop.server, 1_000)
    shop.gives(0, "1,?000 pages", "tools", "-", "--", *shop.server, 10**9)


def options(shop: Capped) -> None:
    charge = ["call", "shop", "charge", "order=A"]
    shop.gives(0, "charged", *charge, "--key", "k" * 1_024, "--attempts", 1_000)
    shop.gives(2, "1,?024", *charge, "--key", "k" * 1_025)
    shop.gives(2, "1,?000", *charge, "--attempts", 1_001)
    playbook = shop.file(b'[[step]]\nid = "a"\npeer = "shop"\ntool = "charge"\nargs = { order = "A" }')
    breaks, faults = ([f"--{word}{number}:drop-reply" for number in range(65)] for word in ("break=name:", "fault="))
    shop.gives(0, "done", "run", playbook, *breaks[:64])
    shop.gives(2, "64", "run", playbook, *breaks)
    shop.gives(0, "", "tap", *faults[:63], f"--fault={':drop-reply':x>1024}", "--", "true")
    shop.gives(2, "64", "tap", *faults, "--", "true")
    shop.gives(2, "1,?024", "tap", f"--fault={':drop-reply':x>1025}", "--", "true")


def rounds(shop: Capped) -> None:
    shop.gives(0, "done", "call", "shop", "ask", "rounds:=32")
    shop.gives(5, "needs.input", "call", "shop", "ask", "rounds:=1000000000")


def questions(shop: Capped) -> None:
    shop.gives(5, "needs.input", "call", "shop", "ask", "rounds:=1", "questions:=100000")


def withheld(shop: Capped) -> None:
    """More content passes than there is memory to keep it in."""
    shop.configure('\n[defaults]\nrecord = "hash"')
    for how in ([], ["--guard"]):
        with Agent(shop, *how) as agent:
            agent.greet()
            news = {told(agent.call("answer", {"size": MIB, "n": n})) for n in range(CAP_BYTES // MIB + 100)}
        shop.check(news == {"success"}, f"with {how}, the agent was told {news}")


def deaf_collector(shop: Capped) -> None:
    with Site(lambda _: (503, JSON, [])) as site:
        shop.configure(f'\n[otlp]\nendpoint = "{site.url}"')
        with Agent(shop) as agent:
            agent.greet()
            news = {told(agent.call("answer", {"size": 60 * KIB, "n": n})) for n in range(CAP_BYTES // (50 * KIB))}
    shop.check(news == {"success"} and b"dropped" in agent.errors, f"the agent was told {news}: {agent.errors}")


def config(shop: Capped) -> None:
    shop.configure("#" * (16 * MIB - shop.config.stat().st_size))
    shop.gives(0, "shop", "peers")
    shop.configure("#")
    shop.gives(2, "16 MiB", "peers")
    for start, unit in [(b"a = ", b"["), (b"a", b".a"), (b'{"mcpServers":', b'{"a":')]:
        shop.config = shop.file(start, filler(unit, MIB), b" = 1")
        shop.gives(2, "input:1", "peers")
    shop.config = Path("/dev/stdin")
    shop.gives(2, "16 MiB", "peers", fed=filler(b"#", None))


def playbook(shop: Capped) -> None:
    """The shop is down, so the whole of it is checked and the run ends at its first step."""
    shop.config.write_text('[peers.shop]\ncommand = "false"\nattempts = 1')
    steps = [b'[[step]]\nid = "s%d"\npeer = "shop"\ntool = "charge"\n' % number for number in range(10_001)]
    shop.gives(4, "s0", "run", shop.file(steps[:-1]))
    shop.gives(2, "10,?000", "run", shop.file(steps))


def token_command(shop: Capped) -> None:
    usual = shop.config.read_text()
    token = shop.file(b'{"token": "a-Token-1"}'.ljust(64 * KIB))
    for code, says, command in [(0, "charged", ["cat", str(token)]), (4, "64 KiB", ["yes"])]:
        shop.config.write_text(f"{usual}\n[peers.shop.token]\ncommand = {json.dumps(command)}")
        shop.gives(code, says, "call", "shop", "charge", "order=A", "--attempts", 1)


def request(size: int) -> Iterable[bytes]:
    head = b'{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"charge","arguments":{"order":"big","a":"'
    return itertools.chain([head], filler(b"x", size - len(head) - 4), [b'"}}}'])


def guard(shop: Capped) -> None:
    with Agent(shop, "--guard") as agent:
        agent.greet()
        refusal = agent.exchange(request(FRAME + 1 if shop.site else 2 * CAP_BYTES)) or {"error": agent.is_http}
        shop.check(refusal.get("error") and not shop.ledger.count("got", "big"), f"one past the limit gave {refusal}")
        news = told(agent.exchange(request(FRAME - 17 * KIB)))
        shop.check(news == "success", f"a request that fits gave {news}")
        for arguments, expected in [({"size": FRAME - KIB}, "success"), ({"size": FRAME + MIB}, "unknown")]:
            news = told(agent.call("answer", arguments))
            shop.check(news == expected, f"an answer of {arguments} gave {news}")
    shop.check(agent.tap.returncode in (0, 143), f"it exited with {agent.tap.returncode}: {agent.errors[-300:]}")


def plain_tap(shop: Capped) -> None:
    """It passes on a line of any length, in either direction."""
    size = 2 * CAP_BYTES
    shop.gives(0, f"^{size}", "tap", "--", "wc", "-c", fed=filler(b"x", size))
    with shop.start("tap", "--", "head", "-c", size, "/dev/zero") as tap:
        passed = sum(map(len, iter(lambda: tap.stdout.read1(MIB), b"")))
    shop.check((tap.returncode, passed) == (0, size), f"it passed on {passed} bytes, and exited with {tap.returncode}")


def recording_line(shop: Capped) -> None:
    head, tail = b'{"t":1,"later":"', b'"}'
    shop.gives(0, "^(?!.*limit)", "calls", shop.file(HEADER, head, filler(b"x", 256 * MIB - 18), tail, b"\n"))
    with shop.file(HEADER, head).open("ab") as file:
        file.truncate(2 * CAP_BYTES)
    shop.gives(0, "256 MiB", "calls", file.name)


def snooped(peer: int = 0, tool: str = "charge", arguments: bytes = b"{}") -> bytes:
    """One request, as mcpsnoop records it."""
    head = {"session_id": f"s{peer}", "server_label": f"p{peer}", "seq": 1, "ts": "2026-03-01T09:00:01Z"}
    raw = {"jsonrpc": "2.0", "id": tool, "method": "tools/call", "params": {"name": tool, "arguments": None}}
    return json.dumps(head | {"direction": "c2s", "raw": raw}).encode().replace(b"null", arguments) + b"\n"


def import_record(shop: Capped) -> None:
    head, tail = snooped(tool="big", arguments=b'{},"a":"@"').split(b"@")
    room = 128 * MIB - len(head + tail)
    shop.gives(0, "big", "calls", shop.file(snooped(), head, filler(b"x", room), tail))
    too_long = itertools.chain([snooped(), head], filler(b"x", 129 * MIB), [tail, snooped(tool="after")])
    shop.gives(0, "(?s)128 MiB.*after", "calls", "-", fed=too_long)
    shop.gives(0, "deep", "calls", shop.file(snooped(tool="deep", arguments=b'{"a":%s}' % (b"[" * MIB + b"]" * MIB))))


def import_bomb(shop: Capped) -> None:
    packed = gzip.compress(b" " * (16 * MIB - 1) + b"\n")
    for start in (snooped(), HEADER):
        shop.gives(2, "unpack it first", "check", shop.file(gzip.compress(start), [packed] * 64))


def import_nonsense(shop: Capped) -> None:
    for unit in (b"\0", b"[", b"y\n", b'{"a":'):
        shop.gives(2, "not a|neither", "check", "-", fed=filler(unit, None))


def import_peers(shop: Capped) -> None:
    shop.gives(0, "p4095", "calls", shop.file(map(snooped, range(4_096))))
    shop.gives(2, "4,?096", "calls", shop.file(map(snooped, range(4_097))))
    shop.gives(0, r"\(others\)", "stats", shop.file(snooped(tool=f"t{number}") for number in range(2_001)))


def agent_card(shop: Capped) -> None:
    for unit in (b" ", b"["):
        with Site(lambda _, unit=unit: (200, JSON, filler(unit, None))) as site:
            shop.gives(4, "MiB", "card", site.url)


def agent_reply(shop: Capped) -> None:
    def page(body: bytes) -> Page:
        interface = {"url": site.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        if not body:
            return 200, JSON, [json.dumps({"name": "a", "skills": [], "supportedInterfaces": [interface]}).encode()]
        if b"endless" in body:
            return 200, JSON, filler(b" ", None)
        reply = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "thanks"}]}}
        outcome = {"result": reply} if b"SendMessage" in body else {"error": {"code": -32601, "message": "no"}}
        return 200, JSON, [json.dumps({"jsonrpc": "2.0", "id": json.loads(body)["id"]} | outcome).encode()]

    with Site(page) as site:
        shop.gives(3, "64 MiB", "send", site.url, "endless")
        shop.gives(0, "thanks", "send", site.url, "hi", "--file", shop.file(filler(b"x", 47 * MIB)))
        shop.gives(2, "MiB", "send", site.url, "hi", "--file", shop.file(filler(b"x", 48 * MIB + 1)))


def pushed(shop: Capped) -> None:
    def page(body: bytes) -> Page:
        interface = {"url": site.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        if not body:
            card = {"name": "a", "supportedInterfaces": [interface], "capabilities": {"pushNotifications": True}}
            return 200, JSON, [json.dumps(card).encode()]
        hook = json.loads(body)["params"]["configuration"]["taskPushNotificationConfig"]
        endless = Request(hook["url"], filler(b" ", None), {"x-a2a-notification-token": hook["token"]})
        with contextlib.suppress(OSError):
            build_opener(ProxyHandler({})).open(endless, timeout=PATIENCE_S)
        reply = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "thanks"}]}}
        return 200, JSON, [json.dumps({"jsonrpc": "2.0", "id": json.loads(body)["id"], "result": reply}).encode()]

    with Site(page) as site:
        shop.config.write_text(f'[peers.courier]\nprotocol = "a2a"\nurl = "{site.url}"\npush = {{}}')
        shop.gives(0, "thanks", "send", "courier", "hi")
    recorded = b"".join(path.read_bytes() for path in shop.home.glob("sessions/*.jsonl"))
    shop.check(b"a push notification was refused" in recorded, "no refusal is recorded")


def model_reply(shop: Capped) -> None:
    def event(delta: dict) -> bytes:
        return b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode()

    def tool_call(index: int) -> bytes:
        return event(
            {"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": "f", "arguments": "{}"}}]}
        )

    usual = shop.config.read_text()
    for says, blocks in [
        ("MiB", filler(b"x", None)),
        ("1,?024", map(tool_call, itertools.count())),
        ("MiB", itertools.repeat(event({"content": "x" * 4 * MIB}))),
    ]:
        with Site(lambda _, blocks=blocks: (200, EVENTS, blocks)) as site:
            shop.config.write_text(
                f'{usual}\n[model]\napi = "openai"\nname = "m"\nattempts = 1\nbase_url = "{site.url}"'
            )
            shop.gives(1, says, "agent", "hi", "--json")
    shop.gives(2, "MiB", "agent", "-", fed=filler(b"x", None))


def token_reply(shop: Capped) -> None:
    with Site(lambda _: (200, JSON, filler(b" ", None))) as site:
        client = f'grant = "client_credentials"\nclient_id = "c"\nclient_secret = "s"\ntoken_url = "{site.url}"'
        shop.configure(f"\n[peers.shop.oauth]\n{client}")
        shop.gives(4, "1 MiB", "call", "shop", "charge", "order=A", "--attempts", 1)


ON_STDIO = [frame_received, frame_sent, many_values_received, nesting, stderr, pages, options, rounds, config, playbook]
ON_STDIO += [guard, plain_tap, recording_line, import_record, import_bomb, import_nonsense, import_peers]
ON_STDIO += [agent_card, agent_reply, pushed, model_reply, questions, withheld, deaf_collector]
ON_HTTP = [frame_received, event_received, error_page, token_command, token_reply, guard]


def try_out(trial: Trial, case: Callable[[Capped], None], is_http: bool) -> None:
    name, began = case.__name__ + ("_http" if is_http else ""), time.monotonic()
    if trial.only in name:
        with Capped(trial, name, is_http) as shop:
            case(shop)
        print(f"{time.monotonic() - began:6.1f}s  {name}", flush=True)
        if not trial.keep:
            shutil.rmtree(shop.directory)


def run(trial: Trial) -> None:
    cases = [(case, False) for case in ON_STDIO] + [(case, True) for case in ON_HTTP]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda it: try_out(trial, *it), cases))
    trial.expect(trial.counts, f"no limit has {trial.only!r} in its name")
