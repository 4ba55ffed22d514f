"""Steers `servers/ledger.mjs`, and reads what it really charged."""

import contextlib
import json
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from rig import SERVERS, Json, node22


def charge_of(order: str, **changes: object) -> Json:
    """The arguments of `charge` and `pay`."""
    return {"order": order, "amount": 40, **changes}


class Ledger:
    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.directory = directory
        self.command = [node22(), str(SERVERS / "ledger.mjs"), str(directory)]

    @contextlib.contextmanager
    def serve_http(self, listener: socket.socket) -> Iterator[None]:
        """Serves Streamable HTTP on a listening socket. The command has `.`, so that it is not taken for an agent's."""
        command = [*self.command[:-1], ".", str(listener.fileno())]
        with subprocess.Popen(command, cwd=self.directory, pass_fds=[listener.fileno()], env={}) as server:
            try:
                yield
            finally:
                server.kill()

    def requests(self) -> list[Json]:
        """The `url` and `headers` of each HTTP request."""
        return [json.loads(line) for line in (self.directory / "requests").read_text().splitlines()]

    def count(self, order: str) -> int:
        path = self.directory / "charges"
        return path.read_text().splitlines().count(order) if path.exists() else 0

    def delay_next_answer(self, order: str, seconds: float) -> None:
        (self.directory / f"delay-{order}").write_text(str(seconds))

    def crash_after_next_charge(self, order: str) -> None:
        (self.directory / f"crash-{order}").touch()

    def set_job_status(self, status: str) -> None:
        (self.directory / "job").write_text(status)
