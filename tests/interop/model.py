"""A model whose turns a test plays: `call` has the agent run a tool, and returns what the agent shows the model."""

import contextlib
import json
import queue
import socket
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from model_apis import ModelApi, ToolCall
from rig import PATIENCE_S, Json, eventually


@dataclass
class Turn:
    """A request of the agent's, which stays open until the test puts the model's calls in `reply`."""

    request: Json
    reply: queue.SimpleQueue[list[ToolCall]] = field(default_factory=queue.SimpleQueue)


class Handler(BaseHTTPRequestHandler):
    server: "Server"

    def do_POST(self) -> None:
        api = self.server.api
        if not self.path.partition("?")[0].endswith(api.path):
            self.send_error(404)
            return
        turn = Turn(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        calls = []
        # A request that offers no tools is outside the conversation, as when an agent asks for a title.
        if turn.request.get("tools"):
            self.server.turns.put(turn)
            calls = turn.reply.get()
        content_type, body = api.reply(turn.request, calls)
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, api: ModelApi) -> None:
        super().__init__(listener.getsockname(), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.api = api
        self.turns: queue.SimpleQueue[Turn] = queue.SimpleQueue()


class ScriptedModel:
    def __init__(self, listener: socket.socket, api: ModelApi, agent: subprocess.Popen, output: Path) -> None:
        self._server = Server(listener, api)
        self._agent = agent
        self._output = output
        self._turn: Turn | None = None
        self._calls_made = 0
        self._calls_in_last_turn = 0
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _failure(self, what: str) -> AssertionError:
        return AssertionError(f"{what} The agent's output ends:\n{self._output.read_text()[-4000:]}")

    def _open_turn(self) -> Turn:
        if self._turn is None:
            eventually(lambda: not self._server.turns.empty() or self._agent.poll() is not None)
            if self._server.turns.empty():
                raise self._failure(f"The agent did not ask its model. Its exit code is {self._agent.poll()}.")
            self._turn = self._server.turns.get()
        return self._turn

    def send(self, *calls: tuple[str, Json]) -> None:
        """Answers the agent's request with these calls, each a tool's name and its arguments."""
        turn = self._open_turn()
        self._turn = None
        turn.reply.put([ToolCall(f"call_{self._calls_made + n}", *call) for n, call in enumerate(calls)])
        self._calls_made += len(calls)
        self._calls_in_last_turn = len(calls)

    def results(self) -> list[str]:
        """Waits for the agent's next request, and returns the results of the last `send` in it, each as JSON."""
        results = self._server.api.results(self._open_turn().request)
        if len(results) != self._calls_made:
            raise self._failure(f"The model made {self._calls_made} calls, and was shown these results: {results}")
        return [json.dumps(result) for result in results[len(results) - self._calls_in_last_turn :]]

    def call(self, tool: str, arguments: Json) -> str:
        self.send((tool, arguments))
        [result] = self.results()
        return result

    def finish(self) -> None:
        """Ends the conversation, and waits for the agent to exit by itself."""
        self.send()
        eventually(lambda: self._agent.poll() is not None)
        if self._agent.poll() != 0:
            raise self._failure(f"The agent did not exit with 0 within {PATIENCE_S} s, but {self._agent.poll()}.")

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
