"""OpenAI's SDK, put to a running Kiroku. It holds each reply against its own types.

Usage: openai_client.py SCENARIO URL TOKEN
"""

import json
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import openai
from pydantic import BaseModel

Json = dict[str, Any]


class Verdict(BaseModel):
    count: int


def connect(url: str, token: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key=token, _strict_response_validation=True)


def user(text: str) -> Any:
    return [{"role": "user", "content": text}]


def chat(client: openai.OpenAI, text: str, stream: bool, **options: Any) -> list[Any]:
    """The reply's text, why it ended, and its id."""
    if not stream:
        whole = client.chat.completions.create(model="kiroku", messages=user(text), **options)
        return [whole.choices[0].message.content, whole.choices[0].finish_reason, whole.id]
    chunks = list(client.chat.completions.create(model="kiroku", messages=user(text), stream=True, **options))
    said = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return [said, chunks[-1].choices[0].finish_reason, chunks[0].id]


def respond(client: openai.OpenAI, text: Any, stream: bool, **options: Any) -> list[Any]:
    if not stream:
        whole = client.responses.create(model="kiroku", input=text, **options)
        return [whole.output_text, whole.status, whole.id]
    with client.responses.stream(model="kiroku", input=text, **options) as answer:
        events: list[Any] = list(answer)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    said, last = "".join(it.delta for it in events if it.type == "response.output_text.delta"), events[-1].response
    assert last.error or said == last.output_text
    return [last.error.message if last.error else said, last.status, last.id]


def refusal(ask: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
    try:
        ask(*arguments, **options)
    except openai.APIError as error:
        return [getattr(error, "status_code", None), error.type, error.code, error.param]
    return []


def replies(url: str, token: str) -> Json:
    client, both = connect(url, token), (False, True)
    earlier = client.responses.create(model="kiroku", input="work", instructions="Be brief.")
    history = [*user("Hello."), *earlier.output, {"role": "user", "content": [{"type": "input_text", "text": "work"}]}]
    parsed = client.chat.completions.parse(model="kiroku", messages=user("count"), response_format=Verdict)
    with client.responses.stream(model="kiroku", input="count", text_format=Verdict) as stream:
        streamed = stream.get_final_response()
    verdicts = [
        parsed.choices[0].message.parsed,
        client.responses.parse(model="kiroku", input="count", text_format=Verdict).output_parsed,
        streamed.output_parsed,
    ]
    tuned = client.chat.completions.with_raw_response.create(
        model="kiroku", messages=user("work"), temperature=0, n=1, logprobs=False, seed=None
    )
    return {
        "model": client.models.retrieve("main").id,
        "responses": [respond(client, history, stream)[:2] for stream in both],
        "tokens": earlier.usage and earlier.usage.total_tokens,
        "parsed": [verdict and verdict.count for verdict in verdicts],
        "json": [chat(client, "count", stream, response_format={"type": "json_object"})[:2] for stream in both],
        "stop": [chat(client, "work", stream, stop=["done", " is"])[:2] for stream in both],
        "short": [chat(client, "work", stream, max_tokens=2)[:2] for stream in both],
        "incomplete": respond(client, "work", False, max_output_tokens=2)[:2],
        "ignored": tuned.headers["kiroku-ignored"],
    }


def errors(url: str, token: str) -> Json:
    client = connect(url, token)

    def form(schema: Json) -> Json:
        return {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}

    unsupported: list[Json] = [
        {"n": 2},
        {"logprobs": True},
        {"tool_choice": "required"},
        {"modalities": ["audio"]},
        {"extra_body": {"guided_regex": "a+"}},
    ]
    return {
        "key": refusal(chat, connect(url, "wrong"), "work", False),
        "model": refusal(client.models.retrieve, "no/such"),
        "unsupported": [refusal(chat, client, "work", False, **options) for options in unsupported]
        + [refusal(respond, client, "work", True, previous_response_id="resp_1")],
        "schema": refusal(chat, client, "work", False, response_format=form({"type": 7})),
        "misfit": [refusal(chat, client, "work", it, response_format=form({"type": "array"})) for it in (False, True)],
        "failed": [refusal(respond, client, "fail", False), respond(client, "fail", True)[1]],
    }


def losing_first_reply(url: str) -> str:
    """The URL of a proxy that hangs up on its first client once the server begins to answer."""
    listener = socket.create_server(("127.0.0.1", 0))

    def copy(source: socket.socket, target: socket.socket) -> None:
        while data := source.recv(65536):
            target.sendall(data)

    def serve() -> None:
        for number in range(9):
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", urlsplit(url).port))
            threading.Thread(target=copy, args=(near, far), daemon=True).start()
            if number == 0:
                far.recv(1)
                near.shutdown(socket.SHUT_RDWR)
            else:
                threading.Thread(target=copy, args=(far, near), daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def lost(url: str, token: str) -> Json:
    """Four equal calls, each of which needs a retry."""
    asks = [(ask, stream) for ask in (chat, respond) for stream in (False, True)]
    return {"calls": [ask(connect(losing_first_reply(url), token), "work", stream) for ask, stream in asks]}


def impatient(url: str, token: str) -> Json:
    """Times out until it is answered, and leaves a file for each attempt."""

    def note(request: Any) -> None:
        Path(f"attempt-{request.headers['x-stainless-retry-count']}").touch()

    http = openai.DefaultHttpxClient(event_hooks={"request": [note]})
    return {
        "call": chat(connect(url, token).with_options(http_client=http, timeout=0.3, max_retries=30), "work", False)
    }


if __name__ == "__main__":
    scenarios = {"replies": replies, "errors": errors, "lost": lost, "impatient": impatient}
    print(json.dumps(scenarios[sys.argv[1]](*sys.argv[2:])))
