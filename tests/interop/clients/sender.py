"""An agent that sends to another with the official Python A2A SDK: `sender.py`.

It makes one send for each line of stdin, and never retries by itself:
`{"url", "version", "binding", "streams", "message"}`. It prints each `event` that the SDK gives it, in
1.0's JSON, and then one `outcome`. The line `null` makes its timeout run out, so that no test has to
guess how long a busy machine needs. `sender.mjs` is the same on the JavaScript SDK.
"""

import asyncio
import json
import sys
from typing import Any

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict


def report(**event: object) -> None:
    print(json.dumps(event), flush=True)


async def send(http: httpx.AsyncClient, order: dict[str, Any]) -> None:
    card = await A2ACardResolver(http, order["url"]).get_agent_card()
    wanted = (order["version"], order["binding"])
    interface = next(it for it in card.supported_interfaces if (it.protocol_version, it.protocol_binding) == wanted)
    card.ClearField("supported_interfaces")
    card.supported_interfaces.append(interface)
    config = ClientConfig(streaming=order["streams"], httpx_client=http, supported_protocol_bindings=[order["binding"]])
    client = ClientFactory(config).create(card)
    async for event in client.send_message(ParseDict({"message": order["message"]}, SendMessageRequest())):
        report(event=MessageToDict(event))


async def attempt(http: httpx.AsyncClient, order: dict[str, Any], timeout: asyncio.Timeout) -> None:
    try:
        async with timeout:
            await send(http, order)
        report(outcome="ended")
    except Exception as error:
        report(outcome="timeout" if isinstance(error, TimeoutError) else repr(error))


async def main() -> None:
    async with httpx.AsyncClient(timeout=None, trust_env=False) as http, asyncio.TaskGroup() as attempts:
        while line := await asyncio.to_thread(sys.stdin.readline):
            if order := json.loads(line):
                timeout = asyncio.timeout(None)
                attempts.create_task(attempt(http, order, timeout))
            else:
                timeout.reschedule(0)


asyncio.run(main())
