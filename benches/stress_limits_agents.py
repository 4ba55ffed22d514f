"""The limits on what passes between the host and an agent."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from stress_capped import FRAME, JSON, KIB, MIB, Capped, rpc
from stress_rig import PATIENCE_S, Page, Site
from stress_server import filler

THANKS = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "thanks"}]}}
UNKNOWN = {"code": -32601, "message": "no"}


def courier(answer: Callable[[dict], Page], **capabilities: bool) -> Site:
    """An A2A agent that serves its card, and whatever `answer` makes of a request."""

    def page(body: bytes) -> Page:
        interface = {"url": site.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        card = {"name": "a", "skills": [], "supportedInterfaces": [interface], "capabilities": capabilities}
        return answer(json.loads(body)) if body else (200, JSON, [json.dumps(card).encode()])

    site = Site(page)
    return site


def agent_card(shop: Capped) -> None:
    for unit in (b" ", b"["):
        with Site(lambda _, unit=unit: (200, JSON, filler(unit, None))) as site:
            shop.gives(4, "MiB", "card", site.url)


def agent_reply(shop: Capped) -> None:
    def answer(request: dict) -> Page:
        if request["method"] != "SendMessage":
            return rpc(request, error=UNKNOWN)
        is_endless = request["params"]["message"]["parts"][0]["text"] == "endless"
        return (200, JSON, filler(b" ", None)) if is_endless else rpc(request, result=THANKS)

    with courier(answer) as site:
        shop.gives(3, "64 MiB", "send", site.url, "endless")
        shop.gives(0, "thanks", "send", site.url, "hi", "--file", shop.file(filler(b"x", 47 * MIB)))
        shop.gives(2, "MiB", "send", site.url, "hi", "--file", shop.file(filler(b"x", 48 * MIB + 1)))


def crowded(request: dict, result: dict, size: int = FRAME - KIB) -> Page:
    """A result that has so many bytes of numbers in place of `"@"`."""
    head, tail = rpc(request, result=result)[2][0].split(b'"@"')
    return 200, JSON, itertools.chain([head, b"["], filler(b"0,", size), [b"0]", tail])


def agent_values(shop: Capped) -> None:
    parts = [{"text": "thanks"}, {"data": "@"}]
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"parts": parts}]}
    for result in ({"message": THANKS["message"] | {"parts": parts}}, {"task": task}):
        with courier(lambda request, result=result: crowded(request, result)) as site:
            shop.gives(0, "thanks", "send", site.url, "hi")


def task_page_values(shop: Capped) -> None:
    """The reply is lost, and the page that is searched would take more than the cap to parse."""

    def answer(request: dict) -> Page:
        return crowded(request, {"tasks": "@"}, 20 * MIB) if request["method"] == "ListTasks" else (502, JSON, [])

    with courier(answer) as site:
        shop.gives(3, "2,000,000", "send", site.url, "hi")


def card_values(shop: Capped) -> None:
    """Each number is two tokens with its comma, and the rest of the card is 13."""
    for code, says, numbers in [(0, "Courier", 999_993), (4, "2,000,000", 999_994), (4, "2,000,000", FRAME // 2 - KIB)]:
        card = [b'{"name":"Courier","url":"/","a":[', b"0," * (numbers - 1), b"0]}"]
        with Site(lambda _, card=card: (200, JSON, card)) as site:
            shop.gives(code, says, "card", site.url)


def pushed(shop: Capped) -> None:
    statuses: list[int | None] = []

    def push(url: str, token: str, body: bytes | Iterable[bytes]) -> int | None:
        with contextlib.suppress(OSError):
            try:
                notification = Request(url, body, {"x-a2a-notification-token": token})
                return build_opener(ProxyHandler({})).open(notification, timeout=PATIENCE_S).status
            except HTTPError as error:
                return error.code

    def answer(request: dict) -> Page:
        if request["method"] != "SendMessage":
            return rpc(request, error=UNKNOWN)
        hook = request["params"]["configuration"]["taskPushNotificationConfig"]
        news = json.dumps({"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}).encode()
        for body in (filler(b" ", None), news.ljust(8 * MIB + 1), news.ljust(8 * MIB)):
            statuses.append(push(hook["url"], hook["token"], body))
        statuses.extend(push(hook["url"], "wrong", b"") for _ in range(1_100))
        return rpc(request, result=THANKS)

    with courier(answer, pushNotifications=True) as site:
        shop.config.write_text(f'[peers.courier]\nprotocol = "a2a"\nurl = "{site.url}"\npush = {{}}')
        shop.run("send", "courier", "hi")
    recorded = shop.recorded()
    too_long, refusals = recorded.count(b"limit of 8 MiB"), recorded.count(b"a push notification was refused")
    shop.check(too_long == 2, f"{too_long} of the two that are too long were refused for that")
    shop.check(statuses[2:3] == [200], f"one that fits got {statuses[2:3]}")
    shop.check((statuses.count(401), refusals) == (1_100, 1_000), f"{refusals} refusals are recorded")


def task_pages(shop: Capped) -> None:
    """The reply is lost, and its task is on the last page of the list."""
    for pages, code, says in [(200, 0, "done"), (201, 3, "within 200 pages"), (10**9, 3, "within 200 pages")]:
        task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}

        def answer(request: dict, pages: int = pages, task: dict = task) -> Page:
            params = request["params"]
            if request["method"] == "SendMessage":
                task.update(contextId=params["message"]["contextId"], history=[params["message"]])
                return 502, JSON, []
            if request["method"] != "ListTasks":
                return rpc(request, result=task)
            page = int(params.get("pageToken", 1))
            return rpc(request, result={"tasks": [task]} if page == pages else {"nextPageToken": str(page + 1)})

        with courier(answer) as site:
            shop.gives(code, says, "send", site.url, "hi")


def acp_agents(shop: Capped) -> None:
    manifests = json.dumps({"agents": [{"name": f"agent{number}"} for number in range(1, 1_001)]}).encode()
    for code, says, blocks in [(0, "agent1000", [manifests]), (4, "64 MiB", filler(b" ", None))]:
        with Site(lambda _, blocks=blocks: (200, JSON, blocks)) as site:
            shop.config.write_text(f'[peers.desk]\nprotocol = "acp"\nurl = "{site.url}"')
            shop.gives(code, says, "card", "desk")


CASES = [agent_card, agent_reply, agent_values, card_values, pushed, task_pages, task_page_values, acp_agents]
