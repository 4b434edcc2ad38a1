"""A cloud sandbox's stand-in: a home of its own, and real processes that all end with it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any, Iterator, Sequence


class Machine:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # One may have dropped its environment, and so its mark, between being found and being stopped.
        self.stopped: set[int] = set()

    def boot(self, order: dict[str, Any]) -> None:
        (self.folder / "home").mkdir(parents=True)
        (self.folder / "order.json").write_text(json.dumps(order))

    def spawn(self, argv: Sequence[str], stream: int) -> subprocess.Popen[bytes]:
        home = self.folder / "home"
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(home), "SANDBOX": str(self.folder)}
        return subprocess.Popen(
            argv, env=environment, cwd=home, stdin=stream, stdout=stream, stderr=stream, start_new_session=True
        )

    def processes(self) -> Iterator[int]:
        mark = b"SANDBOX=" + bytes(self.folder)
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in environment.read_bytes().split(b"\0"):
                    yield int(environment.parent.name)

    def signal(self, number: signal.Signals) -> bool:
        found = {*self.processes(), *self.stopped}
        self.stopped = found if number == signal.SIGSTOP else set()
        for process in found:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)
        return bool(found)

    def halt(self) -> None:
        # Stopped first, so that none sees another end.
        self.signal(signal.SIGSTOP)
        while self.signal(signal.SIGKILL):
            pass
