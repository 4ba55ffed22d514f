"""Measures the time and the peak memory that it takes to find the calls in doubt in a large recording."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from string import Template
from typing import Any

from common import WORK, count_up_to, echo_server, options

Record = dict[str, Any]

# The last call of every thousand gets no answer, so that the filter has something to find.
DOUBT_EVERY = 1000
LIMIT_S = 300


def record_one_call(indoubt: Path, environment: dict[str, str]) -> tuple[Record, list[Record]]:
    """Makes a real call, and returns it with the records of its session."""
    command = [indoubt, "--json", "call", "-", "echo", "message=order ${number}", "--", echo_server()]
    call = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, timeout=30).stdout)
    [journal] = Path(environment["INDOUBT_HOME"]).rglob(f"{call['session']}.jsonl")
    return call, [json.loads(line) for line in journal.read_text().splitlines()]


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def multiply(call: Record, records: list[Record], count: int, path: Path) -> None:
    """Writes the session again with `count` copies of its call, each with its own ids, key and arguments."""

    def body(record: Record) -> Record:
        return next(value for name, value in record.items() if name != "t")

    header, *events = records
    own = [event for event in events if body(event).get("call") == call["id"]]
    digest = own[0]["intent"]["request"]
    [wire_id] = [event["send"]["json"]["id"] for event in own if "send" in event]
    [answer] = [event for event in events if "recv" in event and event["recv"]["json"].get("id") == wire_id]
    story = [event for event in events if event in own or event is answer]
    opening = [event for event in events if event not in story and "close" not in event]
    [close] = [event for event in events if "close" in event]

    def template(lines: list[Record]) -> Template:
        text = "".join(compact(line | {"t": "${t}"}) + "\n" for line in lines).replace('"${t}"', "${t}")
        for name in ("id", "progressToken"):
            text = text.replace(f'"{name}":{wire_id},', f'"{name}":${{wire_id}},')
        for old, name in ((call["id"], "call"), (call["key"], "key"), (digest, "digest")):
            text = text.replace(old, f"${{{name}}}")
        return Template(text)

    answered, unanswered = template(story), template(story[: story.index(answer)])
    chance = random.Random(0)
    with path.open("w") as file:
        file.writelines(compact(record) + "\n" for record in [header, *opening])
        for number in range(1, count + 1):
            copy = (answered if number % DOUBT_EVERY else unanswered).substitute(
                number=number,
                t=close["t"] + number * 1000,
                wire_id=wire_id + number,
                call=f"{number:08x}",
                key=uuid.UUID(int=chance.getrandbits(128), version=4),
                digest=f"{chance.getrandbits(128):032x}",
            )
            file.write(copy)
        file.write(compact(close | {"t": close["t"] + (count + 1) * 1000}) + "\n")


def measure(command: list[str | Path], environment: dict[str, str], doubts: int) -> tuple[float, int]:
    """Returns the seconds that a listing took, and its peak resident bytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        limit = threading.Timer(LIMIT_S, process.kill)
        limit.daemon = True
        limit.start()
        found = sum("in doubt" in line for line in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        limit.cancel()
    elapsed = time.perf_counter() - start
    if process.returncode != 0 or found != doubts:
        sys.exit(f"indoubt exited with {process.returncode} and listed {found} of the {doubts} calls in doubt.")
    return elapsed, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--calls", type=count_up_to(10_000_000), default=1_000_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=count_up_to(20), default=3, help="default: %(default)s")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="write the recording here, and leave it")
    arguments = parser.parse_args()

    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        environment = os.environ | {"HOME": home, "INDOUBT_HOME": home}
        recording = arguments.keep or Path(home) / "large.jsonl"
        multiply(*record_one_call(arguments.indoubt, environment), arguments.calls, recording)
        doubts = arguments.calls // DOUBT_EVERY
        print(f"{arguments.calls:,} calls, {doubts:,} in doubt, {recording.stat().st_size / 1e6:,.0f} MB")
        command = [arguments.indoubt, "calls", recording, "--filter", "state:in_doubt"]
        seconds, peaks = zip(*(measure(command, environment, doubts) for _ in range(arguments.rounds)), strict=True)
    median = statistics.median(seconds)
    print(f"time         median {median:.2f} s   least {min(seconds):.2f} s   most {max(seconds):.2f} s")
    print(f"peak memory  {max(peaks) / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
