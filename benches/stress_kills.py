"""`kill -9` at random moments of a write, and then what a user or an agent would do about it."""

import json
import random
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from stress_rig import SETTLE_S, WRITES, Agent, Shop, Trial, told

LANES = 8
PHASES = (
    "killed 1: before the call was recorded",
    "killed 2: with the call recorded, and no attempt",
    "killed 3: with an attempt recorded, and no effect yet",
    "killed 4: after the effect, with no answer recorded",
    "killed 5: after the answer was recorded",
    "killed 6: while recovering from an earlier kill",
)


@dataclass
class Write:
    """One order, which is to take effect once however often its sender is killed."""

    shop: Shop
    chance: random.Random
    tool: str
    arguments: dict
    kills_left: int
    kills: int = 0

    def ran(self) -> int:
        return self.shop.ledger.count("ran", self.arguments["order"])

    def expect(self, holds: object, violation: str) -> None:
        self.shop.trial.expect(holds, f"{self.arguments['order']}, which ran {self.ran()} times: {violation}")

    def find(self, calls: list[dict]) -> dict | None:
        return next((call for call in reversed(calls) if call["arguments"]["order"] == self.arguments["order"]), None)

    def resolve(self) -> None:
        """Settles a doubt as a user would, by asking the shop once nothing is under way."""
        time.sleep(SETTLE_S)
        done = self.shop.run("resolve", self.find(self.shop.writes())["id"], "--ran" if self.ran() else "--not-run")
        self.expect(done.returncode == 0, f"resolve failed: {done.stderr}")
        self.shop.trial.count("doubts settled by the user")


class Killer(threading.Thread):
    """Kills a process a random while after a random entry in the ledger.

    Moments that were drawn evenly over its life would nearly all fall in its start.
    """

    def __init__(self, write: Write, process: subprocess.Popen[bytes], since: int) -> None:
        super().__init__()
        self.write, self.process, self.since, self.had_run = write, process, since, False
        is_lost = write.arguments["lose"] and not write.shop.ledger.count("got", write.arguments["order"])
        cues = [None, "listed", "listed", "got", "ran", "answered", "answered"]
        self.cue = "got" if is_lost else write.chance.choice([None, "listed", "looked"] if write.kills else cues)
        self.delay = 10 ** write.chance.uniform(-4, -1.5) if self.cue else write.chance.uniform(0, 0.1)
        self.is_armed = is_lost or (write.kills_left > 0 and (not write.kills or write.chance.random() < 0.3))
        self.is_over = threading.Event()
        self.start()

    def run(self) -> None:
        ledger = self.write.shop.ledger
        while self.is_armed and self.cue and all(entry[0] != self.cue for entry in ledger.entries(self.since)):
            if self.is_over.wait(0.0005):
                return
        if self.is_armed:
            time.sleep(self.delay)
            self.process.kill()
            self.had_run = bool(self.write.ran())

    def finish(self) -> None:
        self.is_over.set()
        self.join()

    def audit(self) -> None:
        """Counts the kill, if it came in time, and checks the verdicts as it left them."""
        write = self.write
        if self.process.returncode != -signal.SIGKILL:
            return
        call = write.find(write.shop.audit())
        if write.kills:
            phase = 5
        elif not call:
            phase = 0
        elif not write.shop.attempts()[write.arguments["order"]]:
            phase = 1
        else:
            phase = 4 if call["state"] == "done" else 3 if self.had_run else 2
        write.shop.trial.count(PHASES[phase])
        write.kills, write.kills_left = write.kills + 1, write.kills_left - 1


def by_a_user(write: Write) -> None:
    """Runs the command again with its key, or without a key looks the call up and retries it."""
    shop, key = write.shop, ["--key", write.arguments["order"]] if write.chance.random() < 0.5 else []
    for _ in range(12):
        call = None if key or not write.kills else write.find(shop.writes())
        words = ["retry", call["id"]] if call else ["call", "shop", write.tool, json.dumps(write.arguments), *key]
        since = shop.ledger.size()
        with shop.start(*words) as process:
            killer = Killer(write, process, since)
            errors = process.communicate()[1]
            killer.finish()
        killer.audit()
        if process.returncode == 3:
            write.resolve()
        elif process.returncode != -signal.SIGKILL:
            return write.expect(process.returncode == 0, f"{words[0]} exited with {process.returncode}: {errors}")
    return write.expect(False, "it never ended")


def by_an_agent(write: Write) -> None:
    """Starts the guard again, and asks again, until it has an answer that says that the write ran."""
    for _ in range(12):
        since = write.shop.ledger.size()
        with Agent(write.shop, "--guard") as agent:
            killer = Killer(write, agent.tap, since)
            news = told(agent.call(write.tool, write.arguments) if agent.greet() else None)
            killer.finish()
        killer.audit()
        write.shop.trial.count(f"the agent was told: {news}")
        if news == "unknown":
            write.resolve()
        elif news == "nothing":
            write.expect(agent.tap.returncode == -signal.SIGKILL, f"the guard gave no answer: {agent.errors}")
        else:
            return write.expect(news not in ("error", "not_run"), f"the agent was told {news}")
    return write.expect(False, "it never ended")


def lane(trial: Trial, number: int, carry_out: Callable[[Write], None]) -> None:
    kills_left, orders = len(range(number, trial.kills, LANES)), 0
    with Shop(trial, f"lane{number}", is_http=number % 2 == 1) as shop:
        while kills_left > 0:
            orders += 1
            order = f"order-{number}-{orders}"
            chance = trial.random(order)
            arguments = {"order": order, "pause": round(chance.uniform(0, 0.03), 3), "lose": chance.random() < 0.1}
            write = Write(shop, chance, chance.choice(WRITES), arguments, kills_left)
            carry_out(write)
            write.expect(write.ran() == 1, "it was said to have run")
            kills_left = write.kills_left
        time.sleep(SETTLE_S)
        trial.count("verdicts checked at the end", len(shop.audit()))
        trial.count("orders", orders)
        trial.count("writes in the ledger", sum(entry[0] == "ran" for entry in shop.ledger.entries()))


def run(trial: Trial, carry_out: Callable[[Write], None]) -> None:
    with ThreadPoolExecutor(LANES) as pool:
        list(pool.map(lambda number: lane(trial, number, carry_out), range(LANES)))
    trial.count("killed in all", sum(trial.counts[phase] for phase in PHASES))
    # The second phase can be too short to hit.
    for phase in PHASES[:1] + PHASES[2:]:
        trial.expect(trial.counts[phase] or trial.kills < 200, f"the check is too weak, since none was {phase}")


def host(trial: Trial) -> None:
    run(trial, by_a_user)


def guard(trial: Trial) -> None:
    run(trial, by_an_agent)
