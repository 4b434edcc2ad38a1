"""Daytona's API, version 2, with sandboxes on this machine: daytona_api.py FOLDER KEY [--validate] [--flaky] [--capped]

It prints its URL. `--validate` holds every body, in and out, against the SDK's own models.
`--flaky` loses its first answer to a create, lets each sandbox token do only a few things, and gives
the toolbox's URL in its other form. `--capped` cuts lifetimes to an hour, as a plan may.
"""

from __future__ import annotations

import base64
import importlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, Any, Callable
from urllib.parse import parse_qsl, urlsplit

from sandbox import Machine

Json = dict[str, Any]

ROOT, KEY = Path(sys.argv[1]), sys.argv[2]
VALIDATE, FLAKY = "--validate" in sys.argv, "--flaky" in sys.argv
NOW = "2030-01-01T00:00:00Z"
PAGE_FRAMES = 16
MAX_BODY_BYTES = 1 << 20
LIFECYCLE = {"idle_expiry_seconds", "on_idle_timeout", "timeout_seconds", "on_timeout"}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str = "") -> None:
        self.status, self.body = status, {"code": code, "message": message or code, "source": "DAYTONA_API"}


def conform(model: str, body: Json, known: set[str] | None = None) -> Json:
    """`known` are the fields that this fake has a meaning for."""
    if known is not None and body.keys() - known:
        raise Refusal(400, "BAD_REQUEST", f"unknown fields: {body.keys() - known}")
    if VALIDATE:
        side, name = model.split(".")
        file = re.sub("(?<=.)([A-Z])", r"_\1", name).lower()
        module = importlib.import_module(f"daytona.v2._gen.{side}.models.{file}")
        parsed = getattr(module, name).from_dict(body)
        unknown = body.keys() - {field.alias or key for key, field in type(parsed).model_fields.items()}
        if unknown or "unknown_default_open_api" in repr(parsed):
            raise Refusal(400, "BAD_REQUEST", f"{name} does not take {unknown or body}")
    return body


def granted(wanted: Json) -> Json:
    cut = {"timeout_seconds": min(wanted.get("timeout_seconds", 3600), 3600)} if "--capped" in sys.argv else {}
    return {**wanted, **cut, "timeout_at": NOW, "wake_on_request": False}


class Process:
    def __init__(self, machine: Machine, request: Json) -> None:
        self.id, self.request = uuid.uuid4().hex, request
        self.frames: list[tuple[str, bytes]] = []
        self.ended = threading.Event()
        self.child = machine.spawn(request.get("argv") or ["sh", "-c", request["shellCommand"]], subprocess.PIPE)
        assert self.child.stdin
        self.stdin = self.child.stdin
        if request.get("stdin") != "open":
            self.stdin.close()
        threading.Thread(target=self.follow, daemon=True).start()

    def follow(self) -> None:
        def record(channel: str, pipe: IO[bytes]) -> None:
            with pipe:
                while piece := os.read(pipe.fileno(), 1 << 16):
                    self.frames.append((channel, piece))

        errors = threading.Thread(target=record, args=("stderr", self.child.stderr), daemon=True)
        errors.start()
        assert self.child.stdout
        record("stdout", self.child.stdout)
        errors.join()
        self.child.wait()
        self.ended.set()

    def result(self) -> Json:
        return {"exitCode": self.child.returncode, "reason": "exited"} if self.ended.is_set() else {}

    def describe(self) -> Json:
        fixed = {"id": self.id, "createdAt": NOW, "cwd": "/", "kind": "exec", "truncatedHead": False}
        chosen = {"keepLogs": self.request.get("keepLogs", "until_cleanup"), "stdin": self.request.get("stdin", "closed")}
        return {**fixed, **chosen, "state": "terminal" if self.ended.is_set() else "running", **self.result()}

    def page(self, query: Json) -> Json:
        ended, start = self.ended.is_set(), int(query.get("cursor") or 0)
        frames = self.frames[start : start + PAGE_FRAMES]
        binary = query.get("encoding", query.get("logs")) == "base64"
        return {
            "frames": [
                {
                    "channel": channel,
                    "cursor": str(start + index + 1),
                    "data": base64.b64encode(data).decode() if binary else data.decode(errors="replace"),
                    "timestamp": 0,
                }
                for index, (channel, data) in enumerate(frames)
            ],
            "nextCursor": str(start + len(frames)),
            "eof": ended and start + len(frames) == len(self.frames),
            "truncatedHead": False,
        }


class Sandbox:
    def __init__(self, order: Json) -> None:
        self.id, self.order, self.status = f"sbx_{uuid.uuid4().hex}", order, "running"
        self.ready_at = time.monotonic() + 0.05
        self.machine = Machine(ROOT / self.id)
        self.machine.boot(order)
        self.changing = threading.Lock()
        self.tokens: dict[str, float] = {}
        self.processes: dict[str, Process] = {}

    def state(self) -> str:
        return self.status if time.monotonic() > self.ready_at else "booting"

    def mint(self) -> str:
        token = uuid.uuid4().hex
        self.tokens[token] = 6 if FLAKY else float("inf")
        return token

    def describe(self) -> Json:
        sizes = {"class": "linux", "cores_max": 2, "cpu": 1, "disk_mib": 1024, "memory_mib": 1024}
        place = {"port_map": [], "region_id": "earth", "toolbox_proxy_url": f"{URL}/toolbox" + ("/{sandbox_id}" if FLAKY else "")}
        life = {"status": self.state(), "lifecycle_policy": granted(self.order.get("lifecycle_policy", {}))}
        return conform("api.Sandbox", {"id": self.id, "name": self.id, **life, **sizes, **place})


sandboxes: dict[str, Sandbox] = {}
by_key: dict[str, Sandbox] = {}
creating = threading.Lock()


def create(body: Json, key: str | None) -> Json:
    known = {"labels", "image", "cores_max", "memory_max_mib", "persistent", "network_policy", "lifecycle_policy"}
    conform("api.CreateSandboxRequest", body, known | {"wait_seconds", "idempotency_key"})
    conform("api.UpdateSandboxLifecyclePolicyRequest", body.get("lifecycle_policy", {}), LIFECYCLE)
    policy = body.get("network_policy", {})
    conform("api.SetSandboxNetworkPolicyRequest", policy, {"block_all", "allow_domains", "allow_cidrs"})
    if "allow_domains" in policy and policy.get("block_all") is False:
        raise Refusal(400, "NETWORK_POLICY_DOMAINS_REQUIRE_BLOCK_ALL")
    if policy.get("allow_cidrs") and not (policy.get("block_all") or "allow_domains" in policy):
        raise Refusal(400, "BAD_REQUEST", "allow_cidrs would have no effect")
    if body.get("cores_max", 1) % 0.5:
        raise Refusal(400, "BAD_REQUEST", "cores_max must be a multiple of 0.5")
    with creating:
        sandbox = by_key.get(key or "")
        is_replay = sandbox is not None and sandbox.status != "deleted"
        if sandbox is None or not is_replay:
            sandbox = by_key[key or uuid.uuid4().hex] = Sandbox(body)
            sandboxes[sandbox.id] = sandbox
        elif sandbox.order != body:
            raise Refusal(409, "IDEMPOTENCY_KEY_REUSED")
    if FLAKY and not is_replay:
        raise Refusal(503, "SERVICE_UNAVAILABLE")
    described = {key: sandbox.describe()[key] for key in ("id", "name", "status", "toolbox_proxy_url")}
    answer = {**described, "wait_cap_seconds": 60, "access_token": None if is_replay else sandbox.mint()}
    return conform("api.SandboxCreateOperation", answer)


def manage(method: str, sandbox: Sandbox, action: str, body: Json) -> Json:
    changes: dict[str, tuple[str, str, Callable[[], object]]] = {
        "pause": ("running", "paused", lambda: sandbox.machine.signal(signal.SIGSTOP)),
        "resume": ("paused", "running", lambda: sandbox.machine.signal(signal.SIGCONT)),
        "stop": ("running", "stopped", sandbox.machine.halt),
        "start": ("stopped", "running", lambda: None),
    }
    if (method, action) == ("GET", ""):
        return sandbox.describe()
    if (method, action) == ("DELETE", ""):
        sandbox.status = "deleted"
        sandbox.machine.halt()
    elif sandbox.status == "deleted":
        raise Refusal(409, "CONFLICT")
    elif (method, action) == ("POST", "access-token"):
        token = {"access_token": sandbox.mint(), "expires_at": NOW, "operations": [], "token_type": "Bearer"}
        return conform("api.SandboxAccessToken", token)
    elif (method, action) == ("PATCH", "lifecycle-policy"):
        conform("api.UpdateSandboxLifecyclePolicyRequest", body, LIFECYCLE)
        policy = granted(body)
        return conform("api.SandboxLifecyclePolicy", {"id": sandbox.id, "lifecycle_policy": policy})
    elif method == "POST" and action in changes:
        before, after, change = changes[action]
        # A resume that overtook the signals of a pause would leave processes stopped for ever.
        with sandbox.changing:
            if sandbox.status != before or not sandbox.order.get("persistent"):
                raise Refusal(409, "CONFLICT")
            sandbox.status = after
            change()
    else:
        raise Refusal(404, "NOT_FOUND")
    return {"id": sandbox.id, "status": sandbox.status}


def use_toolbox(method: str, sandbox: Sandbox, path: list[str], query: Json, body: Json) -> Json | None:
    if (method, path) == ("POST", ["processes"]):
        conform("toolbox.CreateProcessRequest", body, {"argv", "shellCommand", "kind", "stdin", "timeoutMs", "keepLogs"})
        process = Process(sandbox.machine, body)
        sandbox.processes[process.id] = process
        process.ended.wait(int(query.get("waitMs", 0)) / 1000)
        return conform("toolbox.ProcessDto", process.describe() | ({"logs": process.page(query)} if "logs" in query else {}))
    if path[0] != "processes":
        raise Refusal(404, "NOT_FOUND", f"no route {path}")
    if path[1] not in sandbox.processes:
        raise Refusal(404, "PROCESS_NOT_FOUND")
    process, route = sandbox.processes[path[1]], (method, *path[2:])
    if route == ("POST", "stdin"):
        conform("toolbox.StdinRequest", body, {"data", "encoding", "eof"})
        data = body.get("data", "")
        try:
            process.stdin.write(base64.b64decode(data) if body.get("encoding") == "base64" else data.encode())
            process.stdin.close() if body.get("eof") else process.stdin.flush()
        except (BrokenPipeError, ValueError):
            raise Refusal(409, "STDIN_CLOSED") from None
        return None
    if route == ("GET", "wait"):
        conform("toolbox.WaitQuery", {key: int(value) for key, value in query.items()}, {"timeoutMs"})
        deadline = time.monotonic() + int(query.get("timeoutMs", 60_000)) / 1000
        while not process.ended.wait(0.1) and time.monotonic() < deadline:
            if sandbox.status != "running":
                raise Refusal(502, "SANDBOX_NOT_RUNNING")
        return conform("toolbox.ExitResult", process.result() or {"reason": "timed_out"})
    if route == ("GET", "logs"):
        conform("toolbox.LogsQuery", query, {"cursor", "encoding"})
        return conform("toolbox.ProcessLogsResponse", process.page(query))
    if route == ("GET",):
        return conform("toolbox.ProcessDto", process.describe())
    raise Refusal(404, "NOT_FOUND")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def route(self) -> tuple[int, Json | None]:
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        path, raw = url.path.strip("/").split("/"), self.rfile.read(size)
        if size > MAX_BODY_BYTES:
            raise Refusal(413, "PAYLOAD_TOO_LARGE")
        if raw and self.headers.get("Content-Type") != "application/json":
            raise Refusal(415, "UNSUPPORTED_MEDIA_TYPE")
        body, token = json.loads(raw or "{}"), self.headers.get("Authorization", "").removeprefix("Bearer ")
        if path[0] != "toolbox" and token != KEY:
            raise Refusal(401, "UNAUTHORIZED", "Invalid credentials")
        if (self.command, path) == ("POST", ["sandboxes"]):
            return 201, create(body, self.headers.get("Idempotency-Key", body.get("idempotency_key")))
        if path == ["sandboxes", "batch-wait"]:
            return 200, {"sandboxes": [it.describe() for it in sandboxes.values() if it.id in url.query]}
        sandbox = sandboxes.get(path[1] if len(path) > 1 else "")
        if sandbox is None:
            raise Refusal(404, "NOT_FOUND")
        if path[0] == "sandboxes":
            return 200, manage(self.command, sandbox, "/".join(path[2:]), body)
        if sandbox.tokens.get(token, 0) <= 0:
            raise Refusal(401, "UNAUTHORIZED", "The toolbox takes the sandbox's own token")
        sandbox.tokens[token] -= 1
        if sandbox.state() != "running":
            raise Refusal(404 if sandbox.status == "deleted" else 409, "SANDBOX_NOT_RUNNING")
        answer = use_toolbox(self.command, sandbox, path[2:], dict(parse_qsl(url.query)), body)
        return (204 if answer is None else 201 if path[2:] == ["processes"] else 200), answer

    def answer(self) -> None:
        try:
            status, body = self.route()
        except Refusal as refusal:
            status, body = refusal.status, refusal.body
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, format: str, *args: object) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
URL = f"http://127.0.0.1:{server.server_port}"
print(URL, flush=True)
server.serve_forever()
