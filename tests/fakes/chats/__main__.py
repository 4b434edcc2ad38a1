"""Serves one platform on a free port, and prints its URL: `python tests/fakes/chats telegram`."""

import asyncio
import importlib
import sys

from aiohttp import web


async def main(name: str) -> None:
    platform = importlib.import_module(f"{name}_api").Platform()
    runner = web.AppRunner(platform.app, handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    platform.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    await platform.start()
    print(platform.url, flush=True)
    await asyncio.Event().wait()


asyncio.run(main(sys.argv[1]))
