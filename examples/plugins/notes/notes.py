"""A Kiroku plugin. It is started in its own folder for each call and hook, and reads one JSON object."""

import json
import sys
from pathlib import Path
from typing import Any

NOTES = Path("notes.txt")


def answer(request: dict[str, Any]) -> str:
    text = " ".join(request["arguments"].get("text", "").split())
    if request["event"] == "before_tool":
        if "password" in text.lower():
            return json.dumps({"verdict": "deny", "reason": "Notes are no place for passwords."})
        return ""
    if request["tool"] == "add_note":
        with NOTES.open("a", encoding="utf-8") as notes:
            notes.write(f"{text}\n")
        return "Noted."
    return NOTES.read_text(encoding="utf-8") if NOTES.exists() else "There are no notes."


if __name__ == "__main__":
    sys.stdout.buffer.write(answer(json.load(sys.stdin.buffer)).encode())
