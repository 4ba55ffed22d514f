"""The limits of the model loop."""

import itertools
import json
import re
from collections.abc import Callable, Iterable

from stress_capped import EVENTS, FRAME, KIB, MIB, Capped
from stress_rig import Page, Site
from stress_server import filler

MODEL = '\n[model]\napi = "openai"\nname = "m"\nattempts = 1\nbase_url = "{url}"\n'


def event(delta: dict, finish: str | None = None) -> bytes:
    return b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}).encode()


def tool_call(index: int, name: str = "f", **arguments: object) -> bytes:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return event({"tool_calls": [{"index": index, "id": f"c{index}", "function": function}]})


def converse(
    shop: Capped, code: int, says: str, reply: Callable[[int], Iterable[bytes]], *words: object, settings: str = ""
) -> list[dict]:
    """Runs a prompt against a model that makes each `reply` from its number, and returns the requests."""
    usual, requests = shop.config.read_text(), []

    def page(body: bytes) -> Page:
        requests.append(json.loads(body))
        return 200, EVENTS, itertools.chain(reply(len(requests)), [event({}, "stop"), b"data: [DONE]\n\n"])

    with Site(page) as site:
        shop.configure(MODEL.format(url=site.url) + settings)
        shop.gives(code, says, "agent", "hi", "--yes", *words)
    shop.config.write_text(usual)
    return requests


def first(*calls: bytes) -> Callable[[int], Iterable[bytes]]:
    """A model that makes these calls, and then concludes."""
    return lambda turn: calls if calls and turn == 1 else [event({"content": "finished"})]


def model_reply(shop: Capped) -> None:
    for says, blocks in [
        ("MiB", filler(b"x", None)),
        ("1,?024", map(tool_call, itertools.count())),
        ("MiB", itertools.repeat(event({"content": "x" * 4 * MIB}))),
    ]:
        converse(shop, 1, says, lambda _, blocks=blocks: blocks, "--json")
    with Site(lambda _: (500, EVENTS, [])) as site:
        shop.configure(MODEL.format(url=site.url))
        shop.gives(2, "MiB", "agent", "-", fed=filler(b"x", None))


def model_tools(shop: Capped) -> None:
    """The shop's first page has five tools and each later page one, and indoubt adds two."""
    for tools, says in [(128, "(?s)^(?!.*goes without)"), (129, "takes 128 tools.*without 1 tool,")]:
        shop.config.write_text(
            f'[peers.shop]\ncommand = "{shop.server[0]}"\nargs = {[*shop.server[1:], str(tools - 6)]}'
        )
        offered = len(converse(shop, 0, says, first())[0]["tools"])
        shop.check(offered == 128, f"{offered} of {tools} tools are offered")


def model_names(shop: Capped) -> None:
    usual = shop.config.read_text()
    for length in (64, 65):
        peer = "p" * (length - len("__charge"))
        shop.config.write_text(usual.replace("peers.shop", f"peers.{peer}"))
        names = [tool["function"]["name"] for tool in converse(shop, 0, "finished", first())[0]["tools"]]
        is_right = max(map(len, names)) == 64 and (f"{peer}__charge" in names) == (length == 64)
        shop.check(is_right, f"a name of {length} characters is among {names}")


def model_result(shop: Capped) -> None:
    """A few words stand in place of the middle."""
    for size, is_whole in [(32 * KIB - 7, True), (32 * KIB - 6, False)]:
        call = tool_call(0, "shop__charge", order="A", padding="x" * size)
        told = converse(shop, 0, "finished", first(call))[-1]["messages"][-1]["content"]
        shop.check(
            (told == "charged" + "x" * size) == is_whole and ("left out" in told) != is_whole,
            f"{size + 7} bytes were told as {len(told)}",
        )
    for shape in ("text", "wide"):
        call = tool_call(0, "shop__answer", shape=shape, size=FRAME - KIB)
        told = converse(shop, 0, "finished", first(call))[-1]["messages"][-1]["content"]
        shop.check(32 * KIB < len(told) < 32 * KIB + 64, f"a frame that is {shape} was told as {len(told)} bytes")


def model_turns(shop: Capped) -> None:
    turns = len(converse(shop, 1, "limit of 25 turns", lambda turn: [tool_call(0, "shop__lookup", order=str(turn))]))
    shop.check(turns == 25, f"a model that never concludes got {turns} turns")
    converse(
        shop,
        1,
        "limit of 100 tool calls",
        first(*(tool_call(number, "shop__lookup", order="A", n=number) for number in range(101))),
    )
    shop.check(shop.ledger.count("looked", "A") == 100, f"{shop.ledger.count('looked', 'A')} of 101 calls were made")


def model_reminder(shop: Capped) -> None:
    """Each turn has one write, and only a few turns fit the context."""
    requests = converse(
        shop,
        0,
        "finished",
        lambda turn: [
            tool_call(0, "shop__charge", order=f"o{turn}", padding="x" * KIB)
            if turn < 40
            else event({"content": "finished"})
        ],
        "--max-turns",
        40,
        settings="context_tokens = 6000",
    )
    note = next((it["content"] for it in requests[-1]["messages"] if "are left out" in str(it["content"])), "")
    listed = len(re.findall("\n- shop__charge", note))
    shop.check(listed == 16 and "others:" in note, f"the note lists {listed} writes: {note[:200]}")


CASES = [model_reply, model_tools, model_names, model_result, model_turns, model_reminder]
