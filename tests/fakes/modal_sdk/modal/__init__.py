"""The part of Modal's SDK that Kiroku uses, with sandboxes on this machine under MODAL_FAKE_ROOT.

`check.py` holds its signatures against the real ones.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import uuid
from pathlib import Path
from typing import IO, Iterator

sys.path.append(str(Path(__file__).parents[2]))
from sandbox import Machine

from .exception import AlreadyExistsError, AuthError, ConflictError, InvalidError, NotFoundError

MAX_BUFFER_BYTES = 2 << 20
MAX_ARGUMENT_BYTES = 1 << 16


def _root() -> Path:
    if not (os.environ.get("MODAL_TOKEN_ID") and os.environ.get("MODAL_TOKEN_SECRET")):
        raise AuthError("Token missing. Could not authenticate client.")
    return Path(os.environ["MODAL_FAKE_ROOT"])


def _check(name: str, arguments: tuple[str, ...] = ()) -> None:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name):
        raise InvalidError(f"Invalid name: {name!r}")
    if sum(map(len, arguments)) > MAX_ARGUMENT_BYTES:
        raise InvalidError("The arguments are too long")


class App:
    def __init__(self, name: str) -> None:
        self.name = name

    @staticmethod
    def lookup(name: str, *, create_if_missing: bool = False) -> App:
        _check(name)
        if not create_if_missing and not (_root() / name).exists():
            raise NotFoundError(f"App {name} not found")
        (_root() / name).mkdir(parents=True, exist_ok=True)
        return App(name)


class Image:
    @staticmethod
    def from_registry(tag: str) -> Image:
        return Image()

    @staticmethod
    def debian_slim() -> Image:
        return Image()

    def entrypoint(self, entrypoint_commands: list[str]) -> Image:
        return self


class StreamWriter:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._buffer, self._closing = pipe, b"", False

    def write(self, data: bytes) -> None:
        if len(self._buffer) + len(data) > MAX_BUFFER_BYTES:
            raise BufferError("Buffer size exceed limit. Call drain to flush the buffer.")
        self._buffer += data

    def write_eof(self) -> None:
        self._closing = True

    def drain(self) -> None:
        try:
            self._pipe.write(self._buffer)
            self._pipe.close() if self._closing else self._pipe.flush()
        except BrokenPipeError as error:
            raise ConflictError("The process has ended") from error
        self._buffer = b""


class ContainerProcess:
    def __init__(self, process: subprocess.Popen[bytes], text: bool) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._text = process, text
        self.stdin = StreamWriter(process.stdin)
        self.stdout, self.stderr = self._read(process.stdout), self._read(process.stderr)

    def _read(self, pipe: IO[bytes]) -> Iterator[bytes | str]:
        while piece := os.read(pipe.fileno(), 1 << 16):
            yield piece.decode() if self._text else piece


class OutboundRoute:
    def __init__(self, **match: object) -> None:
        self.match = match

    @classmethod
    def tls(cls, *, domains: list[str]) -> OutboundRoute:
        return cls(domains=domains)

    @classmethod
    def ip(cls, *, cidrs: list[str]) -> OutboundRoute:
        return cls(cidrs=cidrs)

    @classmethod
    def any(cls) -> OutboundRoute:
        return cls(rest="allowed")

    def block(self) -> OutboundRoute:
        if "rest" not in self.match:
            raise InvalidError("Only an `any` route blocks")
        return OutboundRoute(rest="blocked")


class OutboundPolicy:
    def __init__(self, *, routes: list[OutboundRoute]) -> None:
        self.routes = [it.match for it in routes]
        if ["rest" in it for it in self.routes] != [False] * (len(routes) - 1) + [True]:
            raise InvalidError("A policy has exactly one `any` route, which is its last")


class Sandbox:
    def __init__(self, object_id: str) -> None:
        self.object_id = object_id
        self._machine = Machine(_root() / object_id)

    @staticmethod
    def create(
        *args: str,
        app: App | None = None,
        name: str | None = None,
        tags: dict[str, str] | None = None,
        image: Image | None = None,
        timeout: int = 300,
        cpu: float | tuple[float, float] | None = None,
        memory: int | tuple[int, int] | None = None,
        block_network: bool = False,
        outbound_policy: OutboundPolicy | None = None,
    ) -> Sandbox:
        if app is None or name is None or not 10 <= timeout <= 86_400:
            raise InvalidError("A sandbox needs an app, a name, and a timeout of at most a day")
        if isinstance(cpu, list) or isinstance(memory, list):
            raise TypeError("A request and a limit are a tuple")
        if block_network and outbound_policy:
            raise InvalidError("`outbound_policy` cannot be used with `block_network`")
        _check(name, args)
        try:
            Sandbox.from_name(app.name, name)
            raise AlreadyExistsError(f"A running sandbox is named {name}")
        except NotFoundError:
            sandbox = Sandbox(f"sb-{uuid.uuid4().hex}")
        machine = sandbox._machine
        order = {"tags": tags, "timeout": timeout, "cpu": cpu, "memory": memory, "block_network": block_network}
        machine.boot(order | ({"routes": outbound_policy.routes} if outbound_policy else {}))
        # A sandbox lasts as long as its entrypoint.
        machine.spawn(["sh", "-c", '"$@"; : > "$SANDBOX/ended"', "entrypoint", *args], subprocess.DEVNULL)
        (_root() / app.name / name).write_text(sandbox.object_id)
        return sandbox

    @staticmethod
    def from_name(app_name: str, name: str) -> Sandbox:
        entry = _root() / app_name / name
        if not entry.exists() or Sandbox(entry.read_text()).poll() is not None:
            raise NotFoundError(f"No running sandbox is named {name}")
        return Sandbox(entry.read_text())

    @staticmethod
    def from_id(sandbox_id: str) -> Sandbox:
        if not sandbox_id.startswith("sb-"):
            raise InvalidError(f"{sandbox_id} is not a sandbox's id")
        if not (_root() / sandbox_id).exists():
            raise NotFoundError(f"No sandbox has the id {sandbox_id}")
        return Sandbox(sandbox_id)

    def poll(self) -> int | None:
        return 0 if (self._machine.folder / "ended").exists() else None

    def exec(self, *args: str, timeout: int | None = None, text: bool = True) -> ContainerProcess:
        _check(self.object_id, args)
        if self.poll() is not None:
            raise ConflictError("The sandbox has already finished")
        return ContainerProcess(self._machine.spawn(args, subprocess.PIPE), text)

    def terminate(self) -> None:
        (self._machine.folder / "ended").touch()
        self._machine.halt()

    def detach(self) -> None:
        """The real one closes a connection."""
