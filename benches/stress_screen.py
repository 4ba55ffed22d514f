"""The TUI on a pty."""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import termios
import time

from stress_rig import PATIENCE_S, Shop

ROWS, COLUMNS = 100, 160
PIECE = re.compile(r"\x1b\[([0-9;?<>=]*)([@-~])|\x1b\].*?(?:\x07|\x1b\\)|([^\x00-\x1f])")


class Screen:
    """As much of a terminal as it takes to read the TUI."""

    def __init__(self, shop: Shop, *words: object) -> None:
        self.terminal, far = pty.openpty()
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        self.process = shop.start(*words, stdin=far, stdout=far, stderr=far, start_new_session=True)
        os.close(far)
        self.cells, self.row, self.column = [[" "] * COLUMNS for _ in range(ROWS)], 0, 0
        self.output = b""

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)

    def press(self, keys: bytes) -> None:
        os.write(self.terminal, keys)

    def read(self) -> str:
        """Takes in what is drawn until there is a pause, and returns the screen."""
        output = b""
        # Reading fails once the TUI has exited, and its last words are then on the screen.
        with contextlib.suppress(OSError):
            while select.select([self.terminal], [], [], 0.05)[0]:
                output += os.read(self.terminal, 1 << 16)
        self.output += output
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
            if time.monotonic() > deadline or self.process.poll() is not None:
                return False
        return True
