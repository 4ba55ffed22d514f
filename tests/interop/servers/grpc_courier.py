"""A courier on the official Python A2A SDK, over gRPC alone: `grpc_courier.py DIRECTORY SOCKET CARD_SOCKET`.

Its service is reached at $ORIGIN, and its card is served on CARD_SOCKET. The card at `/secure` is for the same service
on SOCKET-tls, at $SECURE, whose certificate is DIRECTORY/ca.pem. The first word of a message says what to do:

    label    completes with a data and a file part
    count    appends three chunks, waits for the file DIRECTORY/go-TASK, and appends three more
    ask      asks where to, and completes when it is answered
    refuse   raises an error of the protocol's before it has published a task

Its books are those of `courier.py`. `runs` also has the deadline and the webhook that came with a message.
"""

import asyncio
import json
import logging
import os
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import grpc
import uvicorn
from a2a.helpers import new_data_part, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, InvalidParamsError, Part, a2a_pb2_grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.routing import Mount

BOOKS = Path(sys.argv[1])
WORDS = ["one ", "two ", "three ", "four ", "five ", "six"]


def note(book: str, entry: object) -> None:
    with (BOOKS / book).open("a") as file:
        print(json.dumps(entry), file=file)


class Courier(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        message = context.message
        run = {"task": context.task_id, "message": MessageToDict(message), "metadata": context.metadata}
        note("runs", run | {"configuration": MessageToDict(context.configuration), **context.call_context.state})
        text = message.parts[0].text
        verb = text.split()[0]
        if verb == "refuse":
            raise InvalidParamsError("no such street")
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if verb == "ask":
            return await task.requires_input(task.new_agent_message([Part(text="Where to?")]))
        if verb == "label":
            file = Part(raw=bytes(range(256)), filename="label.bin")
            await task.add_artifact([new_data_part({"kg": 1.5, "pieces": 2}), file], name="label")
        elif verb == "count":
            for index, word in enumerate(WORDS):
                while index == 3 and not (BOOKS / f"go-{context.task_id}").exists():
                    await asyncio.sleep(0.02)
                await task.add_artifact([Part(text=word)], "count", append=index > 0, last_chunk=index == 5)
        else:
            await task.add_artifact([Part(text=f"done: {text}")], name="receipt")
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        note("cancels", context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Witness:
    """Tells the courier what gRPC itself said of a call."""

    def build(self, context: grpc.aio.ServicerContext) -> ServerCallContext:
        token = dict(context.invocation_metadata()).get("authorization")
        return ServerCallContext(state={"seconds_left": context.time_remaining(), "authorization": token})


def credentials() -> grpc.ServerCredentials:
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=C"), datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
    pem = draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    (BOOKS / "ca.pem").write_bytes(pem)
    return grpc.ssl_server_credentials([(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), pem)])


def card(*skills: str, address: str = os.environ["ORIGIN"].removeprefix("http://")) -> AgentCard:
    fields = {
        "name": "Courier",
        "description": "Ships parcels.",
        "version": "1.2.3",
        "supportedInterfaces": [{"url": address, "protocolBinding": "GRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True, "extendedAgentCard": True, "pushNotifications": True},
        "defaultInputModes": ["*/*"],
        "defaultOutputModes": ["*/*"],
        "skills": [{"id": skill, "name": skill, "description": skill, "tags": [skill]} for skill in skills],
    }
    return ParseDict(fields, AgentCard())


async def main() -> None:
    handler = DefaultRequestHandler(
        Courier(),
        InMemoryTaskStore(),
        card("ship"),
        extended_agent_card=card("ship", "insure"),
        push_config_store=InMemoryPushNotificationConfigStore(),
    )
    secure = Mount("/secure", routes=create_agent_card_routes(card("ship", address=os.environ["SECURE"])))
    app = Starlette(routes=[*create_agent_card_routes(card("ship")), secure])
    cards = uvicorn.Server(uvicorn.Config(app, uds=sys.argv[3]))
    serving = asyncio.create_task(cards.serve())
    while not cards.started and not serving.done():
        await asyncio.sleep(0.01)
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler, Witness()), server)
    server.add_secure_port(f"unix:{sys.argv[2]}-tls", credentials())
    server.add_insecure_port(f"unix:{sys.argv[2]}")
    await server.start()
    await serving


# The SDK logs a traceback for each error that the tests provoke.
logging.disable(logging.CRITICAL)
asyncio.run(main())
