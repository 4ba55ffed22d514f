"""The peers that `commands.py` talks to. They run in the benchmark's process, so their CPU time is not indoubt's."""

import functools
import itertools
import json
import random
from collections.abc import Callable, Iterable, Iterator

from agents import text
from stress_capped import EVENTS, JSON, rpc
from stress_limits_agents import UNKNOWN, courier
from stress_limits_models import event
from stress_rig import Page, Site

NOTE = text(random.Random(1), 440)
SCHEMA = {"type": "object", "properties": {f"field{n}": {"type": "string", "description": NOTE[:80]} for n in range(8)}}
Json = dict[str, object]


@functools.cache
def result(shape: str, size: int, version: int) -> Json:
    """About `size` bytes: `lines` of text, one `paragraph`, or `rows` of JSON. Versions differ in every tenth row."""
    rng = random.Random(size)
    lines = [f"{text(rng, 14)} {version if n % 10 == 0 else ''}" for n in range(size // 70 + 1)]
    if shape == "rows":
        rows = [{"sku": n, "title": line[-48:]} for n, line in enumerate(lines)]
        return {"content": [], "structuredContent": {"rows": rows}}
    return {"content": [{"type": "text", "text": ("\n" if shape == "lines" else " ").join(lines)}]}


def shop(tools: int = 0, version: int = 0) -> Site:
    """An MCP server. The arguments `shape` and `size` choose a result, and `progress` the notifications before it."""
    names = ["fetch", "charge", "refund", "fail", *(f"tool{n}" for n in range(tools))]
    listed = [
        {"name": name, "description": f"{NOTE[:300]} {version}", "inputSchema": SCHEMA}
        | {"annotations": {"readOnlyHint": name == "fetch"}}
        for name in names
    ]
    lists = {
        "tools/list": {"tools": listed},
        "resources/list": {"resources": [{"uri": f"shop://{name}", "name": name} for name in names]},
        "resources/templates/list": {"resourceTemplates": []},
        "prompts/list": {"prompts": [{"name": name, "description": NOTE[:300]} for name in names]},
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        },
    }

    def page(body: bytes) -> Page:
        request = json.loads(body or "{}")
        if "id" not in request:
            return 202 if body else 405, JSON, []
        if request["method"] in lists:
            return rpc(request, result=lists[request["method"]])
        if request["method"] != "tools/call":
            return rpc(request, error=UNKNOWN)
        params, arguments = request["params"], request["params"]["arguments"]
        answer = result(arguments.get("shape", "lines"), arguments.get("size", 100), version)
        answer = rpc(request, result=answer | {"isError": params["name"] == "fail"})
        if "progress" not in arguments:
            return answer
        token = params["_meta"]["progressToken"]
        steps = ({"progressToken": token, "progress": n, "message": f"step {n}"} for n in range(arguments["progress"]))
        notes = (json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": it}) for it in steps)
        return 200, EVENTS, (b"data: %s\n\n" % it for it in itertools.chain(map(str.encode, notes), answer[2]))

    return Site(page)


def task_events(ids: Json, kind: str, count: int) -> Iterator[Json]:
    """A task with so many `updates` of its status, `chunks` of one artifact, or `artifacts`."""
    yield {"task": {"id": ids["taskId"], "contextId": ids["contextId"], "status": {"state": "TASK_STATE_WORKING"}}}
    for n in range(count):
        parts = [{"text": f"{n} {NOTE[:200]}\n"}]
        if kind == "updates":
            message = {"messageId": f"m{n}", "role": "ROLE_AGENT", "parts": parts}
            yield {"statusUpdate": ids | {"status": {"state": "TASK_STATE_WORKING", "message": message}}}
        else:
            artifact = {"artifactId": "a" if kind == "chunks" else f"a{n}", "name": "report.txt", "parts": parts}
            yield {"artifactUpdate": ids | {"artifact": artifact, "append": kind == "chunks" and n > 0}}
    yield {"statusUpdate": ids | {"status": {"state": "TASK_STATE_COMPLETED"}}}


def agent() -> Site:
    """An A2A agent. A message such as `chunks 500` says what its task streams."""

    def answer(request: dict) -> Page:
        if request["method"] != "SendStreamingMessage":
            return rpc(request, error=UNKNOWN)
        message = request["params"]["message"]
        kind, count, *_ = message["parts"][0]["text"].split()
        ids = {"taskId": f"task-{message['messageId']}", "contextId": message.get("contextId", "c")}
        events = task_events(ids, kind, int(count))
        return 200, EVENTS, (b"data: %s\n\n" % rpc(request, result=it)[2][0] for it in events)

    return courier(answer, streaming=True)


def model(reply: Callable[[int], Iterable[bytes]]) -> Site:
    """An OpenAI API that makes each `reply` from its number."""
    turns = itertools.count(1)
    return Site(lambda _: (200, EVENTS, itertools.chain(reply(next(turns)), [event({}, "stop"), b"data: [DONE]\n\n"])))
