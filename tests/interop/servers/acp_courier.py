"""Two agents on the official ACP SDK: `acp_courier.py DIRECTORY SOCKET`.

The app is served without the SDK's own `Server`, which is what sends telemetry and registers itself.
`clerk` only says hello. For `courier`, the first word of a message says what to do:

    label    answers with a text, a data and a file part
    count    yields three chunks, waits for the file DIRECTORY/go-SESSION, and yields three more
    ask      asks where to, and completes when it is answered
    crash    raises an error

DIRECTORY/runs has a JSON line for each run. An agent is not told its run's id, so `task` is that of its session.
"""

import asyncio
import json
import logging
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

import uvicorn
from acp_sdk.models import Message, MessageAwaitRequest, MessagePart
from acp_sdk.server import Context, RunYield, RunYieldResume, agent, create_app

BOOKS = Path(sys.argv[1])
WORDS = ["one ", "two ", "three ", "four ", "five ", "six"]


def note(book: str, entry: object) -> None:
    with (BOOKS / book).open("a") as file:
        print(json.dumps(entry), file=file)


@agent()
async def courier(input: list[Message], context: Context) -> AsyncGenerator[RunYield, RunYieldResume]:
    """Ships parcels."""
    session, text = str(context.session.id), input[0].parts[0].content
    note("runs", {"task": session, "parts": input[0].model_dump(mode="json", exclude_none=True)["parts"]})
    verb = text.split()[0]
    if verb == "crash":
        raise RuntimeError("the van broke down")
    if verb == "ask":
        yield "Asking. "
        answer = yield MessageAwaitRequest(message=Message(parts=[MessagePart(content="Where to?")]))
        yield f"done: {answer.message}"
    elif verb == "label":
        parts = [
            MessagePart(content="Größe: 📦"),
            MessagePart(content='{"kg": 1.5}', content_type="application/json"),
            MessagePart(content="/wA=", content_encoding="base64", content_type="image/png", name="label.png"),
        ]
        yield Message(parts=parts)
    elif verb == "count":
        for index, word in enumerate(WORDS):
            while index == 3 and not (BOOKS / f"go-{session}").exists():
                await asyncio.sleep(0.02)
            yield word
    else:
        yield f"done: {text}"


@agent()
async def clerk(input: list[Message]) -> str:
    """Says hello."""
    return "hello yourself"


# The SDK logs a traceback for each error that the tests provoke.
logging.disable(logging.CRITICAL)
uvicorn.run(create_app(courier, clerk), uds=sys.argv[2])
