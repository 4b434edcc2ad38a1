"""The agents that are evaluated: Kiroku's binary, and a bare loop to compare it with."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_STEPS = 10
COMMAND_SECONDS = 30

# For a model that is named by its server's URL. A small model can repeat itself for ever.
PARAMS = {"temperature": 0, "max_tokens": 256}

BARE_PROMPT = "You do tasks in the current folder with the terminal tool. When you are done, say so briefly."
BARE_TOOL = {
    "name": "terminal",
    "description": "Run a shell command and get its output.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


@dataclass
class Attempt:
    claims_success: bool = False
    steps: int = 0
    tokens: int = 0
    # With `--verify`: the first answer was right, so the task would have passed without it.
    passed_at_once: bool | None = None
    transcript: str = ""


def confined(command: str, workspace: Path) -> subprocess.CompletedProcess[str]:
    """Runs what a model has written, with no network, no keys and only the workspace to write to."""
    sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
    # The user's home is hidden, but for this Python, which the checkers need.
    sandbox += ["--tmpfs", str(Path.home()), "--ro-bind", sys.base_prefix, sys.base_prefix]
    sandbox += ["--bind", str(workspace), str(workspace), "--chdir", str(workspace)]
    return subprocess.run(
        [*sandbox, "timeout", str(COMMAND_SECONDS), "bash", "-c", command],
        env={"PATH": f"{sys.base_prefix}/bin{os.pathsep}{os.environ['PATH']}", "HOME": str(Path.home())},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )


@dataclass(frozen=True)
class Kiroku:
    binary: Path
    model: str
    settings: str
    verifies: bool

    def attempt(self, prompt: str, check: str, workspace: Path, seconds: float) -> Attempt:
        home = workspace.with_name("home")
        home.mkdir()
        # A review would run beside the next task, and slow it down.
        (home / "config.toml").write_text(f"learning.review = false\n{self.settings}")

        def kiroku(*arguments: str) -> subprocess.CompletedProcess[str]:
            # An interrupt cancels the turn, which is then reported as usual.
            limit = ["timeout", "--foreground", "--signal=INT", str(seconds)]
            return subprocess.run(
                [*limit, self.binary, *arguments],
                cwd=workspace,
                env={**os.environ, "KIROKU_HOME": str(home), "KIROKU_DATABASE_URL": ""},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )

        flags = ["--model", self.model, "--max-steps", str(MAX_STEPS), "--json", "--quiet"]
        ended = kiroku("run", prompt, *flags, *(["--verify", check] if self.verifies else []))
        run = json.loads(ended.stdout or "{}")
        if run.get("stop_reason", "setup_failed") in ("setup_failed", "out_of_money"):
            raise SystemExit(f"Kiroku cannot use the model:\n{ended.stderr}")
        events = [json.loads(line) for line in kiroku("events", "last", "--json").stdout.splitlines()]
        checks = sum(event["kind"] == "verify.started" for event in events)
        return Attempt(
            claims_success=ended.returncode == 0,
            steps=run["steps"],
            tokens=run["usage"]["input_tokens"] + run["usage"]["output_tokens"],
            passed_at_once=(run["outcome"] == "succeeded" and checks == 1) if self.verifies else None,
            transcript=kiroku("show", "last", "--full").stdout,
        )


@dataclass(frozen=True)
class BareLoop:
    url: str
    model: str

    def attempt(self, prompt: str, check: str, workspace: Path, seconds: float) -> Attempt:
        attempt, deadline = Attempt(), time.monotonic() + seconds
        messages = [{"role": "system", "content": BARE_PROMPT}, {"role": "user", "content": prompt}]
        while attempt.steps < MAX_STEPS:
            try:
                reply = self.ask(messages, max(deadline - time.monotonic(), 0.1))
            except TimeoutError:
                break
            message = reply["choices"][0]["message"]
            messages.append(message)
            attempt.steps += 1
            attempt.tokens += reply["usage"]["total_tokens"]
            if not message.get("tool_calls"):
                attempt.claims_success = reply["choices"][0]["finish_reason"] == "stop"
                break
            for call in message["tool_calls"]:
                result = result_of(call["function"]["arguments"], workspace)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        attempt.transcript = json.dumps(messages, indent=1)
        return attempt

    def ask(self, messages: list[dict[str, str]], seconds: float) -> Any:
        tools = [{"type": "function", "function": BARE_TOOL}]
        body = json.dumps({"model": self.model, "messages": messages, "tools": tools, **PARAMS}).encode()
        request = urllib.request.Request(f"{self.url}/chat/completions", body, {"content-type": "application/json"})
        with urllib.request.urlopen(request, timeout=seconds) as response:
            return json.load(response)


def result_of(arguments: str, workspace: Path) -> str:
    try:
        ended = confined(str(json.loads(arguments)["command"]), workspace)
    except (ValueError, KeyError, TypeError):
        return "Error: the arguments must be JSON with a command."
    return f"{ended.stdout[-4000:]}[exit status {ended.returncode}]"
