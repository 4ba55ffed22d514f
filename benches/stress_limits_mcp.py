"""The limits on what passes between the host and an MCP server."""

import itertools
import json
import tempfile
import time
from pathlib import Path

from stress_capped import CAP_BYTES, EVENTS, FRAME, JSON, KIB, MIB, Capped, comes
from stress_rig import PATIENCE_S, Agent, Page, Site
from stress_server import filler


def frame_received(shop: Capped) -> None:
    shop.answers(0, "xxx", size=FRAME)
    for size in (FRAME + 1, None):
        shop.forget()
        shop.answers(3, "64 MiB", size=size)
        shop.check(64 * KIB < shop.recorded_bytes() < 128 * KIB, f"{shop.recorded_bytes()} bytes are recorded")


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
    for size, kept in [(MIB, MIB), (MIB + 1, 64 * KIB), (CAP_BYTES, 64 * KIB)]:
        shop.answers(0, "xxx", size=KIB, stderr=size)
        recorded = shop.recorded_bytes()
        shop.check(kept < recorded < kept + 32 * KIB, f"{recorded} bytes are recorded with a line of {size}")
        shop.forget()
    shop.answers(0, "xxx", size=KIB, stderr=CAP_BYTES, unit="x" * 9_999 + "\n")
    shop.check(64 * MIB < shop.recorded_bytes() < 68 * MIB, f"{shop.recorded_bytes()} bytes are recorded")


def pages(shop: Capped) -> None:
    shop.gives(0, r"(?s)^(?!.*warning).*page1000\b", "tools", "-", "--", *shop.server, 1_000)
    for count in (1_001, 10**9):
        shop.gives(0, "(?s)^(?!.*page1001).*1,?000 pages", "tools", "-", "--", *shop.server, count)


def rounds(shop: Capped) -> None:
    shop.gives(0, "done", "call", "shop", "ask", "rounds:=32")
    for count in (33, 10**9):
        shop.gives(5, "needs.input", "call", "shop", "ask", f"rounds:={count}")


def questions(shop: Capped) -> None:
    """A round is one question, however much it asks."""
    shop.gives(5, "needs.input", "call", "shop", "ask", "rounds:=1", "questions:=100000")


def token_command(shop: Capped) -> None:
    usual = shop.config.read_text()
    fits, too_long = (
        ["cat", str(shop.file(b'{"token": "a-Token-1"}'.ljust(size), name=str(size)))]
        for size in (64 * KIB, 64 * KIB + 1)
    )
    for code, says, command in [(0, "charged", fits), (4, "64 KiB", too_long), (4, "64 KiB", ["yes"])]:
        shop.config.write_text(f"{usual}\n[peers.shop.token]\ncommand = {json.dumps(command)}")
        shop.gives(code, says, "call", "shop", "charge", "order=A", "--attempts", 1)


def token_reply(shop: Capped) -> None:
    with Site(lambda _: (200, JSON, filler(b" ", None))) as site:
        client = f'grant = "client_credentials"\nclient_id = "c"\nclient_secret = "s"\ntoken_url = "{site.url}"'
        shop.configure(f"\n[peers.shop.oauth]\n{client}")
        shop.gives(4, "1 MiB", "call", "shop", "charge", "order=A", "--attempts", 1)


def queue(shop: Capped) -> None:
    """The server stops reading, and a frame too long for the pipe holds up a whole group of calls."""
    step = '[[step]]\nid = "{}"\npeer = "shop"\ntool = "lookup"\nattempts = 1\n{}\n'.format
    doze = step("doze", 'args = { order = "", doze = true }')
    plug = step("plug", f'group = "g"\nargs = {{ order = "", a = "{"x" * MIB}" }}')
    group = (step(f"s{n}", f'group = "g"\nargs = {{ order = "o{n}" }}').encode() for n in range(4_196))
    # Each step is synced as it is opened, which on a disk takes over a minute in all.
    with tempfile.TemporaryDirectory(prefix="stress-", dir="/dev/shm") as home:
        shop.home = Path(home)
        with shop.start("run", shop.file((doze + plug).encode(), group), "--json") as run:
            comes(lambda: run.poll() is not None or shop.recorded().count(b'/call","params"') >= 4_198, PATIENCE_S)
            shop.ledger.add("woken")
            calls = [json.loads(line) for line in run.stdout]
    ends = [(it["end"], it["detail"]) for call in calls if call["name"] == "lookup" for it in call["attempts"]]
    refused = ends.count(("not_sent", "the server is not reading its input"))
    looked = sum(event == "looked" for event, *_ in shop.ledger.entries())
    # The long frame has a place in the queue too, until its writing begins.
    is_right = refused in (100, 101) and looked + refused == 4_198
    shop.check(is_right, f"of 4,198 calls, {refused} were refused and {looked} arrived: {set(ends)}")


def scripted_answers(shop: Capped) -> None:
    shop.gives(0, "done", "call", "shop", "ask", "rounds:=32", "questions:=1", "--accept")
    shop.gives(5, "32 questions", "call", "shop", "ask", "rounds:=33", "questions:=1", "--accept")


def open_questions(shop: Capped) -> None:
    """An older server asks by requests of its own, and then answers the call."""
    usual, ask = shop.page, {"message": "?", "requestedSchema": {"type": "object"}}

    def page(body: bytes) -> Page:
        request = json.loads(body or "{}")
        if request.get("method") != "tools/call":
            return usual(body) if "method" in request or not body else (202, JSON, [])
        asks = [
            {"id": f"q{n}", "method": "elicitation/create", "params": ask}
            for n in range(request["params"]["arguments"]["n"])
        ]
        messages = [*asks, {"id": request["id"], "result": {"content": []}}]
        return 200, EVENTS, [b"data: %s\n\n" % json.dumps({"jsonrpc": "2.0"} | it).encode() for it in messages]

    shop.page = page
    for count in (1_024, 20_000):
        shop.forget()
        with Agent(shop) as agent:
            agent.greet()
            agent.call("ask", {"n": count})
        kept = len(json.loads(shop.run("calls", "--json", "--filter", "name:ask").stdout).get("questions", []))
        shop.check(kept == 1_024, f"{kept} of {count} questions are kept")


def checked_result(shop: Capped) -> None:
    """Every result breaks its schema, which is a finding only where it is checked."""

    def schema(values: int) -> dict:
        return {"type": "object", "required": ["missing"], "examples": [0] * (values - 5)}

    tools = {"small": schema(5), "widest": schema(200_000), "too_wide": schema(200_001)}
    listed = [{"name": name, "inputSchema": {"type": "object"}, "outputSchema": it} for name, it in tools.items()]
    frame = len(json.dumps({"content": [], "structuredContent": {"a": ""}}))
    shop.answer_with("tools/list", lambda _: {"tools": listed})
    shop.answer_with("tools/call", lambda it: {"content": [], "structuredContent": {"a": "x" * it["arguments"]["n"]}})
    room = 4 * MIB - frame
    for tool, size, code in [("small", room, 1), ("small", room + 1, 0), ("widest", 1, 1), ("too_wide", 1, 0)]:
        shop.forget()
        shop.run("call", "shop", tool, f"n:={size}")
        shop.gives(
            code, "missing" if code else "", "check", "--fail-on", "protocol", *shop.home.glob("sessions/*.jsonl")
        )


def pauses(shop: Capped, interval_ms: int, count: int) -> list[float]:
    """The times between so many polls of a task whose server asks for this interval."""
    polls: list[float] = []
    task = {"taskId": "t", "status": "working", "pollInterval": interval_ms, "createdAt": "2026-01-01T00:00:00Z"}
    done = {"status": "completed", "result": {"content": []}}
    shop.answer_with("tools/call", lambda _: polls.append(time.monotonic()) or task | {"resultType": "task"})
    shop.answer_with("tasks/get", lambda _: polls.append(time.monotonic()) or task | (done if polls[count:] else {}))
    shop.gives(0, "done", "call", "shop", "charge", "order=A")
    return [later - earlier for earlier, later in itertools.pairwise(polls)]


def shortest_pause(shop: Capped) -> None:
    """With no interval named, it would be 50 ms or more."""
    least = min(pauses(shop, 0, 100), default=0)
    shop.check(0.010 <= least < 0.050, f"two polls were {least:.4f} s apart")


def longest_pause(shop: Capped) -> None:
    most = max(pauses(shop, 3_600_000, 1), default=0)
    shop.check(60 <= most < 65, f"the first poll came after {most:.1f} s")


ON_STDIO = [frame_received, frame_sent, many_values_received, nesting, stderr, queue, pages]
ON_STDIO += [rounds, questions, scripted_answers]
ON_HTTP = [
    frame_received,
    event_received,
    error_page,
    token_command,
    token_reply,
    open_questions,
    checked_result,
    shortest_pause,
]
