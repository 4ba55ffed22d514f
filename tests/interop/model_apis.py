"""As much of four model APIs as an agent needs in order to run a tool and report its result."""

import json
import uuid
from typing import NamedTuple, Protocol

from rig import Json

LAST_WORDS = "All done."

Response = tuple[str, str]
"""A content type and a body."""


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Json


class ModelApi(Protocol):
    path: str
    """How the path of a request for a turn ends."""

    def results(self, request: Json) -> list[object]:
        """Returns every tool result in the conversation, in order."""

    def reply(self, request: Json, calls: list[ToolCall]) -> Response:
        """Returns a turn that makes the calls, or that ends the conversation if there are none."""


def stream(events: list[Json]) -> Response:
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    frames = [f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)]
    return "text/event-stream", "".join(frames)


class AnthropicMessages:
    path = "/messages"

    def results(self, request: Json) -> list[object]:
        contents = [message["content"] for message in request["messages"] if isinstance(message["content"], list)]
        return [block["content"] for content in contents for block in content if block["type"] == "tool_result"]

    def reply(self, request: Json, calls: list[ToolCall]) -> Response:
        blocks = [
            (
                {"type": "tool_use", "id": call.id, "name": call.name, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)},
            )
            for call in calls
        ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS})]
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": request["model"]}
        events = [{"type": "message_start", "message": message | {"content": [], "usage": usage}}]
        for index, (block, delta) in enumerate(blocks):
            events += [
                {"type": "content_block_start", "index": index, "content_block": block},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        stop = {"stop_reason": "tool_use" if calls else "end_turn"}
        return stream([*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}])


class OpenAiResponses:
    """A tool in a namespace is named `NAMESPACE/TOOL`."""

    path = "/responses"

    def results(self, request: Json) -> list[object]:
        return [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]

    def reply(self, request: Json, calls: list[ToolCall]) -> Response:
        items = [self._item(call) for call in calls] or [
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
        ]
        response = {"id": f"resp_{uuid.uuid4().hex}"}
        return stream(
            [
                {"type": "response.created", "response": response},
                *({"type": "response.output_item.done", "item": item} for item in items),
                {"type": "response.completed", "response": response},
            ]
        )

    def _item(self, call: ToolCall) -> Json:
        namespace, _, name = call.name.rpartition("/")
        function = {"name": name, "arguments": json.dumps(call.arguments)}
        if namespace:
            function["namespace"] = namespace
        return {"type": "function_call", "call_id": call.id, **function}


class OpenAiChat:
    path = "/chat/completions"

    def results(self, request: Json) -> list[object]:
        return [message["content"] for message in request["messages"] if message["role"] == "tool"]

    def reply(self, request: Json, calls: list[ToolCall]) -> Response:
        tool_calls = [
            {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for index, call in enumerate(calls)
        ]
        message = {"role": "assistant"} | ({"tool_calls": tool_calls} if calls else {"content": LAST_WORDS})
        choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        completion = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": request["model"]}
        if request.get("stream"):
            return stream([completion | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}])
        whole = completion | {"object": "chat.completion", "choices": [choice | {"message": message}]}
        return "application/json", json.dumps(whole)


class Gemini:
    path = ":streamGenerateContent"

    def results(self, request: Json) -> list[object]:
        parts = [part for content in request["contents"] for part in content["parts"]]
        return [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]

    def reply(self, request: Json, calls: list[ToolCall]) -> Response:
        parts = [{"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in calls]
        content = {"role": "model", "parts": parts or [{"text": LAST_WORDS}]}
        return stream([{"candidates": [{"content": content, "finishReason": "STOP"}]}])
