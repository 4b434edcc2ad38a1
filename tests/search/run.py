"""Has a build of Kiroku hold 1,000 conversations, and counts how often its search finds the one that is asked for."""

import argparse
import json
import os
import random
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

CONVERSATIONS = 1000

# The other conversations are made of these. They share the everyday words of the questions.
PARTS = """checkout,login page,order list,invoice export,worker,database,docker image,build,backup,search page,API,
mobile app,queue,proxy,mail sender,migration,test suite,dashboard,import job,payment form""".replace("\n", "").split(
    ","
)
TROUBLES = """is slow,fails in production,crashes sometimes,shows an error,uses too much memory,stopped working,
times out,has failing tests,returns wrong results,is broken since the release""".replace("\n", "").split(",")
CAUSES = """a missing setting,an old dependency,a typo in a path,a full cache,a wrong port,a renamed column,
a missing permission,a bad merge,an empty file,a changed default""".replace("\n", "").split(",")
LINES = """ERROR request failed with status 500,WARN retrying connection to server,INFO 214 tests passed,
Traceback: KeyError in handler,timeout waiting for lock,disk usage 61%,user logged in""".replace("\n", "").split(",")


class Conversation(NamedTuple):
    prompt: str
    path: str
    content: str
    answer: str
    question: str = ""


def conversations():
    lines = Path(__file__).with_name("conversations.txt").read_text().splitlines()
    held = [Conversation(*line.split("|")) for line in lines if not line.startswith("#")]
    chance = random.Random(1)
    while len(held) < CONVERSATIONS:
        part, trouble, cause = (chance.choice(it) for it in (PARTS, TROUBLES, CAUSES))
        prompt = f"Find out why the {part} {trouble} (ticket {len(held) + 7000})"
        content = "\n".join(chance.choices(LINES, k=chance.randint(1, 12)))
        answer = f"The problem in the {part} was caused by {cause}. I fixed it and added a test."
        held.append(Conversation(prompt, f"logs/{part.replace(' ', '-')}.log", content, answer))
    chance.shuffle(held)
    return held


def model_for(held):
    """Reads the conversation's file, and then gives its answer."""
    by_prompt = {it.prompt: it for it in held}

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
            own = by_prompt[next(it["content"] for it in messages if it["role"] == "user")]
            function = {"name": "read_file", "arguments": json.dumps({"path": own.path}, ensure_ascii=False)}
            call = {"tool_calls": [{"index": 0, "id": "a", "type": "function", "function": function}]}
            delta, end = ({"content": own.answer}, "stop") if messages[-1]["role"] == "tool" else (call, "tool_calls")
            chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": end}]})
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {chunk}\n\ndata: [DONE]\n\n".encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary, held = parser.parse_args().binary.resolve(), conversations()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        home.mkdir()
        model = f"{{ base_url = '{model_for(held)}', id = 'm' }}"
        (home / "config.toml").write_text(f"model = 'm'\nmodels.m = {model}\n")

        def kiroku(*arguments, cwd=scratch):
            variables = {**os.environ, "KIROKU_HOME": str(home)}
            return json.loads(subprocess.check_output([binary, "--json", *arguments], cwd=cwd, env=variables))

        def hold(number):
            file = Path(scratch, str(number), held[number].path)
            file.parent.mkdir(parents=True)
            file.write_text(held[number].content)
            return kiroku("run", "--quiet", held[number].prompt, cwd=Path(scratch, str(number)))["id"]

        with ThreadPoolExecutor(2) as pool:
            asked = [(run, it.question) for run, it in zip(pool.map(hold, range(len(held))), held, strict=True)]
        places = []
        for run, question in (it for it in asked if it[1]):
            found = [hit["run"] for hit in kiroku("search", "--limit", "10", "--", question)]
            places.append(found.index(run) if run in found else None)
            if run not in found:
                print(f"not found: {question}")
    top_ten = len(places) - places.count(None)
    print(
        f"of {len(places)} questions over {len(held)} conversations: {top_ten} in the top ten, {places.count(0)} first"
    )


if __name__ == "__main__":
    main()
