"""The workload on LangGraph, at its best: checkpoints of only what is new, in SQLite, synced at each step.

It gets the barest HTTP client and one tool, and does not stream. Arguments: a folder, and the model's URL.
"""

import json
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Annotated, Any, TypedDict
from urllib.parse import urlsplit

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

Message = dict[str, Any]
FOLDER, URL = Path(sys.argv[1]), urlsplit(sys.argv[2])
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": PARAMETERS}}]


class Entry(TypedDict):
    """A bare message would be turned into one of LangChain's objects, which is slower."""

    message: Message


def extend(entries: list[Entry], writes: list[list[Entry]]) -> list[Entry]:
    return entries + [entry for write in writes for entry in write]


class Conversation(TypedDict):
    entries: Annotated[list[Entry], DeltaChannel(extend)]


class Line(threading.local):
    def __init__(self) -> None:
        self.connection = HTTPConnection(URL.netloc)


LINE = Line()


def newest(state: Conversation) -> Message:
    return state["entries"][-1]["message"]


def adding(message: Message) -> Conversation:
    return {"entries": [{"message": message}]}


def think(state: Conversation) -> Conversation:
    request = {"tools": TOOLS, "messages": [entry["message"] for entry in state["entries"]]}
    LINE.connection.request("POST", f"{URL.path}/chat/completions", json.dumps(request, separators=(",", ":")).encode())
    return adding(json.load(LINE.connection.getresponse())["choices"][0]["message"])


def act(state: Conversation) -> Conversation:
    [call] = newest(state)["tool_calls"]
    text = Path(json.loads(call["function"]["arguments"])["path"]).read_text()
    return adding({"role": "tool", "tool_call_id": call["id"], "content": text})


def main() -> None:
    plan = StateGraph(Conversation).add_node(think).add_node(act)
    plan.add_edge(START, "think").add_edge("act", "think")
    plan.add_conditional_edges("think", lambda state: "act" if "tool_calls" in newest(state) else END)
    database = sqlite3.connect(FOLDER / "checkpoints.db", check_same_thread=False)
    graph = plan.compile(checkpointer=SqliteSaver(database))

    def answer(prompt: str) -> str:
        opening = adding({"role": "user", "content": prompt})
        end = graph.invoke(opening, {"configurable": {"thread_id": prompt}, "recursion_limit": 100}, durability="sync")
        return str(end["entries"][-1]["message"]["content"])

    for job in map(json.loads, sys.stdin):
        with ThreadPoolExecutor(job["at_once"]) as threads:
            print(json.dumps(list(threads.map(answer, job["prompts"]))), flush=True)
    database.close()


main()
