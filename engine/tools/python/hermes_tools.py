"""Runs the script on standard input, and is the module by which that calls the run's tools.

Any name that is imported from here is the tool of that name. The results have the keys that Hermes Agent's do.
"""

from __future__ import annotations

import itertools
import json
import linecache
import os
import re
import shlex
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_MAILBOX = Path(__file__).parent
_NUMBERS = itertools.count(1)
_TURN = threading.Lock()
_PROCESS = os.getpid()
_FOLDER = os.getcwd()
# The arguments that can be given by their place.
_IN_ORDER = {
    "patch": "path old_string new_string replace_all",
    "read_file": "path offset limit",
    "search_files": "pattern target path file_glob limit",
    "terminal": "command timeout workdir",
    "web_extract": "urls char_limit",
    "web_search": "query limit",
    "write_file": "path content",
}


def _exchange(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if os.getpid() != _PROCESS:
        raise RuntimeError("only the script's own process can call tools; use threads")
    request = json.dumps({"name": name, "arguments": arguments}, default=os.fspath)
    with _TURN:
        number = next(_NUMBERS)
        time_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        call, result = _MAILBOX / f"{number}.call", _MAILBOX / f"{number}.result"
        draft = _MAILBOX / "draft"
        draft.write_text(request)
        draft.rename(call)
        pause = 0.001
        while not result.exists():
            time.sleep(pause)
            pause = min(pause * 1.3, 0.2)
        answer: dict[str, Any] = json.loads(result.read_bytes())
        call.unlink()
        result.unlink()
        signal.setitimer(signal.ITIMER_REAL, time_left)
    return answer


def _parts(name: str, arguments: dict[str, Any], text: str) -> dict[str, Any]:
    if name == "read_file":
        lines = re.findall(r"^(\d+)\|.*", text, re.MULTILINE)
        more = re.search(r"^\[Lines \d+ to \d+ of (\d+)\.", text, re.MULTILINE)
        total = int(more[1] if more else lines[-1] if lines else 0)
        content = "\n".join(re.findall(r"^\d+\|.*", text, re.MULTILINE))
        return {"content": content, "total_lines": total, "truncated": bool(more)}
    if name == "search_files":
        lines = [it for it in text.split("\n") if it and not it.startswith(("[", "No match"))]
        matches = [it for it in map(_match, lines) if it]
        truncated = bool(re.search(r"^\[(Stopped|Not searched)", text, re.MULTILINE))
        has_names = arguments.get("target") == "files" or arguments.get("output_mode") == "files_only"
        return {"truncated": truncated, **({"files": lines, "matches": lines} if has_names else {"matches": matches})}
    if name == "web_search":
        hits = re.findall(r"^\d+\. (.*)\n(.*)\n(.*)", text, re.MULTILINE)
        return {"data": {"web": [dict(zip(("title", "url", "description"), it)) for it in hits]}}
    if name == "web_extract":
        urls = arguments["urls"] if isinstance(arguments["urls"], list) else [arguments["urls"]]
        names = "|".join(re.escape(it) for it in urls)
        pages = re.split(rf"(?:\A|\n\n)(?=\[(?:{names})\]\n|Error: cannot fetch (?:{names}): )", text)[1:]
        return {"results": [_page(url, page) for url, page in zip(urls, pages)]}
    return {}


def _match(line: str) -> dict[str, Any] | None:
    """Both a file's name and its text may have a number between colons."""
    for it in re.finditer(r":(?=(\d+):(.*))", line):
        if os.path.isfile(os.path.join(_FOLDER, line[: it.start()])):
            return {"path": line[: it.start()], "line": int(it[1]), "content": it[2]}
    return None


def _from_here(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """After `os.chdir`, a tool's paths are from the new folder too."""
    key = "workdir" if name == "terminal" else "path" if "path" in _IN_ORDER.get(name, "") else ""
    path = os.fspath(arguments.get(key, ""))
    if not key or os.getcwd() == _FOLDER or path.startswith("~"):
        return arguments
    return {**arguments, key: os.path.join(os.getcwd(), path)}


def _page(url: str, text: str) -> dict[str, Any]:
    if text.startswith("Error: "):
        return {"url": url, "title": "", "content": "", "error": text}
    content = text.partition("\n")[2]
    title = re.match(r"# (.*)", content)
    return {"url": url, "title": title[1] if title else "", "content": content, "error": None}


def call(name: str, /, **arguments: Any) -> dict[str, Any]:
    """For a tool whose name Python cannot spell."""
    arguments = {key: value for key, value in arguments.items() if value is not None}
    answer = _exchange(name, _from_here(name, arguments))
    text, status = answer["text"], answer["exit_status"]
    if name == "terminal":
        output = text.rpartition(f"[exit status {status}]")[0].rstrip("\n")
        if status is not None:
            return {"output": output, "exit_code": status, "result": text}
        return {"output": text, "exit_code": 0 if answer["outcome"] == "ok" else -1, **_plain(answer)}
    return {**_plain(answer), **(_parts(name, arguments, text) if answer["outcome"] == "ok" else {})}


def _plain(answer: dict[str, Any]) -> dict[str, Any]:
    if answer["outcome"] == "ok":
        return {"success": True, "result": answer["text"]}
    return {"success": False, "result": answer["text"], "error": answer["text"]}


def __getattr__(name: str) -> Callable[..., dict[str, Any]]:
    if name.startswith("_"):
        raise AttributeError(name)

    def tool(*values: Any, **arguments: Any) -> dict[str, Any]:
        names = _IN_ORDER.get(name, "").split()
        if len(values) > len(names):
            raise TypeError(f"give the arguments of {name} by their names")
        return call(name, **dict(zip(names, values)), **arguments)

    return tool


def json_parse(text: str) -> Any:
    return json.loads(text, strict=False)


def shell_quote(text: str) -> str:
    return shlex.quote(text)


def retry(fn: Callable[[], Any], max_attempts: int = 3, delay: float = 2) -> Any:
    for attempt in range(max_attempts - 1):
        try:
            return fn()
        except Exception:  # noqa: BLE001
            time.sleep(delay * 2**attempt)
    return fn()


__all__ = [*_IN_ORDER, "call", "json_parse", "retry", "shell_quote"]  # noqa: PLE0604

if __name__ == "__main__":
    # As `python3 -` would run it. With no handler, the timer's signal ends even a loop in C.
    sys.modules["hermes_tools"] = sys.modules["__main__"]
    sys.modules["__main__"] = script = type(sys)("__main__")
    signal.setitimer(signal.ITIMER_REAL, int(sys.argv.pop()))
    sys.argv[0], sys.path[0] = "-", ""
    source = sys.stdin.buffer.read()
    linecache.cache["script"] = (0, None, source.decode().splitlines(keepends=True), "script")
    sys.excepthook = lambda kind, error, trace: traceback.print_exception(kind, error, trace and trace.tb_next)
    exec(compile(source, "script", "exec"), vars(script))  # noqa: S102
