"""QQ's bots: the token, the gateway's socket, and the routes of private chats and groups."""

import asyncio
import base64
import datetime
import re

from aiohttp import web
from stage import THROTTLE_SECONDS, TOKEN, Post, Stage, utf16

APP, ACCESS = "102000001", "an-access-token"
MAX_ANSWERS = 5


class Platform(Stage):
    def __init__(self):
        super().__init__()
        self.events = []
        self.sockets = []
        # By the message that they answer.
        self.answers = {}
        self.uploads = {}
        self.app.add_routes(
            [
                web.post("/app/getAppAccessToken", self.token),
                web.get("/gateway", self.gateway),
                web.get("/socket", self.socket),
                web.post("/v2/{kind:users|groups}/{id}/messages", self.message),
                web.post("/v2/{kind:users|groups}/{id}/files", self.upload),
                web.put("/interactions/{id}", self.interaction),
                web.get("/files/{id}", self.file),
            ]
        )

    def setup(self):
        return {"settings": {"api_url": self.url, "account": APP}, "variables": {"QQ_CLIENT_SECRET": TOKEN}}

    def user(self, name):
        return f"OPEN{super().user(name)}"

    def chat(self, said):
        return "group-G500" if said.group else self.user(said.user)

    async def say(self, said):
        if said.group and not said.mention:
            return
        user, zone = self.user(said.user), datetime.timezone(datetime.timedelta(hours=8))
        data = {"id": f"M{said.number}", "timestamp": datetime.datetime.fromtimestamp(said.time, zone).isoformat()}
        data |= {"group_openid": "G500"} if said.group else {}
        if said.press:
            kind = "INTERACTION_CREATE"
            data["group_member_openid" if said.group else "user_openid"] = user
            data["data"] = {"type": 11, "resolved": {"button_data": said.text}}
        else:
            kind = "GROUP_AT_MESSAGE_CREATE" if said.group else "C2C_MESSAGE_CREATE"
            data["author"] = {"member_openid" if said.group else "user_openid": user, "bot": said.user == "robot"}
            data["content"] = f" {said.text}" if said.group else said.text
            self.answers.setdefault(data["id"], set())
        if said.file:
            data["attachments"] = [{"filename": said.file[0], "url": f"{self.url}/files/{said.number}"}]
        self.events.append({"op": 0, "s": len(self.events) + 1, "t": kind, "d": data | said.more})

    async def interrupt(self):
        for socket in self.sockets:
            await socket.send_json({"op": 7})

    def throttled(self):
        headers = {"Retry-After": str(THROTTLE_SECONDS)}
        return web.json_response({"code": 22009, "message": "msg limit exceed"}, status=429, headers=headers)

    def refused(self):
        return web.json_response({"code": 304003, "message": "not allowed"}, status=400)

    def authorized(self, request):
        self.check(request.headers.get("authorization") == f"QQBot {ACCESS}", "the access token is missing")

    async def token(self, request):
        if await request.json() != {"appId": APP, "clientSecret": TOKEN}:
            return web.json_response({"code": 100016, "message": "invalid appid or secret"})
        return web.json_response({"access_token": ACCESS, "expires_in": "7200"})

    async def gateway(self, request):
        self.authorized(request)
        if self.refuses_connection():
            return web.Response(status=503)
        return web.json_response({"url": self.url.replace("http", "ws") + "/socket"})

    async def deliver(self, socket, seen):
        while True:
            await self.until(lambda seen=seen: len(self.events) > seen)
            for event in self.events[seen:]:
                await socket.send_json(event)
                seen += 1

    async def socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        greeting = await socket.receive_json()
        data = greeting["d"]
        self.check(greeting["op"] in (2, 6) and data["token"] == f"QQBot {ACCESS}", "the first frame must log in")
        if greeting["op"] == 2:
            self.check(data["intents"] & 1 << 25 and data["shard"] == [0, 1], "it has not asked for messages")
            seen = len(self.events)
            self.events.append({"op": 0, "s": seen + 1, "t": "READY", "d": {"session_id": "S1", "user": {"id": "1"}}})
        else:
            self.check(data["session_id"] == "S1" and data["seq"] <= len(self.events), "there is no such session")
            seen = data["seq"]
            self.events.append({"op": 0, "s": len(self.events) + 1, "t": "RESUMED", "d": ""})
        self.sockets.append(socket)
        pump = asyncio.create_task(self.deliver(socket, seen))
        try:
            async for frame in socket:
                self.check(frame.json()["op"] == 1, "only heartbeats follow")
                await socket.send_json({"op": 11})
        finally:
            pump.cancel()
            self.sockets.remove(socket)
        return socket

    def post(self, chat, body):
        if body["msg_type"] == 7:
            return Post(chat, file=self.uploads[body["media"]["file_info"]])
        self.check(body["msg_type"] == 2 or "keyboard" not in body, "buttons need Markdown")
        text = body["markdown"]["content"] if body["msg_type"] == 2 else body["content"]
        self.check(utf16(text) <= 4000, "the message is too long")
        self.check(not re.search("<@|<qqbot-at|@everyone", text), "someone is mentioned")
        post = self.marked(chat, text, "**", names_language=True) if body["msg_type"] == 2 else Post(chat, text)
        rows = body.get("keyboard", {}).get("content", {}).get("rows", [])
        post.buttons = [it["action"]["data"] for row in rows for it in row["buttons"]]
        return post

    async def message(self, request):
        self.authorized(request)
        body, (kind, chat) = await request.json(), (request.match_info[it] for it in ("kind", "id"))
        self.check((kind == "groups") == (chat == "G500"), "the chat is of the other kind")
        chat = f"group-{chat}" if kind == "groups" else chat
        if "msg_id" in body:
            earlier = self.answers[body["msg_id"]]
            if body.get("msg_seq", 1) in earlier or len(earlier) >= MAX_ANSWERS:
                return self.refused()

        async def send():
            self.answers.get(body.get("msg_id"), set()).add(body.get("msg_seq", 1))
            return web.json_response({"id": self.record(self.post(chat, body))})

        return await self.sending(chat, send)

    async def upload(self, request):
        self.authorized(request)
        body, key = await request.json(), f"F{next(self.ids)}"
        self.check(body["file_type"] in (1, 4) and not body["srv_send_msg"], "it is no picture or file to be kept")
        self.uploads[key] = (body["file_name"], base64.b64decode(body["file_data"]).hex())
        return web.json_response({"file_uuid": key, "file_info": key, "ttl": 0})

    async def interaction(self, request):
        self.authorized(request)
        self.check(await request.json() == {"code": 0}, "a press is acknowledged with a code")
        return web.Response()

    async def file(self, request):
        return web.Response(body=self.files[request.match_info["id"]])
