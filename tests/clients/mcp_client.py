"""The Python SDK's MCP client, old or new, as the tests' hands.

Usage: mcp_client.py stdio PROGRAM | http URL TOKEN

It prints the revision and the tools as one line of JSON. Then each line of its input is a call, as
[tool, arguments], and it prints the result.
"""

import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import anyio
import mcp
from mcp.client.streamable_http import streamable_http_client

IS_OLD = version("mcp").startswith("1.")


def transport(kind: str, target: str, token: str = "") -> Any:
    if kind == "stdio":
        return mcp.stdio_client(mcp.StdioServerParameters(command=target, args=["mcp", "serve"], env=dict(os.environ)))
    http = __import__("httpx" if IS_OLD else "httpx2")
    return streamable_http_client(target, http_client=http.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=90))


@asynccontextmanager
async def connect() -> AsyncIterator[tuple[Any, str]]:
    if IS_OLD:
        async with transport(*sys.argv[1:]) as (read, write, *_), mcp.ClientSession(read, write) as session:
            yield session, (await session.initialize()).protocolVersion
    else:
        async with mcp.client.Client(transport(*sys.argv[1:])) as client:
            yield client, client.protocol_version


async def main() -> None:
    async with connect() as (client, revision):
        listed = [tool.model_dump(by_alias=True) for tool in (await client.list_tools()).tools]
        read_only = {tool["name"]: tool["annotations"]["readOnlyHint"] for tool in listed}
        print(json.dumps({"revision": revision, "tools": list(read_only), "read_only": read_only}), flush=True)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            result = await client.call_tool(*json.loads(line))
            print(result.model_dump_json(by_alias=True), flush=True)


anyio.run(main)
