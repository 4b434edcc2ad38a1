"""Gives an agent small tasks, each in a fresh folder, and checks what it has done."""

import argparse
import os
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import ollama
import tasks
from agents import PARAMS, Attempt, BareLoop, Kiroku, confined
from learning import Shop

CHECKER = "check-task"
WARM_UP_SECONDS = 900


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/eval", description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help=f"by default all: {', '.join(tasks.TASKS)}")
    add("--model", help="as `kiroku run` takes it, or its id at --url; by default SmolLM3-3B on Ollama")
    add("--url", help="a Chat Completions server that needs no key, such as http://127.0.0.1:8080/v1")
    add("--settings", type=Path, metavar="FILE", help="more of Kiroku's settings, such as the model's table")
    add("--binary", type=Path, metavar="FILE", help="another build of Kiroku")
    add("--no-verify", action="store_true", help="do not give Kiroku the checker")
    add("--bare", action="store_true", help="evaluate a bare loop with one shell tool, in place of Kiroku")
    add("--learning", action="store_true", help="measure learning on a family of like tasks")
    add("--trial", action="store_true", help="set a good written skill against a harmful one, on that family")
    add("--seconds", type=float, default=150, metavar="N", help="the time limit for each task; by default 150")
    add("--transcripts", type=Path, metavar="DIR", help="save each task's transcript there")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - tasks.TASKS.keys():
        parser.error(f"there is no task named {min(unknown)}")
    if arguments.url and not arguments.model:
        parser.error("--url needs --model")
    if arguments.bare and arguments.model and not arguments.url:
        parser.error("the bare loop needs the model's --url")
    return arguments


def agent_for(arguments: argparse.Namespace, model: str, url: str | None) -> Kiroku | BareLoop:
    if url and arguments.bare:
        return BareLoop(url, model)
    settings = arguments.settings.read_text() if arguments.settings else ""
    if url:
        # Two cores can take minutes over a long prompt.
        keys = [f"base_url = '{url}'", f"id = '{model}'", "timeouts = { first_token = 900, idle = 900 }"]
        keys += [f"params.{name} = {value}" for name, value in PARAMS.items()]
        model, settings = "evaluated", "".join(f"models.evaluated.{key}\n" for key in keys) + settings
    binary = arguments.binary or Path(os.environ["KIROKU_EVAL_BINARY"])
    return Kiroku(binary.resolve(), model, settings, not arguments.no_verify)


def install_checker(folder: Path) -> None:
    """On `PATH`, where a sandboxed command can run it and cannot change it."""
    folder.mkdir()
    (folder / CHECKER).write_text(f"#!/usr/bin/env python3\n{Path(tasks.__file__).read_text()}")
    (folder / CHECKER).chmod(0o755)
    os.environ["PATH"] += f"{os.pathsep}{folder}"


def warm_up(agent: Kiroku | BareLoop, workspace: Path) -> None:
    """Has the server load the model and read the system prompt, so that the first task is not timed on that."""
    workspace.mkdir(parents=True)
    attempt = agent.attempt("Reply with just: OK", "true", workspace, WARM_UP_SECONDS)
    if not attempt.steps:
        raise SystemExit(f"The model does not answer.\n{attempt.transcript}")
    shutil.rmtree(workspace.parent)


def evaluate(agent: Kiroku | BareLoop, name: str, workspace: Path, seconds: float) -> tuple[bool, Attempt]:
    task = tasks.TASKS[name]
    workspace.mkdir(parents=True)
    for path, text in task.files.items():
        (workspace / path).parent.mkdir(exist_ok=True)
        (workspace / path).write_text(text)
    check = f"{CHECKER} {name}"
    attempt = agent.attempt(task.prompt, check, workspace, seconds)
    passed = confined(check, workspace).returncode == 0
    shutil.rmtree(workspace.parent)
    return passed, attempt


def main() -> None:
    arguments, results = parse_arguments(), []
    with ExitStack() as stack:
        model, url = arguments.model, arguments.url
        if not model:
            model, url = ollama.MODEL, stack.enter_context(ollama.serve(Path(os.environ["KIROKU_TEST_TOOLS"])))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="eval", dir="/var/tmp")))
        install_checker(scratch / "bin")
        agent, began = agent_for(arguments, model, url), time.monotonic()
        if (arguments.learning or arguments.trial) and isinstance(agent, Kiroku):
            shop = Shop(agent.binary, agent.model, agent.settings, scratch)
            return shop.learn() if arguments.learning else shop.try_written_skills()
        # One path for all tasks, so that the server's cache of the system prompt serves them all.
        workspace = scratch / "task/work"
        warm_up(agent, workspace)
        print(f"{'task':18}{'result':15}{'steps':>6}{'tokens':>9}")
        for name in arguments.tasks or tasks.TASKS:
            passed, attempt = evaluate(agent, name, workspace, arguments.seconds)
            results.append((passed, attempt))
            word = "passed" if passed else "false success" if attempt.claims_success else "failed"
            print(f"{name:18}{word:15}{attempt.steps:6}{attempt.tokens:9,}", flush=True)
            if arguments.transcripts:
                arguments.transcripts.mkdir(parents=True, exist_ok=True)
                (arguments.transcripts / f"{name}.txt").write_text(attempt.transcript)

    at_once = [attempt.passed_at_once for _, attempt in results if attempt.passed_at_once is not None]
    print(f"\ntasks passed: {sum(passed for passed, _ in results)} of {len(results)}", end="")
    print(f", {sum(at_once)} of them at the first answer" if at_once else "")
    print(f"false claims of success: {sum(it.claims_success and not passed for passed, it in results)}")
    print(f"steps: {sum(attempt.steps for _, attempt in results)}")
    print(f"tokens: {sum(attempt.tokens for _, attempt in results):,}")
    print(f"minutes: {(time.monotonic() - began) / 60:.1f}")


if __name__ == "__main__":
    main()
