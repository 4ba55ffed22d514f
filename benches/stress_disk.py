"""A disk that fills up under a host, a plain tap and a guard, and later has room again.

The disk is a small tmpfs in a mount namespace, so this file runs itself under `unshare`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from stress_rig import Agent, Shop, Trial, told

PAGE = 4096
DISK_BYTES = 4 << 20
PADDING = "x" * 3000


class Disk:
    def __init__(self, path: Path) -> None:
        self.path, self.ballast = path, path / "ballast"
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "stress", path], check=True)

    def fill(self, pages_left: int) -> None:
        with self.ballast.open("wb", buffering=0) as file:
            file.truncate(file.write(bytes(DISK_BYTES)) - pages_left * PAGE)

    def free(self) -> None:
        self.ballast.unlink()

    def shop(self, trial: Trial, name: str, is_http: bool) -> Shop:
        shutil.rmtree(self.path / "home", ignore_errors=True)
        return Shop(trial, name, is_http, self.path / "home")


def host(trial: Trial, disk: Disk, pages: int, is_keyed: bool) -> int:
    """Makes one write with so much room, and returns its exit code."""
    with disk.shop(trial, f"host-{pages}-{is_keyed}", is_http=pages % 2 == 1) as shop:
        words = ["call", "shop", "charge", json.dumps({"order": "A", "padding": PADDING})]
        words += ["--key", "k"] if is_keyed else []
        disk.fill(pages)
        done = shop.run(*words)
        disk.free()
        shop.audit()
        code, ran = done.returncode, shop.ledger.count("ran", "A")
        is_true = (code, ran) in [(0, 1), (2, 0), (3, 0), (3, 1), (4, 0)]
        trial.expect(is_true, f"with {pages} pages, the host exited with {code} and it ran {ran} times: {done.stderr}")
        is_clear = code == 0 or "space" in done.stderr or "disk" in done.stderr
        trial.expect(is_clear, f"with {pages} pages, the host did not name the cause: {done.stderr}")
        trial.count(f"host: exit {code}")
        if is_keyed:
            again = shop.run(*words)
            trial.expect(again.returncode in (0, 3), f"with room again, the host failed: {again.stderr}")
            shop.audit()
        return code


def tap(trial: Trial, disk: Disk, pages: int, is_guard: bool, is_full_at_first: bool) -> None:
    """Its agent asks for each write again if it fails, and once more from a new tap when there is room."""
    kind, options = ("guard", ["--guard"]) if is_guard else ("plain tap", [])
    with disk.shop(trial, f"{kind}-{pages}-{is_full_at_first}", is_http=pages % 2 == 1) as shop:
        where, failed, answers = shop.directory.name, [], []
        if is_full_at_first:
            disk.fill(pages)
        with Agent(shop, *options) as agent:
            is_up = agent.greet()
            if not is_full_at_first:
                trial.expect(told(agent.call("charge", {"order": "first"})) == "success", f"{where}: the first failed")
                disk.fill(pages)
            for number in range(pages + 2 if is_up else 0):
                arguments = {"order": f"A{number}", "padding": PADDING}
                answers.append(agent.call("charge", arguments))
                news = told(answers[-1])
                trial.count(f"{kind}: the agent was told: {news}")
                if news != "success":
                    failed += [arguments] if told(agent.call("charge", arguments)) != "success" else []
            is_reading = is_up and told(agent.call("lookup", {"order": "first"})) == "success"
            trial.expect(is_reading, f"{where}: reads do not pass")
        disk.free()
        said = f"{agent.errors} {answers if is_guard else ''}"
        trial.expect("space" in said or "disk" in said, f"{where}: it did not name the cause: {said}")
        trial.expect(bool(failed) == is_guard, f"{where}: {len(failed)} writes failed")
        shop.audit(is_guard)
        with Agent(shop, *options) as agent:
            agent.greet()
            for arguments in failed:
                trial.count(f"{kind}: with room again, it was told: {told(agent.call('charge', arguments))}")
        shop.audit(is_guard)


def inside(trial: Trial) -> None:
    disk = Disk(trial.directory / "disk")
    try:
        for is_keyed in (False, True):
            is_done = any(host(trial, disk, pages, is_keyed) == 0 for pages in range(100))
            trial.expect(is_done, "the host never had room enough")
        for pages in range(8):
            for is_guard in (False, True):
                tap(trial, disk, pages, is_guard, is_full_at_first=False)
                tap(trial, disk, pages * 3, is_guard, is_full_at_first=True)
    finally:
        subprocess.run(["umount", "--lazy", disk.path], check=True)


def run(trial: Trial) -> None:
    directory = trial.directory / "inside"
    directory.mkdir()
    command = ["unshare", "--map-root-user", "--mount", sys.executable, __file__, trial.binary, directory]
    trial.expect(subprocess.run(command, check=False).returncode == 0, "the run under `unshare` failed, as above")


if __name__ == "__main__":
    with Trial(Path(sys.argv[1]), Path(sys.argv[2]), seed=0) as own:
        inside(own)
    sys.exit(bool(own.violations))
