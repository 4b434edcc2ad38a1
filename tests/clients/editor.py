"""An editor, made with the Python ACP SDK: editor.py BINARY

Each line of input is `[VERB, ARGUMENT…]`, and is answered with a line of JSON.
"""

import asyncio
import json
import os
import sys
from typing import Any

import acp
from acp import schema


def plain(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Editor:
    def __init__(self) -> None:
        self.updates: list[Any] = []
        # The kind of option that it picks; with none, it cancels the turn.
        self.choice: str | None = None
        self.agent: Any = None

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        self.updates.append(plain(update))

    async def request_permission(self, session_id: str, tool_call: Any, options: list[Any], **_: Any) -> Any:
        self.updates.append({"sessionUpdate": "permission", **plain(tool_call)})
        if self.choice is None:
            await self.agent.cancel(session_id=session_id)
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        chosen = next(it for it in options if it.kind == self.choice)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id))

    async def initialize(self, version: int) -> Any:
        return await self.agent.initialize(protocol_version=version)

    async def new(self, folder: str, servers: list[Any]) -> Any:
        return await self.agent.new_session(cwd=folder, mcp_servers=[schema.McpServerStdio(**it) for it in servers])

    async def load(self, folder: str, session: str) -> Any:
        return await self.agent.load_session(cwd=folder, session_id=session, mcp_servers=[])

    async def attach(self, session: str, uri: str) -> Any:
        blob = schema.BlobResourceContents(uri=uri, blob="AAEC")
        words = schema.TextContentBlock(type="text", text="say look")
        return await self.agent.prompt(session_id=session, prompt=[words, schema.EmbeddedResourceContentBlock(type="resource", resource=blob)])

    async def prompt(self, session: str, text: str, choice: str | None = None, cancel_at: str | None = None) -> Any:
        """With `cancel_at`, it cancels once that file exists."""
        self.choice = choice
        turn = asyncio.create_task(self.agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=text)]))
        if cancel_at:
            while not (os.path.exists(cancel_at) or turn.done()):
                await asyncio.sleep(0.02)
            await self.agent.cancel(session_id=session)
        return await turn


async def main() -> None:
    editor = Editor()
    async with acp.spawn_agent_process(editor, sys.argv[1], "acp", env=os.environ) as (editor.agent, _):
        while line := await asyncio.to_thread(sys.stdin.readline):
            verb, *arguments = json.loads(line)
            try:
                answer = {"result": plain(await getattr(editor, verb)(*arguments))}
            except acp.RequestError as error:
                answer = {"error": str(error)}
            # The SDK hands each notification to a task of its own, and those that came first are ready.
            for _ in range(100):
                await asyncio.sleep(0)
            print(json.dumps({**answer, "updates": editor.updates}), flush=True)
            editor.updates.clear()


asyncio.run(main())
