"""Twenty taps at once, and one TUI that has to show every call of theirs."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from stress_rig import PATIENCE_S, Agent, Shop, Trial, told
from stress_screen import Screen

TAPS, CALLS = 20, 50
PAGE_UP = b"\x1b[5~"


def work(shop: Shop, number: int, together: threading.Barrier) -> None:
    chance = shop.trial.random(number)
    with Agent(shop, *(["--guard"] if number % 2 else []), name=f"tap{number}") as agent:
        agent.greet()
        together.wait()
        for call in range(CALLS):
            news = told(agent.call("charge", {"order": f"o{number}x{call}."}))
            shop.trial.expect(news == "success", f"call {call} through tap {number} gave {news}")
            time.sleep(chance.uniform(0, 0.02))
        together.wait()


def run(trial: Trial) -> None:
    with Shop(trial, "taps", is_http=False) as shop, ThreadPoolExecutor(TAPS) as pool:
        screen, together, seen = Screen(shop), threading.Barrier(TAPS + 1, timeout=PATIENCE_S), set()
        try:
            trial.expect(screen.shows("indoubt"), "the TUI did not start")
            agents = [pool.submit(work, shop, number, together) for number in range(TAPS)]
            together.wait()
            while together.n_waiting < TAPS and not any(agent.done() for agent in agents):
                screen.read()
            trial.expect(screen.shows(f"Calls .*{TAPS * CALLS}"), f"the TUI does not count them:\n{screen.read()}")
            screen.press(b"G")
            deadline = time.monotonic() + PATIENCE_S / 10
            while len(seen) < TAPS * CALLS and time.monotonic() < deadline:
                seen |= set(re.findall(r"order=(o\d+x\d+\.).* done ", screen.read()))
                screen.press(PAGE_UP)
            together.wait()
            for agent in agents:
                agent.result()
            trial.expect(screen.process.poll() is None, "the TUI has exited")
        finally:
            together.abort()
            screen.close()
        ran = {order for event, order, _ in shop.ledger.entries() if event == "ran"}
        trial.expect(seen == ran, f"{len(ran - seen)} calls were never shown as done")
        trial.count("taps, of which half guard", TAPS)
        trial.count("writes in the ledger", len(ran))
        trial.count("calls read off the screen as done", len(seen))
        trial.count("verdicts checked", len(shop.audit(is_guarded=False)))
