"""What all platforms share: the people, what the bot has posted, and the routes by which a test steers them."""

import asyncio
import dataclasses
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

Json = dict[str, Any]
TOKEN = "the-token-of-this-bot"
PEOPLE = ["ana", "ben", "cho", "dan", "eve", "robot"]
THROTTLE_SECONDS = 1


@dataclasses.dataclass
class Said:
    """What a test has someone do. The same number is the same message, delivered again."""

    number: int
    user: str
    text: str = ""
    group: bool = False
    mention: bool = False
    press: bool = False
    age: int = 0
    # A name, and bytes in hexadecimal.
    file: tuple[str, str] | None = None
    # More fields of the message, as the platform names them.
    more: Json = dataclasses.field(default_factory=dict)

    @property
    def time(self) -> int:
        return int(time.time()) - self.age


@dataclasses.dataclass
class Post:
    chat: str
    # As people would read it.
    text: str = ""
    bold: str = ""
    code: str = ""
    buttons: list[str] = dataclasses.field(default_factory=list)
    file: tuple[str, str] | None = None
    edits: int = 0


def utf16(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def utf16_slice(text: str, start: int, length: int) -> str:
    return text.encode("utf-16-le")[start * 2 : (start + length) * 2].decode("utf-16-le")


class Stage:
    url = ""

    def __init__(self) -> None:
        self.posts: dict[str, Post] = {}
        self.files: dict[str, bytes] = {}
        # What the real platform would have refused, or punished.
        self.violations: list[str] = []
        # By the number of the send that meets it: "throttle", "hang", "refuse" or "down".
        self.faults: dict[int, str] = {}
        self.refused_connections = 0
        self.sends = 0
        self.server = ""
        self.quiet_until: dict[str, float] = {}
        self.throttle_seconds = THROTTLE_SECONDS
        # What is odd about the platform just now, in words that each fake knows.
        self.quirks: Json = {}
        self.ids = itertools.count(1_000_000)
        self.news = asyncio.Condition()
        self.app = web.Application(client_max_size=64 << 20)
        self.app.add_routes([web.get("/stage", self.show), web.post("/stage", self.steer)])

    async def start(self) -> None:
        pass

    def setup(self) -> Json:
        """Its `settings` and `variables`."""
        raise NotImplementedError

    def user(self, name: str) -> str:
        return str(101 + PEOPLE.index(name))

    def chat(self, said: Said) -> str:
        return "-500" if said.group else self.user(said.user)

    async def say(self, said: Said) -> None:
        raise NotImplementedError

    async def interrupt(self) -> None:
        """Does the worst that the platform may do to a connection."""

    async def show(self, _: web.Request) -> web.Response:
        posts = [dataclasses.asdict(it) for it in self.posts.values()]
        users = {name: self.user(name) for name in PEOPLE}
        state = {"posts": posts, "violations": self.violations, "sends": self.sends, "users": users}
        return web.json_response(state | self.setup())

    async def steer(self, request: web.Request) -> web.Response:
        order = await request.json()
        self.faults |= {self.sends + int(number): fault for number, fault in order.get("faults", {}).items()}
        self.refused_connections += order.get("refuse_connections", 0)
        self.server = order.get("server", self.server)
        self.throttle_seconds = order.get("throttle_seconds", self.throttle_seconds)
        self.quirks |= order.get("quirks", {})
        if order.get("interrupt"):
            await self.interrupt()
        chat = None
        for said in [Said(**it) for it in order.get("say", [])]:
            if said.file:
                self.files[str(said.number)] = bytes.fromhex(said.file[1])
            await self.say(said)
            chat = self.chat(said)
        async with self.news:
            self.news.notify_all()
        return web.json_response({"chat": chat})

    async def until(self, holds: Callable[[], Any], seconds: float | None = None) -> None:
        async with self.news:
            try:
                await asyncio.wait_for(self.news.wait_for(holds), seconds)
            except asyncio.TimeoutError:
                pass

    def refuses_connection(self) -> bool:
        refuses = self.refused_connections > 0
        self.refused_connections -= refuses
        return refuses

    def check(self, holds: Any, what: str) -> None:
        if not holds:
            self.violations.append(what)
            raise web.HTTPBadRequest(text=what)

    def throttled(self) -> web.Response:
        raise NotImplementedError

    def refused(self) -> web.Response:
        return web.json_response({"description": "Bad Request: can't parse entities"}, status=400)

    async def sending(self, chat: str, take: Callable[[], Awaitable[web.Response]]) -> web.Response:
        """Every new message goes through here."""
        self.check(time.monotonic() >= self.quiet_until.get(chat, 0), "a message was sent within a rate limit's wait")
        self.sends += 1
        match self.faults.pop(self.sends, None):
            case "throttle":
                self.quiet_until[chat] = time.monotonic() + self.throttle_seconds
                return self.throttled()
            case "refuse":
                return self.refused()
            case "down":
                return web.Response(status=502, text="<html>Bad Gateway</html>")
            case "hang":
                await take()
                await asyncio.Event().wait()
        return await take()

    def record(self, post: Post) -> str:
        self.check(post.text.strip() or post.file, "the message is empty")
        key = str(next(self.ids))
        self.posts[key] = post
        return key

    def replace(self, key: str, post: Post) -> None:
        self.check(key in self.posts, "there is no such message to edit")
        self.posts[key] = dataclasses.replace(post, edits=self.posts[key].edits + 1)

    def marked(self, chat: str, text: str, bold_mark: str, names_language: bool) -> Post:
        """For markup that is like Markdown."""
        parts = text.split("```")
        self.check(len(parts) % 2 == 1, "a code fence is left open")
        blocks = [(it.partition("\n")[2] if names_language else it).strip("\n") for it in parts[1::2]]
        bold = "".join(words for it in parts[::2] for words in it.split(bold_mark)[1::2])
        parts[::2], parts[1::2] = [it.replace(bold_mark, "").replace("`", "") for it in parts[::2]], blocks
        return Post(chat, "".join(parts), bold, "".join(blocks))
