"""The HTTP daemon of signal-cli. It receives only while a client listens, and sends each message once."""

import base64
import json
import re

from aiohttp import web
from stage import Json, Post, Said, Stage, utf16_slice

ME = "+15550000099"
GROUP = "Z3JvdXA/+w=="


def answer(**fields: Json) -> web.Response:
    return web.json_response({"jsonrpc": "2.0", "id": 1} | fields)


class Platform(Stage):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: list[Json] = []
        self.times: dict[int, int] = {}
        self.app.add_routes([web.get("/api/v1/events", self.events), web.post("/api/v1/rpc", self.call)])

    def setup(self) -> Json:
        return {"settings": {"api_url": self.url, "account": ME}, "variables": {}}

    def user(self, name: str) -> str:
        return f"+15550000{super().user(name)}"

    def chat(self, said: Said) -> str:
        return f"group.{GROUP}" if said.group else self.user(said.user)

    async def say(self, said: Said) -> None:
        message: Json = {"message": ("\ufffc " if said.mention else "") + said.text}
        if said.group:
            message |= {"groupInfo": {"groupId": GROUP, "type": "DELIVER"}, "mentions": [{"number": ME, "start": 0, "length": 1}] * said.mention}
        if said.file:
            message["attachments"] = [{"id": str(said.number), "filename": said.file[0], "contentType": "application/octet-stream"}]
        message |= said.more
        time = self.times.setdefault(said.number, said.time * 1000 + said.number % 1000)
        sender = {"sourceNumber": self.user(said.user), "sourceName": said.user, "timestamp": time}
        self.waiting += [sender | {"typingMessage": {"action": "STOPPED"}}, sender | {"dataMessage": message}]

    def throttled(self) -> web.Response:
        results = [{"type": "RATE_LIMIT_FAILURE", "retryAfterSeconds": self.throttle_seconds}]
        return answer(error={"code": -5, "message": "Failed to send message due to rate limiting", "data": {"response": {"results": results}}})

    def refused(self) -> web.Response:
        return answer(error={"code": -1, "message": "Invalid textStyle syntax"})

    async def events(self, request: web.Request) -> web.StreamResponse:
        if self.refuses_connection():
            return web.Response(status=503)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while True:
            await self.until(lambda: self.waiting, 15)
            event = f"event:receive\ndata:{json.dumps({'account': ME, 'envelope': self.waiting.pop(0)})}\n\n" if self.waiting else ":\n"
            await response.write(event.encode())

    async def call(self, request: web.Request) -> web.Response:
        body = await request.json()
        params = body["params"]
        self.check(params["account"] == ME and "mention" not in params, "the account is wrong, or someone is mentioned")
        if body["method"] == "getAttachment":
            return answer(result={"data": base64.b64encode(self.files[params["id"]]).decode()})

        async def send() -> web.Response:
            text, ranges = params["message"], [it.split(":") for it in params.get("textStyle", [])]
            self.check(body["method"] == "send" and len(text.encode()) <= 2000, "the text would become an attachment")
            bold, code = ("".join(utf16_slice(text, int(at), int(length)) for at, length, style in ranges if style == kind) for kind in ["BOLD", "MONOSPACE"])
            post = Post(params.get("recipient") or f"group.{params['groupId']}", text, bold, code)
            for name, data in re.findall(r"data:[^;]+;filename=([^;]+);base64,(.*)", "".join(params.get("attachments", []))):
                post.file = (name, base64.b64decode(data).hex())
            return answer(result={"timestamp": int(self.record(post)), "results": [{"type": "SUCCESS"}]})

        return await self.sending(params.get("recipient") or params["groupId"], send)
