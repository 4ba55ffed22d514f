"""The limits on options, and on the files that are read."""

import gzip
import itertools
from pathlib import Path

from stress_capped import CAP_BYTES, KIB, MIB, Capped, snooped
from stress_server import filler

HEADER = b'{"indoubt":1,"session":"s","started":"2026-01-01T00:00:00Z","version":"0.1.0"}\n'


def options(shop: Capped) -> None:
    charge = ["call", "shop", "charge", "order=A"]
    shop.gives(0, "charged", *charge, "--key", "k" * 1_024, "--attempts", 1_000)
    shop.gives(2, "1,?024", *charge, "--key", "k" * 1_025)
    shop.gives(2, "1,?000", *charge, "--attempts", 1_001)
    playbook = shop.file(b'[[step]]\nid = "a"\npeer = "shop"\ntool = "charge"\nargs = { order = "A" }')
    breaks, faults = ([f"--{word}{number}:drop-reply" for number in range(65)] for word in ("break=name:", "fault="))
    results = [word.replace("--break", "--break-result") for word in breaks]
    shop.gives(0, "done", "run", playbook, *breaks[:64], *results[:64])
    for too_many in (breaks, results):
        shop.gives(2, "64", "run", playbook, *too_many)
    shop.gives(0, "", "tap", *faults[:63], f"--fault={':drop-reply':x>1024}", "--", "true")
    shop.gives(2, "64", "tap", *faults, "--", "true")
    shop.gives(2, "1,?024", "tap", f"--fault={':drop-reply':x>1025}", "--", "true")


def config(shop: Capped) -> None:
    shop.configure("#" * (16 * MIB - shop.config.stat().st_size))
    shop.gives(0, "shop", "peers")
    shop.configure("#")
    shop.gives(2, "16 MiB", "peers")
    for start, unit in [(b"a = ", b"["), (b"a", b".a"), (b'{"mcpServers":', b'{"a":')]:
        shop.config = shop.file(start, filler(unit, MIB), b" = 1")
        shop.gives(2, "input:1", "peers")
    shop.config = Path("/dev/stdin")
    shop.gives(2, "16 MiB", "peers", fed=filler(b"#", None))


def playbook(shop: Capped) -> None:
    """The shop is down, so the whole of it is checked and the run ends at its first step."""
    shop.config.write_text('[peers.shop]\ncommand = "false"\nattempts = 1')
    steps = [b'[[step]]\nid = "s%d"\npeer = "shop"\ntool = "charge"\n' % number for number in range(10_001)]
    shop.gives(4, "s0", "run", shop.file(steps[:-1]))
    shop.gives(2, "10,?000", "run", shop.file(steps))


def recording_line(shop: Capped) -> None:
    head, tail = b'{"t":1,"later":"', b'"}'
    for says, size in [("(?s)^(?!.*256 MiB)", 256 * MIB), ("256 MiB", 272 * MIB)]:
        shop.gives(0, says, "calls", shop.file(HEADER, head, filler(b"x", size - len(head + tail)), tail, b"\n"))
    with shop.file(HEADER, head).open("ab") as file:
        file.truncate(2 * CAP_BYTES)
    shop.gives(0, "256 MiB", "calls", file.name)


def import_record(shop: Capped) -> None:
    head, tail = snooped(tool="big", arguments=b'{},"a":"@"').split(b"@")
    room = 128 * MIB - len(head + tail)
    shop.gives(0, "big", "calls", shop.file(snooped(), head, filler(b"x", room), tail))
    too_long = itertools.chain([snooped(), head], filler(b"x", 129 * MIB), [tail, snooped(tool="after")])
    shop.gives(0, "(?s)128 MiB.*after", "calls", "-", fed=too_long)
    shop.gives(0, "deep", "calls", shop.file(snooped(tool="deep", arguments=b'{"a":%s}' % (b"[" * MIB + b"]" * MIB))))


def import_bomb(shop: Capped) -> None:
    packed = gzip.compress(b" " * (16 * MIB - 1) + b"\n")
    fitting = (256 * MIB) // (16 * MIB - 200 * len(packed))
    for code, says, blocks in [(0, "charge", fitting), (2, "unpack it first", fitting + 2)]:
        shop.gives(code, says, "calls", shop.file(gzip.compress(snooped()), [packed] * blocks))
    for start in (snooped(), HEADER):
        shop.gives(2, "unpack it first", "check", shop.file(gzip.compress(start), [packed] * 64))


def import_nonsense(shop: Capped) -> None:
    for unit in (b"\0", b"[", b"y\n", b'{"a":'):
        shop.gives(2, "not a|neither", "check", "-", fed=filler(unit, None))


def import_peers(shop: Capped) -> None:
    shop.gives(0, "p4095", "calls", shop.file(map(snooped, range(4_096))))
    shop.gives(2, "4,?096", "calls", shop.file(map(snooped, range(4_097))))


def stats_rows(shop: Capped) -> None:
    """The sum of all calls has a row, and so has the peer."""
    for says, names in [(r"(?s)^(?!.*\(others\)).*t1997", 1_998), (r"\(others\) +1 ", 1_999)]:
        shop.gives(0, says, "stats", shop.file(snooped(tool=f"t{number}") for number in range(names)))


def import_size(shop: Capped) -> None:
    """Comments make up the size, so the text passes through a pipe and takes no room on disk."""
    first, last = snooped(), snooped(tool="last")
    for code, says, size in [(0, "last", 32 << 30), (2, "32 GiB", (32 << 30) + 1)]:
        comments = filler(b"#" * (64 * KIB - 1) + b"\n", size - len(first + last) - 1)
        shop.gives(code, says, "calls", "-", fed=itertools.chain([first], comments, [b"\n", last]))


CASES = [options, config, playbook, recording_line, stats_rows]
CASES += [import_record, import_bomb, import_nonsense, import_peers, import_size]
