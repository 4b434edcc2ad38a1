"""Slack's Socket Mode and Web API."""

import asyncio
import html
import json
import re

from aiohttp import web
from stage import THROTTLE_SECONDS, TOKEN, Json, Post, Said, Stage, utf16

APP_TOKEN = "xapp-the-token-of-this-app"


def ok(**fields: str) -> web.Response:
    return web.json_response({"ok": True} | fields)


class Platform(Stage):
    def __init__(self) -> None:
        super().__init__()
        self.unacknowledged: dict[str, Json] = {}
        self.times: dict[int, str] = {}
        self.names: dict[str, str] = {}
        self.sockets: list[web.WebSocketResponse] = []
        self.app.add_routes([web.post("/api/{method}", self.call), web.get("/socket", self.socket), web.route("*", "/files/{id}", self.file)])

    def setup(self) -> Json:
        return {"settings": {"api_url": f"{self.url}/api"}, "variables": {"SLACK_BOT_TOKEN": TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}}

    def user(self, name: str) -> str:
        return f"U{super().user(name)}"

    def chat(self, said: Said) -> str:
        return "C500" if said.group else f"D{self.user(said.user)}"

    async def say(self, said: Said) -> None:
        ts = self.times.setdefault(said.number, f"{said.time}.{said.number:06}")
        text = ("<@UBOT> " if said.mention else "") + html.escape(said.text, quote=False)
        event: Json = {"type": "message", "ts": ts, "channel": self.chat(said), "user": self.user(said.user), "text": text}
        event["channel_type"] = "channel" if said.group else "im"
        if said.user == "robot":
            event["bot_id"] = "B1"
        if said.file:
            event |= {"subtype": "file_share", "files": [{"name": said.file[0], "url_private": f"{self.url}/files/{said.number}"}]}
        event |= said.more
        press = {"type": "block_actions", "user": {"id": event["user"]}, "channel": {"id": event["channel"]}, "message": {"ts": "1.1"}}
        envelopes = [("events_api", {"event": event})] + [("events_api", {"event": event | {"type": "app_mention"}})] * said.mention
        for kind, payload in [("interactive", press | {"actions": [{"value": said.text, "action_ts": ts}]})] if said.press else envelopes:
            key = str(next(self.ids))
            self.unacknowledged[key] = {"envelope_id": key, "type": kind, "payload": payload}

    async def interrupt(self) -> None:
        for socket in self.sockets:
            await socket.send_json({"type": "disconnect", "reason": "refresh_requested"})

    def throttled(self) -> web.Response:
        return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": str(THROTTLE_SECONDS)})

    def refused(self) -> web.Response:
        return web.json_response({"ok": False, "error": "invalid_blocks"})

    async def deliver(self, socket: web.WebSocketResponse) -> None:
        sent: set[str] = set()
        while True:
            await self.until(lambda: self.unacknowledged.keys() - sent)
            for key, envelope in list(self.unacknowledged.items()):
                if key not in sent:
                    sent.add(key)
                    await socket.send_json(envelope)

    async def socket(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        pump = asyncio.create_task(self.deliver(socket))
        try:
            async for frame in socket:
                self.unacknowledged.pop(json.loads(frame.data)["envelope_id"], None)
        finally:
            pump.cancel()
            self.sockets.remove(socket)
        return socket

    async def file(self, request: web.Request) -> web.Response:
        if request.method == "POST":
            self.files[request.match_info["id"]] = await request.read()
            return web.Response(text="OK")
        self.check(request.headers.get("authorization") == f"Bearer {TOKEN}", "a file takes the token")
        return web.Response(body=self.files[request.match_info["id"]])

    def post(self, form: Json) -> Post:
        blocks = json.loads(form.get("blocks", "[]"))
        self.check(utf16(form["text"]) <= (3000 if blocks else 4000), "the message is too long")
        self.check(not re.search("<[@!#]", form["text"]) and "link_names" not in form, "someone is mentioned")
        self.check(form["channel"].startswith("D") or "thread_ts" in form or "ts" in form, "an answer in a channel is outside its thread")
        post = self.marked(form["channel"], html.unescape(form["text"]), "*", names_language=False)
        post.buttons = [it["value"] for block in blocks for it in block.get("elements", [])]
        return post

    async def call(self, request: web.Request) -> web.Response:
        method, form = request.match_info["method"], dict(await request.post())
        token = APP_TOKEN if method == "apps.connections.open" else TOKEN
        self.check(request.headers["authorization"] == f"Bearer {token}", "the token is of the wrong kind")

        async def send() -> web.Response:
            if "files" not in form:
                return ok(ts=self.record(self.post(form)))
            key = json.loads(form["files"])[0]["id"]
            return ok(ts=self.record(Post(form["channel_id"], file=(self.names[key], self.files[key].hex()))))

        match method:
            case "auth.test":
                return ok(user_id="UBOT")
            case "apps.connections.open" if self.refuses_connection():
                return web.json_response({"ok": False, "error": "service_unavailable"})
            case "apps.connections.open":
                return ok(url=self.url.replace("http", "ws") + "/socket")
            case "files.getUploadURLExternal":
                key = f"F{next(self.ids)}"
                self.names[key] = form["filename"]
                return ok(file_id=key, upload_url=f"{self.url}/files/{key}")
            case "files.info":
                return web.json_response({"ok": True, "file": {"id": form["file"], "url_private": f"{self.url}/files/{form['file'][1:]}"}})
            case "chat.postMessage" | "files.completeUploadExternal":
                return await self.sending(form.get("channel") or form["channel_id"], send)
        self.check(method == "chat.update", f"there is no method {method}")
        self.check(len(form["text"].encode()) <= 4000, "msg_too_long")
        self.replace(form["ts"], self.post(form))
        return ok()
