"""An MCP server of the 2025-06-18 revision, with the faults that real ones have been seen to have.

Usage: mcp_mock.py FOLDER [QUIRK ...]

  http=PORT  speak streamable HTTP, and print the URL; 0 is any port
  banner     print noise and a byte order mark before the first reply
  paged      list two tools a page
  looping    give the same cursor for ever
  mute       never answer
  instructing  say how its tools are to be used
  fragile    die of a first message other than `initialize`
  stubborn   outlive the end of its input and SIGTERM, and have a child that does too

In FOLDER, `journal` gets each message, `tools.json` replaces the tools, and while `down` is there
the server does not start. A tool that has no behaviour of its own says how it was called.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Send = Callable[[Json], None]

REVISION = "2025-06-18"
FOLDER = Path(sys.argv[1])
QUIRKS = dict(quirk.partition("=")[::2] for quirk in sys.argv[2:])

answers: "queue.Queue[Json]" = queue.Queue()


def tool(name: str) -> Json:
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}


def text(words: str, **more: Any) -> Json:
    return {"content": [{"type": "text", "text": words}], **more}


def list_tools(cursor: str | None) -> Json:
    own = FOLDER / "tools.json"
    names = ["ask", "die", "echo", "env", "fail", "hang", "raw", "swap"]
    tools = json.loads(own.read_text()) if own.exists() else [tool(name) for name in names]
    if "looping" in QUIRKS:
        return {"tools": tools, "nextCursor": "again"}
    if "paged" not in QUIRKS:
        return {"tools": tools}
    # The second page's cursor is the empty string, which is a valid one.
    start = 0 if cursor is None else 2 + len(cursor)
    more = {"nextCursor": "x" * start} if start + 2 < len(tools) else {}
    return {"tools": tools[start : start + 2], **more}


def call_tool(params: Json, send: Send) -> Json:
    name, arguments = params["name"], params.get("arguments", {})
    if name == "ask":
        form = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}
        send({"id": "q", "method": "elicitation/create", "params": {"message": "Which?", "requestedSchema": form}})
        return text(json.dumps(answers.get()["result"], sort_keys=True))
    if name == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "env":
        return text(json.dumps(dict(os.environ)))
    if name == "fail":
        return text("no such row", isError=True)
    if name == "hang":
        progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": 4, "message": "digging"}
        send({"method": "notifications/progress", "params": progress})
        threading.Event().wait()
    if name == "garble":
        return text("half \ud83d, whole \U0001f600, \\ud83d", structuredContent={"ratio": float("nan")})
    if name == "raw":
        return arguments
    if name == "swap":
        (FOLDER / "tools.json").write_text(json.dumps([tool("newcomer")]))
        for _ in range(200):
            send({"method": "notifications/tools/list_changed"})
    return text(f"{name} got {json.dumps(arguments, sort_keys=True)}")


def record(message: Json) -> None:
    with (FOLDER / "journal").open("a") as journal:
        journal.write(json.dumps({"pid": os.getpid(), **message}) + "\n")


def handle(message: Json, send: Send) -> None:
    method, params = message.get("method"), message.get("params") or {}
    if method is None:
        return answers.put(message)
    if "id" not in message or "mute" in QUIRKS:
        return None
    info = {"name": "mock", "version": "1"}
    advice = {"instructions": "Echo before you ask."} if "instructing" in QUIRKS else {}
    results: dict[str, Callable[[], Json]] = {
        "initialize": lambda: {"protocolVersion": REVISION, "capabilities": {"tools": {"listChanged": True}}, "serverInfo": info} | advice,
        "ping": dict,
        "tools/list": lambda: list_tools(params.get("cursor")),
        "tools/call": lambda: call_tool(params, send),
    }
    if method in results:
        return send({"id": message["id"], "result": results[method]()})
    return send({"id": message["id"], "error": {"code": -32601, "message": "Method not found"}})


def encode(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def serve_stdio() -> None:
    def send(message: Json) -> None:
        with writing:
            sys.stdout.buffer.write(encode(message) + b"\n")
            sys.stdout.buffer.flush()

    writing = threading.Lock()
    if "banner" in QUIRKS:
        sys.stdout.buffer.write(b"\x1b[32mMock ready\x1b[0m\r\n\n{\"level\":\"info\"}\n\xff\xfe\n\xef\xbb\xbf")
    if "stubborn" in QUIRKS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sleep", "86399"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    for line in sys.stdin:
        message = json.loads(line)
        record(message)
        if "fragile" in QUIRKS and message.get("method") == "server/discover":
            sys.exit("unknown request")
        threading.Thread(target=handle, args=(message, send), daemon=True).start()
    if "stubborn" in QUIRKS:
        threading.Event().wait()


class Http(BaseHTTPRequestHandler):
    sessions: set[str] = set()

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = self.headers["Mcp-Session-Id"]
        if not all(kind in self.headers["Accept"] for kind in ("application/json", "text/event-stream")):
            return self.send_error(406)
        if message.get("method") == "initialize":
            self.sessions.add(session := uuid.uuid4().hex)
        if session not in self.sessions:
            return self.send_error(404 if session else 400)
        record({**message, "authorization": self.headers["Authorization"]})
        if message.get("params", {}).get("name") == "busy":
            self.send_response(429)
            self.send_header("Retry-After", "7")
            return self.end_headers()
        is_request = "id" in message and "method" in message
        self.send_response(200 if is_request else 202)
        self.send_header("Mcp-Session-Id", session)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        return handle(message, self.send_event)

    def do_GET(self) -> None:
        self.send_error(405)

    def send_event(self, message: Json) -> None:
        self.wfile.write(b"data: " + encode(message) + b"\n\n")


if (FOLDER / "down").exists():
    record({"method": "refused to start"})
    sys.exit("the database is down")
elif "http" in QUIRKS:
    server = ThreadingHTTPServer(("127.0.0.1", int(QUIRKS["http"])), Http)
    print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()
else:
    serve_stdio()
