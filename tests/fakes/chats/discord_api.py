"""Discord's gateway and REST API."""

import asyncio
import datetime
import json
import re
import time

from aiohttp import web
from stage import THROTTLE_SECONDS, TOKEN, Json, Post, Said, Stage, utf16

ME = {"id": "99", "username": "kiroku", "bot": True}


class Platform(Stage):
    def __init__(self) -> None:
        super().__init__()
        self.history: list[Json] = []
        self.identified_at = float("-inf")
        self.nonces: dict[str, str] = {}
        # A session keeps its events while its client is away. Without one, there are none.
        self.sessions: dict[str, list[tuple[str, Json]]] = {}
        self.sockets: list[web.WebSocketResponse] = []
        self.app.add_routes(
            [
                web.get("/api/gateway/bot", self.locate),
                web.get("/socket/", self.socket),
                web.get("/cdn/{id}", self.download),
                web.route("*", "/api/channels/{chat}/messages", self.messages),
                web.patch("/api/channels/{chat}/messages/{id}", self.messages),
                web.post("/api/channels/{chat}/typing", self.nothing),
                web.post("/api/interactions/{id}/{token}/callback", self.nothing),
            ]
        )

    def setup(self) -> Json:
        return {"settings": {"api_url": f"{self.url}/api"}, "variables": {"DISCORD_BOT_TOKEN": TOKEN}}

    def chat(self, said: Said) -> str:
        return "500" if said.group else f"9{self.user(said.user)}"

    async def say(self, said: Said) -> None:
        author = {"id": self.user(said.user), "username": said.user, "bot": said.user == "robot"}
        message = {
            "id": str(said.number),
            "type": 0,
            "channel_id": self.chat(said),
            "author": author,
            "content": ("<@99> " if said.mention else "") + said.text if said.mention or not said.group else "",
            "timestamp": datetime.datetime.fromtimestamp(said.time, datetime.timezone.utc).isoformat(),
            "mentions": [ME] * said.mention,
            "attachments": [{"filename": said.file[0], "url": f"{self.url}/cdn/{said.number}"}] if said.file else [],
        }
        message |= said.more
        press = {"id": str(said.number), "type": 3, "token": "t", "channel_id": self.chat(said), "data": {"custom_id": said.text}}
        press |= {"member": {"user": author}} if said.group else {"user": author}
        self.history += [message] * (not said.press)
        for events in self.sessions.values():
            events.append(("INTERACTION_CREATE", press) if said.press else ("MESSAGE_CREATE", message | ({"guild_id": "1"} if said.group else {})))

    async def interrupt(self) -> None:
        self.sessions.clear()
        for socket in list(self.sockets):
            await socket.close(code=self.quirks.get("close_code", 4000))

    def throttled(self) -> web.Response:
        return web.json_response({"message": "You are being rate limited.", "retry_after": THROTTLE_SECONDS + 0.05, "global": False}, status=429)

    async def locate(self, request: web.Request) -> web.Response:
        self.check(request.headers["authorization"] == f"Bot {TOKEN}", "the token is wrong")
        self.check(request.headers["user-agent"].startswith("DiscordBot ("), "the user agent is not a bot's")
        limit = {"total": 1000, "remaining": 999, "reset_after": 3_600_000, "max_concurrency": 1}
        return web.json_response({"url": self.url.replace("http", "ws") + "/socket", "session_start_limit": limit})

    async def nothing(self, _: web.Request) -> web.Response:
        return web.Response(status=204)

    async def download(self, request: web.Request) -> web.Response:
        self.check("authorization" not in request.headers, "the token was sent to the CDN")
        return web.Response(body=self.files[request.match_info["id"]])

    async def dispatch(self, socket: web.WebSocketResponse, events: list[tuple[str, Json]], sent: int) -> None:
        while True:
            await self.until(lambda: len(events) > sent)
            sent += 1
            await socket.send_json({"op": 0, "s": sent, "t": events[sent - 1][0], "d": events[sent - 1][1]})

    async def socket(self, request: web.Request) -> web.StreamResponse:
        if self.refuses_connection():
            return web.Response(status=503)
        socket, pump = web.WebSocketResponse(), None
        await socket.prepare(request)
        self.sockets.append(socket)
        try:
            await socket.send_json({"op": 10, "d": {"heartbeat_interval": 5000}})
            async for frame in socket:
                match json.loads(frame.data):
                    case {"op": 1}:
                        await socket.send_json({"op": 11})
                    case {"op": 2, "d": {"token": token, "intents": int(), "properties": dict()}} if token == TOKEN and not pump:
                        self.check(time.monotonic() > self.identified_at + 4.9, "two IDENTIFYs within 5 s")
                        self.identified_at, name = time.monotonic(), str(next(self.ids))
                        ready = {"user": ME, "session_id": name, "resume_gateway_url": self.url.replace("http", "ws") + "/socket"}
                        self.sessions[name] = [("READY", ready)]
                        pump = asyncio.create_task(self.dispatch(socket, self.sessions[name], 0))
                    case {"op": 6, "d": {"token": token, "session_id": name, "seq": int(seen)}} if token == TOKEN and name in self.sessions:
                        self.sessions[name].append(("RESUMED", {}))
                        pump = asyncio.create_task(self.dispatch(socket, self.sessions[name], seen))
                    case {"op": 6} if "close_code" in self.quirks:
                        self.check(False, "a session that was invalidated is resumed")
                    case {"op": 6}:
                        await socket.send_json({"op": 9, "d": False})
                    case other:
                        self.check(False, f"the gateway does not take {other}")
        finally:
            self.sockets.remove(socket)
            if pump:
                pump.cancel()
        return socket

    def post(self, chat: str, body: Json) -> Post:
        self.check(utf16(body["content"]) <= 2000 and len(body.get("nonce", "")) <= 25, "the message or its nonce is too long")
        self.check(body.get("allowed_mentions") == {"parse": []}, "anyone may be mentioned")
        post = self.marked(chat, body["content"], "**", names_language=True)
        post.text = re.sub(r"\\(\W)", r"\1", post.text)
        post.buttons = [it["custom_id"] for row in body["components"] for it in row["components"]]
        return post

    async def messages(self, request: web.Request) -> web.Response:
        self.check(request.headers["authorization"] == f"Bot {TOKEN}", "the token is wrong")
        self.check(request.headers["user-agent"].startswith("DiscordBot ("), "the user agent is not a bot's")
        chat = request.match_info["chat"]
        if request.method == "GET" and chat == self.quirks.get("broken_channel"):
            return web.Response(status=self.quirks.get("broken_status", 500))
        if request.method == "GET":
            later = [it for it in self.history if it["channel_id"] == chat and int(it["id"]) > int(request.query["after"])]
            return web.json_response(later[: int(request.query["limit"])][::-1])
        form = await request.post() if request.content_type == "multipart/form-data" else {}
        body = json.loads(form["payload_json"]) if form else await request.json()
        post = self.post(chat, body)
        if request.method == "PATCH":
            self.replace(request.match_info["id"], post)
            return web.json_response({"id": request.match_info["id"]})

        async def send() -> web.Response:
            if file := form.get("files[0]"):
                post.file = (file.filename, file.file.read().hex())
            if not (body.get("enforce_nonce") and body["nonce"] in self.nonces):
                self.nonces[body["nonce"]] = self.record(post)
            return web.json_response({"id": self.nonces[body["nonce"]], "channel_id": chat, "author": ME})

        return await self.sending(chat, send)
