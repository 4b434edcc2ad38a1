"""Holds the fake providers, and a request of Kiroku's, against the providers' own SDKs.

Usage: check_providers.py anthropic|openai-responses URL REQUEST_FILE

The fake at URL must call a tool and then answer. The SDK must understand both replies, and the fake
must take the first one back. The request must fit the SDK's types.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic
import openai
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.responses import EasyInputMessageParam, ResponseOutputTextParam
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

Json = dict[str, Any]


def exhaust(value: Any) -> None:
    """Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict | list | Iterator):
        for inner in value.values() if isinstance(value, dict) else value:
            exhaust(inner)


def talk_to_anthropic(url: str) -> str:
    client = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="key")
    messages: list[Any] = [{"role": "user", "content": "go"}]
    while True:
        with client.messages.stream(model="m", max_tokens=99, system="s", messages=messages) as stream:
            reply = stream.get_final_message()
        last = reply.content[-1]
        assert reply.content[0].type == "thinking" and reply.usage.cache_read_input_tokens == 40
        if last.type == "text":
            return last.text
        assert last.type == "tool_use"
        messages.append({"role": "assistant", "content": [block.to_dict(exclude_none=True) for block in reply.content]})
        messages.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": last.id, "content": "ok"}]})


def talk_to_openai(url: str) -> str:
    client = openai.OpenAI(base_url=url, api_key="key")
    items: list[Any] = [{"role": "user", "content": "go"}]
    while True:
        with client.responses.stream(
            model="m", store=False, include=["reasoning.encrypted_content"], instructions="s", input=items
        ) as stream:
            reply = stream.get_final_response()
        last = reply.output[-1]
        if last.type != "function_call":
            return reply.output_text
        items += [item.to_dict(exclude_none=True) for item in reply.output]
        items.append({"type": "function_call_output", "call_id": last.call_id, "output": "ok"})


def flatten_replies(request: Json) -> None:
    """The SDK types a reply's parts only together with an `id`, which a request that stores nothing leaves out."""
    for item in request["input"]:
        if item.get("role") == "assistant":
            (part,) = item["content"]
            exhaust(TypeAdapter(ResponseOutputTextParam).validate_python(part))
            item["content"] = part["text"]
            TypeAdapter(EasyInputMessageParam).validate_python(item)


api, url, request_file = sys.argv[1:]
request: Json = json.loads(Path(request_file).read_text())
if api == "anthropic":
    checker: TypeAdapter[Any] = TypeAdapter(MessageCreateParamsStreaming)
    exhaust(checker.validate_python(request))
    print(talk_to_anthropic(url))
else:
    flatten_replies(request)
    checker = TypeAdapter(ResponseCreateParamsStreaming)
    exhaust(checker.validate_python(request))
    print(talk_to_openai(url))
