"""Twenty taps at once, and one TUI that has to show every call of theirs."""

import fcntl
import os
import pty
import re
import select
import struct
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from stress_rig import PATIENCE_S, Agent, Shop, Trial, told

TAPS, CALLS = 20, 50
ROWS, COLUMNS = 100, 160
PAGE_UP = b"\x1b[5~"
PIECE = re.compile(r"\x1b\[([0-9;?<>=]*)([@-~])|\x1b\].*?(?:\x07|\x1b\\)|([^\x00-\x1f])")


class Screen:
    """The TUI on a pty, and as much of a terminal as it takes to read it."""

    def __init__(self, shop: Shop) -> None:
        self.terminal, far = pty.openpty()
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        self.process = shop.start(stdin=far, stdout=far, stderr=far, start_new_session=True)
        os.close(far)
        self.cells, self.row, self.column = [[" "] * COLUMNS for _ in range(ROWS)], 0, 0

    def read(self) -> str:
        """Takes in what is drawn until there is a pause, and returns the screen."""
        output = b""
        while select.select([self.terminal], [], [], 0.05)[0]:
            output += os.read(self.terminal, 1 << 16)
        for numbers, command, letter in PIECE.findall(output.decode(errors="replace")):
            if command == "H":
                self.row, self.column = (int(number) - 1 for number in (numbers or "1;1").split(";"))
            elif letter and self.column < COLUMNS:
                self.cells[self.row][self.column] = letter
                self.column += 1
        return "\n".join("".join(row) for row in self.cells)

    def shows(self, pattern: str) -> bool:
        deadline = time.monotonic() + PATIENCE_S / 10
        while not re.search(pattern, self.read()):
            if time.monotonic() > deadline:
                return False
        return True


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
            os.write(screen.terminal, b"G")
            deadline = time.monotonic() + PATIENCE_S / 10
            while len(seen) < TAPS * CALLS and time.monotonic() < deadline:
                seen |= set(re.findall(r"order=(o\d+x\d+\.).* done ", screen.read()))
                os.write(screen.terminal, PAGE_UP)
            together.wait()
            for agent in agents:
                agent.result()
            trial.expect(screen.process.poll() is None, "the TUI has exited")
        finally:
            together.abort()
            screen.process.kill()
            screen.process.wait()
            os.close(screen.terminal)
        ran = {order for event, order, _ in shop.ledger.entries() if event == "ran"}
        trial.expect(seen == ran, f"{len(ran - seen)} calls were never shown as done")
        trial.count("taps, of which half guard", TAPS)
        trial.count("writes in the ledger", len(ran))
        trial.count("calls read off the screen as done", len(seen))
        trial.count("verdicts checked", len(shop.audit(is_guarded=False)))
