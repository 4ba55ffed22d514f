"""Steers `servers/ledger.mjs`, and reads what it really charged."""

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

    def count(self, order: str) -> int:
        path = self.directory / "charges"
        return path.read_text().splitlines().count(order) if path.exists() else 0

    def delay_next_answer(self, order: str, seconds: float) -> None:
        (self.directory / f"delay-{order}").write_text(str(seconds))

    def crash_after_next_charge(self, order: str) -> None:
        (self.directory / f"crash-{order}").touch()

    def set_job_status(self, status: str) -> None:
        (self.directory / "job").write_text(status)
