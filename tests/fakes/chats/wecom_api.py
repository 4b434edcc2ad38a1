"""WeCom's AI bots. What is said while no bot is connected is lost."""

import asyncio
import base64
import hashlib
import json

from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from stage import TOKEN, Post, Stage, utf16

BOT, KEY = "aib-the-bot", bytes(range(32))


def answer(code=0, **body):
    return web.json_response({"errcode": code, "errmsg": "no" if code else "ok"} | ({"body": body} if body else {}))


class Platform(Stage):
    def __init__(self):
        super().__init__()
        self.sockets = []
        self.uploads = {}
        self.app.add_routes([web.get("/", self.socket), web.get("/files/{id}", self.file)])

    def setup(self):
        return {"settings": {"api_url": self.url, "account": BOT}, "variables": {"WECOM_SECRET": TOKEN}}

    def user(self, name):
        return f"wo{super().user(name)}"

    def chat(self, said):
        return "wr500" if said.group else self.user(said.user)

    async def say(self, said):
        if said.group and not said.mention:
            return
        content = {"msgtype": "text", "text": {"content": "@Kiroku " * said.group + said.text}}
        if said.file:
            stored = {"url": f"{self.url}/files/{said.number}", "aeskey": base64.b64encode(KEY).decode().rstrip("=")}
            content = {"msgtype": "mixed", "mixed": {"msg_item": [content, {"msgtype": "image", "image": stored}]}}
        body = {"msgid": f"m{said.number}", "aibotid": BOT, "from": {"userid": self.user(said.user)}}
        body |= {"chattype": "group", "chatid": "wr500"} if said.group else {"chattype": "single"}
        body |= {"create_time": said.time} | content | said.more
        frame = {"cmd": "aibot_msg_callback", "headers": {"req_id": f"r{next(self.ids)}"}, "body": body}
        for socket in self.sockets[-1:]:
            await socket.send_json(frame)

    async def interrupt(self):
        """A bot that is running is back by the time that this returns."""
        if old := list(self.sockets):
            await old[-1].close()
            await self.until(lambda: self.sockets[-1:] not in ([], old[-1:]), 10)

    def throttled(self):
        return answer(45009)

    def refused(self):
        return answer(40058)

    async def socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        first = await socket.receive_json()
        self.check(first["cmd"] == "aibot_subscribe", "the first frame must subscribe")
        code = -1 if self.refuses_connection() else 0 if first["body"] == {"bot_id": BOT, "secret": TOKEN} else 853000
        await socket.send_json({"headers": first["headers"], "errcode": code, "errmsg": ""})
        if code:
            return socket
        self.sockets.append(socket)
        async with self.news:
            self.news.notify_all()
        tasks = []
        try:
            async for frame in socket:
                tasks.append(asyncio.create_task(self.reply(socket, frame.json())))
        finally:
            self.sockets.remove(socket)
        return socket

    async def reply(self, socket, frame):
        try:
            response = await self.command(frame["cmd"], frame.get("body"))
        except (KeyError, web.HTTPBadRequest) as error:
            self.violations.append(repr(error))
            response = self.refused()
        said = json.loads(response.text) if response.status == 200 else {"errcode": -1, "errmsg": "system busy"}
        if not socket.closed:
            await socket.send_json({"headers": frame["headers"]} | said)

    async def command(self, name, body):
        async def send():
            content = body[body["msgtype"]]
            if body["msgtype"] == "markdown":
                self.check(utf16(content["content"]) <= 4000, "the message is too long")
                self.check("<@" not in content["content"], "someone is mentioned")
                self.record(self.marked(body["chatid"], content["content"], "**", names_language=True))
            else:
                about, chunks = self.uploads[content["media_id"]]
                self.check(about["type"] == body["msgtype"], "it was uploaded as another kind")
                self.record(Post(body["chatid"], file=(about["filename"], b"".join(chunks).hex())))
            return answer()

        match name:
            case "aibot_send_msg":
                return await self.sending(body["chatid"], send)
            case "aibot_upload_media_init":
                key = f"u{next(self.ids)}"
                self.uploads[key] = (body, [b""] * body["total_chunks"])
                return answer(upload_id=key)
            case "aibot_upload_media_chunk":
                self.uploads[body["upload_id"]][1][body["chunk_index"]] = base64.b64decode(body["base64_data"])
                return answer()
            case "aibot_upload_media_finish":
                about, chunks = self.uploads[body["upload_id"]]
                self.check(hashlib.md5(b"".join(chunks)).hexdigest() == about["md5"], "the upload is not whole")
                return answer(media_id=body["upload_id"])
        self.check(name == "ping", f"there is no command {name}")
        return answer()

    async def file(self, request):
        plain = self.files[request.match_info["id"]]
        padding = 32 - len(plain) % 32
        cipher = Cipher(algorithms.AES(KEY), modes.CBC(KEY[:16])).encryptor()
        return web.Response(body=cipher.update(plain + bytes([padding]) * padding) + cipher.finalize())
