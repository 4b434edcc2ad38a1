"""Other makers' clients, put to a running Kiroku. Each prints what it saw, as JSON.

Usage: clients.py openai URL TOKEN | openapi FILE | metrics FILE | otlp FILE
"""

import gzip
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def openai(url: str, token: str) -> Json:
    from openai import APIStatusError, OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key=token)

    def ask(text: str, asker: OpenAI = client, **options: Any) -> Any:
        earlier = [{"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "Hello."}]
        messages: Any = [*earlier, {"role": "user", "content": [{"type": "text", "text": text}]}]
        return asker.chat.completions.create(model="gpt-anything", messages=messages, **options)

    def refusal(text: str, asker: OpenAI = client) -> list[Any]:
        try:
            ask(text, asker)
        except APIStatusError as error:
            return [error.status_code, error.message]
        return []

    whole = ask("work")
    chunks = list(ask("work", stream=True, stream_options={"include_usage": True}))
    choices = [choice for chunk in chunks for choice in chunk.choices]
    return {
        "models": [model.id for model in client.models.list()],
        "whole": [whole.choices[0].message.content, whole.choices[0].finish_reason, whole.usage.total_tokens],
        "pieces": [choice.delta.content for choice in choices if choice.delta.content],
        "end": [choices[-1].finish_reason, chunks[-1].usage.total_tokens],
        "failure": refusal("fail"),
        "stranger": refusal("work", client.with_options(api_key="wrong")),
    }


def openapi(path: str) -> Json:
    from openapi_spec_validator import validate

    document = json.loads(Path(path).read_text())
    validate(document)
    return {"valid": document["openapi"]}


def metrics(path: str) -> Json:
    from prometheus_client.openmetrics.parser import text_string_to_metric_families

    families = text_string_to_metric_families(Path(path).read_text())
    return {" ".join([it.name, *it.labels.values()]): it.value for family in families for it in family.samples}


def otlp(path: str) -> Json:
    """Receives spans until it is killed. It prints its port, and appends each span to a file."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    def plain(pairs: Any) -> Json:
        def value(it: Any) -> Any:
            return it.string_value or [value(item) for item in it.array_value.values] or it.int_value

        return {pair.key: value(pair.value) for pair in pairs}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
            body, encoding = self.rfile.read(int(self.headers["Content-Length"])), self.headers["Content-Encoding"]
            request = ExportTraceServiceRequest.FromString(gzip.decompress(body) if encoding == "gzip" else body)
            lines = [
                json.dumps(
                    {"name": it.name, "encoding": encoding, "trace": it.trace_id.hex(), "id": it.span_id.hex()}
                    | {"parent": it.parent_span_id.hex(), "start": it.start_time_unix_nano, "end": it.end_time_unix_nano}
                    | plain([*resource.resource.attributes, *it.attributes])
                )
                for resource in request.resource_spans
                for scope in resource.scope_spans
                for it in scope.spans
            ]
            with Path(path).open("a") as file:
                file.write("".join(f"{line}\n" for line in lines))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Receiver)
    print(server.server_port, flush=True)
    server.serve_forever()
    return {}


if __name__ == "__main__":
    commands = {"openai": openai, "openapi": openapi, "metrics": metrics, "otlp": otlp}
    print(json.dumps(commands[sys.argv[1]](*sys.argv[2:])))
