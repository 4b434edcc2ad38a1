"""An Ollama server of the evaluation's own, on a free port."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MODEL = "smollm3"
START_SECONDS = 60


@contextmanager
def serve(tools: Path) -> Iterator[str]:
    """Yields the URL of its API. `tools` has the program and the weights, as `tests/eval` leaves them."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    home = tools / MODEL
    variables = {**os.environ, "HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    variables.pop("OLLAMA_MODELS", None)
    program = tools / "ollama/bin/ollama"
    (home / "Modelfile").write_text(Path(__file__).with_name("Modelfile").read_text())

    def ollama(*arguments: str) -> bool:
        done = subprocess.run([program, *arguments], env=variables, cwd=home, stdout=log, stderr=log, check=False)
        return done.returncode == 0

    with (home / "ollama.log").open("w") as log:
        server = subprocess.Popen([program, "serve"], env=variables, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not ollama("list") and server.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
            if not ollama("create", MODEL):
                raise SystemExit(f"Ollama could not be started with {MODEL}; see {log.name}")
            yield f"http://{host}/v1"
        finally:
            server.terminate()
            server.wait()
