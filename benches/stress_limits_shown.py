"""The limits on what is displayed, copied, opened and exported."""

import base64
import contextlib
import json
import os
import re
from pathlib import Path

from stress_capped import FRAME, KIB, MIB, Capped, comes, snooped
from stress_screen import Screen

CLIPBOARD = re.compile(rb"\x1b\]52;c;([^\x07\x1b]*)[\x07\x1b]")
IMAGE = {"type": "image", "mimeType": "image/png", "data": "AAAA"}


def answered(result: dict) -> bytes:
    """A call and its result, as mcpsnoop records them."""
    answer = {"seq": 2, "direction": "s2c", "raw": {"jsonrpc": "2.0", "id": "charge", "result": result}}
    return snooped() + json.dumps(json.loads(snooped()) | answer, separators=(",", ":")).encode() + b"\n"


def opened(shop: Capped, recording: Path) -> contextlib.closing[Screen]:
    screen = Screen(shop, "open", recording)
    screen.shows("✓ done")
    return contextlib.closing(screen)


def copied(shop: Capped) -> None:
    """`y` on the Arguments tab copies all of them."""
    for size in (MIB, MIB + 1):
        arguments = b'{"a":"'.ljust(size - 2, b"x") + b'"}'
        with opened(shop, shop.file(answered({"content": []}).replace(b"{}", arguments, 1))) as screen:
            screen.press(b"\t")
            screen.shows('a"?: "xxx')
            screen.press(b"y")
            is_told = screen.shows("Copied" if size == MIB else "limit of 1 MiB")
            copies = [base64.b64decode(it) for it in CLIPBOARD.findall(screen.output)]
            is_right = is_told and copies == ([arguments] if size == MIB else [])
            shop.check(is_right, f"of {size} bytes, {list(map(len, copies))} were copied:\n{screen.read()}")


def story_files(shop: Capped) -> None:
    around = len(answered({"content": [IMAGE], "a": ""}).split(b'"raw":')[-1]) - len("}\n")
    for size, says in [(16 * MIB - KIB, "image/png"), (16 * MIB + 1, "see the Result tab")]:
        with opened(shop, shop.file(answered({"content": [IMAGE], "a": "x" * (size - around)}))) as screen:
            is_right = screen.shows(says) and ("image/png" in screen.read()) == (size <= 16 * MIB)
            shop.check(is_right, f"the story of {size} bytes is:\n{screen.read()}")


def largest_result(shop: Capped) -> None:
    """A whole frame, in the Result tab and in each export."""
    for shape, size, says in [("text", FRAME, "xxx"), ("wide", FRAME - KIB, "structuredContent")]:
        shop.forget()
        shop.answers(0, "", shape=shape, size=size)
        (recording,) = shop.home.glob("sessions/*.jsonl")
        with opened(shop, recording) as screen:
            screen.press(b"\t\t")
            shop.check(screen.shows(rf"(?s)\[Result\].*{says}"), f"{shape} is shown as: {screen.output[-400:]}")
        for kind in ("otlp", "har", "markdown", "jsonl"):
            shop.gives(0, "answer", "export", recording, "--format", kind)


def waterfall(shop: Capped) -> None:
    """The run has a row, and each of its steps has one and another for its attempt."""
    step = '[[step]]\nid = "s{0}"\npeer = "shop"\ntool = "lookup"\ngroup = "g"\nargs = {{ order = "o{0}" }}\n'.format
    for steps in (50, 150):
        shop.forget()
        ran = shop.run("run", shop.file(step(number).encode() for number in range(steps)), "--json")
        text = shop.run("show", json.loads(ran.stdout.splitlines()[-1])["id"]).stdout
        rows, is_cut = text.count("│\n"), "The rest of the tree is left out" in text
        is_right = rows == 200 and is_cut if steps > 100 else 2 * steps < rows <= 200 and not is_cut
        shop.check(is_right, f"{steps} steps have {rows} rows: {text[-400:]}")


def opened_files(shop: Capped) -> None:
    """The desktop's opener is a script that takes notes."""
    notes = shop.directory / "notes"
    shop.file(b'#!/bin/sh\necho "$1" >> "%s"' % bytes(notes), name="xdg-open").chmod(0o700)
    shop.prefix += ["env", "DISPLAY=none", f"PATH={shop.directory}:{os.environ['PATH']}"]
    for count in (8, 9):
        notes.write_text("")
        shop.answer_with("tools/call", lambda _, count=count: {"content": [IMAGE] * count})
        call = json.loads(shop.run("call", "shop", "answer", f"n:={count}", "--json").stdout)["id"]
        saved = shop.run("save", call, "--to", f"files{count}", "--open")
        comes(lambda: notes.read_text().count("\n") >= 8)
        found = len(list(shop.directory.glob(f"files{count}/*"))), notes.read_text().count("\n")
        shop.check(found == (count, 8), f"of {count} files, {found} were saved and opened: {saved}")


def report(shop: Capped) -> None:
    """Each call has no answer, and so deserves a story."""
    for calls, rest in [(20, []), (21, ["1"]), (100, ["80"]), (101, ["81", "1"])]:
        recording = shop.file(snooped(tool=f"t{number}") for number in range(calls))
        text = shop.run("export", recording, "--format", "markdown").stdout
        found = text.count("\n### "), len(re.findall(r"(?m)^\| .*`t\d+`", text)), re.findall(r"Not shown: (\d+)", text)
        shop.check(found == (20, min(calls, 100), rest), f"{calls} calls gave these stories, rows and rest: {found}")


def differences(shop: Capped) -> None:
    for count in (100, 101, 1_000_000):
        pair = [
            shop.file(answered({"content": [], "structuredContent": {"a": [side] * count}}), name=f"side{side}")
            for side in (0, 1)
        ]
        entries = [json.loads(line) for line in shop.run("diff", *pair, "--json").stdout.splitlines()]
        found = [(len(entry["differences"]), entry["more"]) for entry in entries]
        shop.check(found == [(100, count - 100)], f"of {count} differences, {found} are kept and counted")


ON_STDIO = [copied, story_files, largest_result, waterfall, report, differences]
ON_HTTP = [opened_files]
