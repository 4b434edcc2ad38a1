"""Kiroku's bridge to Modal's SDK: one JSON request a line in, one reply a line out, in any order."""

from __future__ import annotations

import base64
import json
import os
import sys
import threading
from typing import Any, Callable

Message = dict[str, Any]

# The SDK buffers no more than 2 MiB of a process's input.
CHUNK_BYTES = 1 << 20
MAX_REPLY_BYTES = 32 << 20
# The longest that Modal lets a sandbox live.
LIFETIME_SECONDS = 24 * 60 * 60
ERRAND_SECONDS = 300

# Whatever the SDK prints must not pass for a reply.
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
replying = threading.Lock()

try:
    import modal
    import modal.exception as errors
except ImportError as error:
    sys.exit(f"it cannot import Modal's SDK ({error})")

sandboxes: dict[str, modal.Sandbox] = {}


class Gone(Exception):
    """The sandbox has ended, and nothing was sent to it."""


def alive(sandbox_id: str) -> modal.Sandbox:
    try:
        sandbox = sandboxes.get(sandbox_id) or modal.Sandbox.from_id(sandbox_id)
        if sandbox.poll() is None:
            return sandboxes.setdefault(sandbox_id, sandbox)
    except errors.NotFoundError:
        pass
    forget(sandbox_id)
    raise Gone


def forget(sandbox_id: str) -> None:
    if sandbox := sandboxes.pop(sandbox_id, None):
        sandbox.detach()


def only(domains: list[str], cidrs: list[str]) -> Message:
    """An older SDK has no such policy, and fails here: it must not make a sandbox without one."""
    route = modal.OutboundRoute
    routes = [route.tls(domains=domains)] if domains else []
    routes += [route.ip(cidrs=cidrs)] if cidrs else []
    return {"outbound_policy": modal.OutboundPolicy(routes=[*routes, route.any().block()])}


def provide(request: Message) -> Message:
    app = modal.App.lookup(request["app"], create_if_missing=True)
    try:
        sandbox = modal.Sandbox.from_name(request["app"], request["name"])
    except errors.NotFoundError:
        image = request["image"]
        sandbox = modal.Sandbox.create(
            *request["entrypoint"],
            app=app,
            name=request["name"],
            tags=request["tags"],
            image=modal.Image.from_registry(image).entrypoint([]) if image else modal.Image.debian_slim(),
            timeout=LIFETIME_SECONDS,
            cpu=request["cpus"] and tuple(request["cpus"]),
            memory=request["memory_mib"] and tuple(request["memory_mib"]),
            block_network=not request["network"],
            **only(*request["allowed"]) if request["allowed"] else {},
        )
    sandboxes.setdefault(sandbox.object_id, sandbox)
    return {"sandbox": sandbox.object_id}


def exchange(request: Message) -> Message:
    sandbox = sandboxes.get(request["sandbox"]) or alive(request["sandbox"])
    try:
        process = sandbox.exec(*request["command"], text=False, timeout=ERRAND_SECONDS)
    except Exception:
        alive(request["sandbox"])
        raise
    data = base64.b64decode(request["input"])
    try:
        for start in range(0, len(data), CHUNK_BYTES):
            process.stdin.write(data[start : start + CHUNK_BYTES])
            process.stdin.drain()
        process.stdin.write_eof()
        process.stdin.drain()
    except errors.Error:
        # It may have ended before it read everything. Its output tells.
        pass
    return {"output": listen(process.stdout), "errors": listen(process.stderr)}


def listen(stream: Any) -> str:
    heard = bytearray()
    for piece in stream:
        heard += piece
        if len(heard) > MAX_REPLY_BYTES:
            break
    return base64.b64encode(heard).decode()


def remove(request: Message) -> Message:
    alive(request["sandbox"]).terminate()
    forget(request["sandbox"])
    return {}


ACTIONS: dict[str, Callable[[Message], Message]] = {"provide": provide, "exchange": exchange, "remove": remove}
HOPELESS = (errors.AuthError, errors.InvalidError, errors.PermissionDeniedError, errors.ImageBuildError)


def answer(request: Message) -> None:
    try:
        reply = ACTIONS[request["action"]](request)
    except Gone:
        reply = {"fault": "gone"}
    except Exception as error:
        # A conflict is a kind of InvalidError, but one that passes.
        hopeless = isinstance(error, HOPELESS) and not isinstance(error, errors.ConflictError)
        reply = {"fault": "setup" if hopeless else "unreachable", "message": str(error) or repr(error)}
    with replying:
        replies.write(json.dumps({**reply, "id": request["id"]}) + "\n")
        replies.flush()


for line in sys.stdin:
    threading.Thread(target=answer, args=(json.loads(line),), daemon=True).start()
os._exit(0)
