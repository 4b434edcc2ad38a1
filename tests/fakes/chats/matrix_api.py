"""No fake: a real Synapse, behind a proxy that notes what it accepts and brings on faults."""

import asyncio
import html
import json
import os
import pathlib
import re
import socket

import aiohttp
from aiohttp import web
from stage import PEOPLE, THROTTLE_SECONDS, Json, Post, Said, Stage

ME = "@kiroku:localhost"
CLIENT = "/_matrix/client/v3"


def configure(folder: pathlib.Path, port: int) -> pathlib.Path:
    generous = {"per_second": 10_000, "burst_count": 10_000}
    settings = {
        "server_name": "localhost",
        "report_stats": False,
        "listeners": [{"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{"names": ["client"]}]}],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": str(folder / "media"),
        "signing_key": "ed25519 a_test " + "A" * 43,
        "macaroon_secret_key": "only for this test",
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        "rc_message": generous,
        "rc_registration": generous,
        "rc_room_creation": generous,
        "rc_joins": {"local": generous},
        "rc_invites": {"per_user": generous, "per_issuer": generous},
    }
    (folder / "synapse.yaml").write_text(json.dumps(settings))
    return folder / "synapse.yaml"


class Platform(Stage):
    def __init__(self) -> None:
        super().__init__()
        self.tokens: dict[str, str] = {}
        self.rooms: dict[str, str] = {}
        self.said: set[int] = set()
        self.first_sync = ""
        self.rewinds = False
        self.app.add_routes([web.route("*", "/_matrix/{path:.*}", self.proxy)])

    async def start(self) -> None:
        # It stays bound, or another test could be given the port while Synapse starts.
        self.reserved = socket.socket()
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.bind(("127.0.0.1", 0))
        port = self.reserved.getsockname()[1]
        folder = pathlib.Path(os.environ["HOME"])
        command = [os.environ["SYNAPSE_PYTHON"], "-m", "synapse.app.homeserver", "-c", configure(folder, port)]
        with open(folder / "synapse.log", "w") as log:
            self.synapse = await asyncio.create_subprocess_exec(*command, stdout=log, stderr=log, cwd=folder)
        self.session = aiohttp.ClientSession(f"http://127.0.0.1:{port}")
        for name in ["kiroku", *PEOPLE]:
            while name not in self.tokens:
                assert self.synapse.returncode is None, (folder / "synapse.log").read_text()
                try:
                    account = {"username": name, "password": "only for this test", "auth": {"type": "m.login.dummy"}}
                    self.tokens[name] = (await self.ask("", "POST", f"{CLIENT}/register", json=account))["access_token"]
                except aiohttp.ClientConnectionError:
                    await asyncio.sleep(0.1)

    async def ask(self, user: str, method: str, path: str, **body: Json | bytes) -> Json:
        headers = {"authorization": f"Bearer {self.tokens[user]}"} if user else {}
        async with self.session.request(method, path, headers=headers, raise_for_status=True, **body) as response:
            return await response.json()

    def setup(self) -> Json:
        return {"settings": {"api_url": self.url}, "variables": {"MATRIX_ACCESS_TOKEN": self.tokens["kiroku"]}}

    def user(self, name: str) -> str:
        return f"@{name}:localhost"

    def chat(self, said: Said) -> str:
        return self.rooms["group" if said.group else said.user]

    async def say(self, said: Said) -> None:
        if said.number in self.said:
            self.rewinds = True
            return
        self.said.add(said.number)
        name = "group" if said.group else said.user
        if name not in self.rooms:
            room = {"invite": [ME], "is_direct": not said.group, "preset": "public_chat" if said.group else "private_chat"}
            self.rooms[name] = (await self.ask("ana" if said.group else name, "POST", f"{CLIENT}/createRoom", json=room))["room_id"]
            for user in PEOPLE if said.group else []:
                await self.ask(user, "POST", f"{CLIENT}/rooms/{self.rooms[name]}/join", json={})
        content: Json = {"msgtype": "m.notice" if said.user == "robot" else "m.text", "body": (f"{ME}: " if said.mention else "") + said.text}
        content["m.mentions"] = {"user_ids": [ME] * said.mention}
        if said.file:
            stored = await self.ask(said.user, "POST", "/_matrix/media/v3/upload", data=self.files[str(said.number)])
            content |= {"msgtype": "m.file", "filename": said.file[0], "url": stored["content_uri"]}
        await self.ask(said.user, "PUT", f"{CLIENT}/rooms/{self.chat(said)}/send/m.room.message/{said.number}", json=content)

    def throttled(self) -> web.Response:
        return web.json_response({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": THROTTLE_SECONDS * 1000}, status=429)

    async def post(self, room: str, content: Json) -> Post:
        self.check(content["m.mentions"] == {} and "matrix.to" not in str(content), "someone may be mentioned")
        if "url" in content:
            path = "/_matrix/client/v1/media/download/" + content["url"].removeprefix("mxc://")
            async with self.session.get(path, headers={"authorization": f"Bearer {self.tokens['ana']}"}) as response:
                return Post(room, file=(content["body"], (await response.read()).hex()))
        markup = content["formatted_body"]
        self.check(set(re.findall(r"<(\w+)", markup)) <= {"strong", "em", "del", "code", "pre", "a", "br"}, "text has become markup")
        bold, code = (html.unescape("".join(re.findall(it, markup, re.S))) for it in ["<strong>(.*?)<", "<pre><code.*?>(.*?)<"])
        return Post(room, content["body"], bold, code)

    async def proxy(self, request: web.Request) -> web.Response:
        body, query = await request.read(), dict(request.query)
        if request.path.endswith("/sync"):
            if self.refuses_connection():
                return web.Response(status=503)
            self.first_sync = self.first_sync or query.get("since", "")
            if self.rewinds:
                self.rewinds, query["since"] = False, self.first_sync

        if request.path.rpartition("/")[2] in self.quirks.get("failing", []) and self.rooms.get(self.quirks["in_room_of"], "?") in request.path:
            return web.json_response({"errcode": "M_UNKNOWN", "error": "Failed to make_join via any server"}, status=502)

        async def forward() -> web.Response:
            headers = {name: value for name, value in request.headers.items() if name.lower() in ["authorization", "content-type"]}
            async with self.session.request(request.method, request.rel_url.with_query(query), data=body, headers=headers) as response:
                return web.Response(status=response.status, body=await response.read(), content_type=response.content_type)

        async def send() -> web.Response:
            response, room, content = await forward(), request.path.split("/")[5], json.loads(body)
            self.check(response.status == 200, f"Synapse answers {response.body!r}")
            if "m.new_content" in content:
                self.replace(content["m.relates_to"]["event_id"], await self.post(room, content["m.new_content"]))
            else:
                self.posts.setdefault(json.loads(response.body)["event_id"], await self.post(room, content))
            return response

        if "/send/" not in request.path:
            return await forward()
        # Synapse has the message whether or not its sender is still there.
        return await (send() if b"m.new_content" in body else self.sending(request.path.split("/")[5], lambda: asyncio.shield(send())))
