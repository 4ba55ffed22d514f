"""The limits of a tap and of a guard."""

import itertools
import json
import select
from collections.abc import Iterable

from stress_capped import CAP_BYTES, FRAME, JSON, KIB, MIB, Capped
from stress_rig import PATIENCE_S, Agent, Site, told
from stress_server import filler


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


def proxied_request(shop: Capped) -> None:
    with Agent(shop) as agent:
        agent.greet()
        news, refusal = told(agent.exchange(request(FRAME))), agent.exchange(request(FRAME + 1))
    shop.check(news == "success", f"a request that fits gave {news}")
    shop.check("64 MiB" in str(refusal) and shop.ledger.count("got", "big") == 1, f"one past the limit gave {refusal}")


def strikes(shop: Capped) -> None:
    """Each struck request has its answer put off, so all of them are under way at once."""
    lookup = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "lookup", "arguments": {"order": "A"}}}
    with Agent(shop, "--fault", "lookup:delay=10m:always") as agent:
        agent.greet()
        lines = [json.dumps(lookup | {"id": 1_000 + number}).encode() for number in range(1, 1_026)]
        first = agent.exchange([b"\n".join(lines)])
        shop.check(first and first["id"] == 1_000 + 1_025, f"the first answer to pass was {first}")
        agent.tap.terminate()


def unstruck(shop: Capped) -> None:
    with Agent(shop, "--fault", "charge:error=-32603:always") as agent:
        agent.greet()
        news = [told(agent.exchange(request(size))) for size in (FRAME, FRAME + MIB)]
    shop.check(news == ["error", "success"], f"requests at the limit and past it gave {news}")


def streamed_body(shop: Capped) -> None:
    posts: list[bytes] = []
    with Site(lambda body: posts.append(body) or (200, JSON, [b"{}"])) as site:
        for size, is_omitted in [(64 * KIB, False), (64 * KIB + 1, True)]:
            posts.clear()
            arguments = shop.file(b'{"order":"A","a":"'.ljust(size - 2, b"x"), b'"}')
            shop.run("call", "shop", "charge", f"@{arguments}", "--otlp-endpoint", site.url)
            sent = b"".join(posts)
            found = (b"tools/call charge" in sent, b"indoubt.omitted" in sent, b"xxx" * KIB not in sent)
            shop.check(found == (True, is_omitted, is_omitted), f"{size} bytes of arguments gave {len(sent)}: {found}")


def collector_tries(shop: Capped) -> None:
    posts: list[bytes] = []
    with (
        Site(lambda body: posts.append(body) or (503, JSON, [])) as site,
        Agent(shop, "--otlp-endpoint", site.url) as agent,
    ):
        agent.greet()
        agent.call("charge", {"order": "A"})
        warning = select.select([agent.tap.stderr], [], [], PATIENCE_S / 10)[0] and agent.tap.stderr.readline()
    tries = posts.count(posts[0])
    shop.check(tries == 5 and b"dropped" in warning, f"a batch was tried {tries} times: {warning}")


ON_STDIO = [guard, plain_tap, strikes, unstruck, withheld, deaf_collector, streamed_body, collector_tries]
ON_HTTP = [guard, proxied_request]
