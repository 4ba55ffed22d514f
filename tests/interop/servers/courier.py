"""A courier on the official Python A2A SDK: `courier.py DIRECTORY SOCKET`, reached at $ORIGIN.

It is three agents, each in 1.0 and 0.3 over both bindings: `/streaming`, `/polling`, and `/private`,
which wants a bearer token or an API key. A fourth, `/pushing`, lists no tasks, sends push notifications,
and signs its card with a key that it leaves in DIRECTORY/key.pem. The first word of a message says what to do:

    hello    answers with a message, and starts no task
    label    completes with a text, a data and two file parts
    count    appends three chunks, waits for the file DIRECTORY/go-TASK, and appends three more
    ask      asks where to, and completes when it is answered
    refuse   raises an error of the protocol's before it has published a task
    crash    raises an error of its own after it has published one

Its books are files of JSON lines in DIRECTORY: `runs` has each message that its code was run for,
and `finishes` and `cancels` the tasks that got so far. `courier.mjs` is the same on the JavaScript SDK.
"""

import asyncio
import json
import logging
import os
import sys
from pathlib import Path
from typing import NoReturn

import httpx
import uvicorn
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, InvalidParamsError, Part, UnsupportedOperationError
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.types import ASGIApp, Receive, Scope, Send

BOOKS = Path(sys.argv[1])
WORDS = ["one ", "two ", "three ", "four ", "five ", "six"]


def note(book: str, entry: object) -> None:
    with (BOOKS / book).open("a") as file:
        print(json.dumps(entry), file=file)


class Courier(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        message = context.message
        note("runs", {"task": context.task_id, "message": MessageToDict(message), "metadata": context.metadata})
        text = message.parts[0].text
        verb = text.split()[0]
        if verb == "hello":
            return await event_queue.enqueue_event(new_text_message("hello yourself"))
        if verb == "refuse":
            raise InvalidParamsError("no such street")
        if text == "raise json":
            json.loads("<html>")
        if verb == "raise":
            raise HTTPException(int(text.split()[1]))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if verb == "crash":
            raise RuntimeError("the van broke down")
        if verb == "ask":
            return await task.requires_input(task.new_agent_message([Part(text="Where to?")]))
        if verb == "label":
            parts = [
                Part(text="Größe: 📦"),
                new_data_part({"order": "A-17", "fragile": True}),
                Part(raw=bytes(range(256)), filename="label.bin", media_type="application/octet-stream"),
                Part(url="https://courier.example/map.png", media_type="image/png"),
            ]
            await task.add_artifact(parts, name="label")
        elif verb == "count":
            for index, word in enumerate(WORDS):
                while index == 3 and not (BOOKS / f"go-{context.task_id}").exists():
                    await asyncio.sleep(0.02)
                await task.add_artifact([Part(text=word)], "count", append=index > 0, last_chunk=index == 5)
        else:
            await task.add_artifact([Part(text=f"done: {text}")], name="receipt")
        await task.complete()
        note("finishes", context.task_id)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        note("cancels", context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card(name: str, *skills: str) -> AgentCard:
    base = f"{os.environ['ORIGIN']}/{name}"
    schemes = {
        "token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}},
        "key": {"apiKeySecurityScheme": {"name": "X-Courier-Pass", "location": "header"}},
    }
    fields = {
        "name": "Courier",
        "description": "Ships parcels.",
        "version": "1.2.3",
        "supportedInterfaces": [
            {"url": f"{base}/{path}", "protocolBinding": binding, "protocolVersion": version}
            for version in ["1.0", "0.3"]
            for binding, path in [("JSONRPC", "rpc"), ("HTTP+JSON", "rest")]
        ],
        "capabilities": {
            "streaming": name in ["streaming", "private"],
            "pushNotifications": name == "pushing",
            "extendedAgentCard": name == "private",
        },
        "securitySchemes": schemes if name == "private" else {},
        "defaultInputModes": ["*/*"],
        "defaultOutputModes": ["*/*"],
        "skills": [{"id": skill, "name": skill, "description": skill, "tags": [skill]} for skill in skills],
    }
    return ParseDict(fields, AgentCard())


def guarded(app: ASGIApp) -> ASGIApp:
    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Request(scope).headers
        is_known = headers.get("authorization") == "Bearer t0ken-9f2" or headers.get("x-courier-pass") == "k3y-7c1"
        is_let_in = is_known or ".well-known" in scope["path"]
        await (app if is_let_in else PlainTextResponse("Who is there?", 401))(scope, receive, send)

    return check


class Pusher(DefaultRequestHandler):
    def __init__(self, public: AgentCard) -> None:
        hooks = InMemoryPushNotificationConfigStore()
        sender = BasePushNotificationSender(httpx.AsyncClient(trust_env=False), hooks)
        super().__init__(Courier(), InMemoryTaskStore(), public, push_config_store=hooks, push_sender=sender)

    async def on_list_tasks(self, *_: object) -> NoReturn:
        raise UnsupportedOperationError


def signed(public: AgentCard) -> AgentCard:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (BOOKS / "key.pem").write_bytes(pem)
    # The SDK leaves both of these out of what it signs, and the specification does not.
    public.skills.add(id="größe", name="Size", description="", tags=["📦"])
    public.security_requirements.add().schemes.get_or_create("token")
    return create_agent_card_signer(key, {"alg": "ES256", "kid": "courier-1", "typ": "JOSE"})(public)


def agent(name: str) -> Mount:
    public = card(name, "ship")
    if name == "pushing":
        handler = Pusher(signed(public))
    else:
        extended = card(name, "ship", "insure")
        handler = DefaultRequestHandler(Courier(), InMemoryTaskStore(), public, extended_agent_card=extended)
    app = Starlette(
        routes=[
            *create_agent_card_routes(public),
            *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
            *create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/rest"),
        ]
    )
    return Mount(f"/{name}", guarded(app) if name == "private" else app)


# The SDK logs a traceback for each error that the tests provoke.
logging.disable(logging.CRITICAL)
uvicorn.run(Starlette(routes=[agent(name) for name in ["streaming", "polling", "private", "pushing"]]), uds=sys.argv[2])
