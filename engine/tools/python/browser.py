"""Drives Chromium in the sandbox for as long as a turn lasts: it answers each `N.call` beside this file once, with `N.result`."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import time
from pathlib import Path

from chromium import Chromium, Failure, Gone, Json
from page import Page

MAILBOX = Path(__file__).parent
# What the run's next browser begins with.
KEPT = MAILBOX.parent / "browser"
IDLE_SECONDS = 3600
MAX_TEXT = 2_000_000


def write(path: Path, content: Json) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(json.dumps(content, ensure_ascii=False).encode(errors="replace"))
    draft.rename(path)


def start(programs: list[str]) -> Chromium:
    program = next(filter(None, map(shutil.which, programs)), None)
    if program is None:
        sys.exit(127)
    # Its own sandbox needs namespaces, which root and many containers are not given.
    with contextlib.suppress(Gone):
        if os.geteuid() != 0:
            return Chromium(program, KEPT / "profile", [])
    return Chromium(program, KEPT / "profile", ["--no-sandbox"])


def answer(page: Page, order: Json) -> Json:
    page.order = order
    try:
        page.follow_tabs()
        outcome, text = "ok", getattr(page, f"do_{order['action']}")(order)
    except Failure as why:
        outcome, text = "error", f"Error: {why}."
    except TimeoutError:
        outcome, text = (
            "timed_out",
            "The page does not answer. The action may have taken effect. browser_navigate leaves it.",
        )
    page.order = {}
    notes = [f"[{it}]" for it in page.notes]
    page.notes.clear()
    return {"outcome": outcome, "text": "\n".join([*notes, text])[:MAX_TEXT]}


def main() -> None:
    state = KEPT / "state.json"
    KEPT.mkdir(exist_ok=True)
    earlier: Json = json.loads(state.read_bytes()) if state.exists() else {"cookies": [], "reference": 0}
    chromium = start(sys.argv[1:])
    # The profile has no cookies of a session, and not always the newest.
    with contextlib.suppress(Failure):
        chromium.call("Storage.setCookies", {"cookies": earlier["cookies"]})
    page = Page(chromium, MAILBOX, Path.cwd() / "downloads", earlier["reference"])
    done: set[Path] = set()
    used_at = time.monotonic()
    while time.monotonic() < used_at + IDLE_SECONDS:
        chromium.wait(lambda: False, 0.05)
        for call in set(MAILBOX.glob("*.call")) - done:
            done.add(call)
            order = json.loads(call.read_bytes())
            # It may have a password.
            call.unlink()
            result = answer(page, order)
            write(state, {"cookies": chromium.call("Storage.getCookies")["cookies"], "reference": page.outline.last})
            write(call.with_suffix(".result"), result)
            chromium.answers.clear()
            used_at = time.monotonic()


if __name__ == "__main__":
    try:
        main()
    except Gone:
        sys.exit("Chromium has ended.")
