"""Starts Chromium, and speaks its DevTools protocol over a pair of pipes, so that no port is open."""

from __future__ import annotations

import fcntl
import json
import os
import select
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
CALL_SECONDS = 30
# All frames share a process, so that one session reads them. The rest keeps it from calling its maker.
FEATURES_OFF = """IsolateOrigins site-per-process BackForwardCache AutofillServerCommunication OptimizationHints
    MediaRouter Translate NetworkTimeServiceQuerying HttpsUpgrades PreconnectToSearch AimEnabled"""
FLAGS = """--headless --remote-debugging-pipe --no-first-run --disable-gpu --disable-dev-shm-usage --mute-audio
    --disable-site-isolation-trials --disable-background-networking --disable-component-update --disable-sync
    --disable-extensions --disable-default-apps --disable-domain-reliability --disable-breakpad --no-pings
    --password-store=basic --window-size=1280,900 --gaia-url=http://localhost:1 --gcm-checkin-url=http://localhost:1
    --component-updater=url-source=http://localhost:1"""
PREFERENCES = {
    "credentials_enable_service": False,
    "profile": {"password_manager_leak_detection": False},
    "safebrowsing": {"enabled": False},
    "search": {"suggest_enabled": False},
    "plugins": {"always_open_pdf_externally": True},
}


class Failure(Exception):
    """In words for the model."""


class Gone(Exception):
    """Chromium has ended."""


class Chromium:
    def __init__(self, program: str, profile: Path, more: list[str]) -> None:
        for lock in profile.glob("Singleton*"):
            lock.unlink()
        (profile / "Default").mkdir(parents=True, exist_ok=True)
        (profile / "Default/Preferences").write_text(json.dumps(PREFERENCES))
        flags = [*FLAGS.split(), *more, f"--user-data-dir={profile}"]
        flags.append(f"--disable-features={','.join(FEATURES_OFF.split())}")
        if proxy := os.environ.get("HTTPS_PROXY"):
            direct = os.environ.get("NO_PROXY", "").replace("::1", "[::1]")
            flags += [f"--proxy-server={proxy}", f"--proxy-bypass-list=<-loopback>,{direct}"]
        (theirs_in, self.output), (self.input, theirs_out) = os.pipe(), os.pipe()

        def place_pipes() -> None:
            ends = [fcntl.fcntl(it, fcntl.F_DUPFD_CLOEXEC, 10) for it in (theirs_in, theirs_out)]
            os.dup2(ends[0], 3)
            os.dup2(ends[1], 4)

        self.process = subprocess.Popen([program, *flags, "about:blank"], close_fds=False, preexec_fn=place_pipes)  # noqa: PLW1509
        os.close(theirs_in)
        os.close(theirs_out)
        self.buffer = bytearray()
        self.count = 0
        self.answers: dict[int, Json] = {}
        self.listener: Callable[[str, Json, str], None] = lambda *_: None
        self.call("Browser.getVersion")

    def send(self, method: str, params: Json, session: str = "") -> int:
        self.count += 1
        message = {"id": self.count, "method": method, "params": params, **({"sessionId": session} if session else {})}
        try:
            with open(self.output, "wb", closefd=False) as pipe:
                pipe.write(json.dumps(message).encode() + b"\0")
        except BrokenPipeError as error:
            raise Gone from error
        return self.count

    def call(self, method: str, params: Json | None = None, session: str = "") -> Json:
        number = self.send(method, params or {}, session)
        if not self.wait(lambda: number in self.answers, CALL_SECONDS):
            raise TimeoutError
        answer = self.answers.pop(number)
        if "error" in answer:
            raise Failure(answer["error"]["message"])
        return dict(answer["result"])

    def wait(self, holds: Callable[[], object], seconds: float) -> bool:
        """Hands events to the listener meanwhile."""
        deadline = time.monotonic() + seconds
        while not holds():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            if select.select([self.input], [], [], min(left, 0.05))[0]:
                self.read()
        return True

    def read(self) -> None:
        chunk = os.read(self.input, 1 << 20)
        if not chunk:
            raise Gone
        self.buffer += chunk
        if b"\0" in chunk:
            *whole, self.buffer = self.buffer.split(b"\0")
            for message in map(json.loads, whole):
                if "id" in message:
                    self.answers[message["id"]] = message
                else:
                    self.listener(message["method"], message["params"], message.get("sessionId", ""))
