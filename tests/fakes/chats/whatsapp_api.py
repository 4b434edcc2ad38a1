"""WhatsApp's Cloud API. It posts each webhook until that is answered with 200."""

import asyncio
import hmac
import json

import aiohttp
from aiohttp import web
from stage import TOKEN, Json, Post, Said, Stage, utf16

PHONE = "7000"
SECRET = "the-secret-of-this-app"
WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
TYPES = ["image/png", "image/jpeg", "application/pdf", "text/plain", WORD]


class Platform(Stage):
    def __init__(self) -> None:
        super().__init__()
        self.waiting: list[bytes] = []
        self.statuses: list[Json] = []
        self.app.add_routes(
            [
                web.post(f"/v23.0/{PHONE}/messages", self.messages),
                web.post(f"/v23.0/{PHONE}/media", self.upload),
                web.get("/v23.0/{id}", self.describe),
                web.get("/lookaside/{id}", self.download),
            ]
        )

    async def start(self) -> None:
        self.pump = asyncio.create_task(self.deliver())

    def setup(self) -> Json:
        variables = {"WHATSAPP_ACCESS_TOKEN": TOKEN, "WHATSAPP_APP_SECRET": SECRET, "WHATSAPP_VERIFY_TOKEN": "the-word-that-verifies"}
        return {"settings": {"api_url": f"{self.url}/v23.0", "account": PHONE}, "variables": variables}

    def user(self, name: str) -> str:
        """Ben hides his number."""
        return "US.1349" if name == "ben" else f"15550000{super().user(name)}"

    async def say(self, said: Said) -> None:
        message: Json = {"id": f"wamid.{said.number}", "timestamp": str(said.time), "from_user_id" if said.user == "ben" else "from": self.user(said.user)}
        if said.press:
            message |= {"type": "interactive", "interactive": {"type": "button_reply", "button_reply": {"id": said.text, "title": "Approve"}}}
        elif said.file:
            message |= {"type": "document", "document": {"id": str(said.number), "filename": said.file[0], "caption": said.text}}
        else:
            message |= {"type": "text", "text": {"body": said.text}}
        message |= said.more
        self.notify({"contacts": [{"profile": {"name": said.user}}], "messages": [message]})

    async def interrupt(self) -> None:
        """Reports, twice, that the messages which it has taken outside the 24 hours have failed."""
        for status in self.statuses * 2:
            self.notify({"statuses": [status]})
        self.statuses.clear()

    def notify(self, value: Json) -> None:
        value |= {"metadata": {"phone_number_id": PHONE}}
        self.waiting.append(json.dumps({"object": "whatsapp_business_account", "entry": [{"changes": [{"field": "messages", "value": value}]}]}).encode())

    async def deliver(self) -> None:
        async with aiohttp.ClientSession() as session:
            while True:
                await self.until(lambda: self.waiting and self.server)
                headers = {"X-Hub-Signature-256": "sha256=" + hmac.new(SECRET.encode(), self.waiting[0], "sha256").hexdigest()}
                try:
                    async with session.post(f"{self.server}/webhooks/whatsapp", data=self.waiting[0], headers=headers, raise_for_status=True):
                        self.waiting.pop(0)
                except aiohttp.ClientError:
                    await asyncio.sleep(0.1)

    def throttled(self) -> web.Response:
        return web.json_response({"error": {"code": 131056, "message": "Pair rate limit hit"}}, status=400)

    def authorize(self, request: web.Request) -> None:
        self.check(request.headers.get("authorization") == f"Bearer {TOKEN}", "the token is wrong")

    async def describe(self, request: web.Request) -> web.Response:
        self.authorize(request)
        if self.refuses_connection():
            return web.Response(status=503)
        return web.json_response({"id": request.match_info["id"], "url": f"{self.url}/lookaside/{request.match_info['id']}"})

    async def download(self, request: web.Request) -> web.Response:
        self.authorize(request)
        return web.Response(body=self.files[request.match_info["id"]])

    async def upload(self, request: web.Request) -> web.Response:
        self.authorize(request)
        form = await request.post()
        self.check(form["messaging_product"] == "whatsapp" and form["file"].content_type in TYPES, "the type is not supported")
        is_word = form["file"].content_type == WORD
        self.check(is_word == form["file"].filename.endswith(".docx"), "a document has the wrong type")
        data = form["file"].file.read()
        if form["file"].content_type.startswith("image/") and len(data) > 5_000_000:
            return web.json_response({"error": {"code": 100, "message": "File Too Large"}}, status=400)
        self.files[form["file"].filename] = data
        return web.json_response({"id": form["file"].filename})

    async def messages(self, request: web.Request) -> web.Response:
        self.authorize(request)
        body = await request.json()
        self.check(body["messaging_product"] == "whatsapp" and body.get("to", "0").isdigit(), "a user's id goes in `recipient`")
        self.check(len(body.get("biz_opaque_callback_data", "")) <= 512, "the callback data is too long")
        chat, content = body.get("to") or body["recipient"], body[body["type"]]

        async def send() -> web.Response:
            if "id" in content:
                post = Post(chat, file=(content["id"], self.files[content["id"]].hex()))
            else:
                buttons = [it["reply"]["id"] for it in content.get("action", {}).get("buttons", [])]
                text = content["body"]["text"] if buttons else content["body"]
                self.check(utf16(text) <= (1024 if buttons else 4096), "the message is too long")
                post = self.marked(chat, text, "*", names_language=False)
                post.buttons = buttons
            if self.quirks.get("too_late"):
                echo = {key: body[key] for key in ["biz_opaque_callback_data"] if key in body}
                errors = [{"code": 131047, "title": "Re-engagement message"}]
                self.statuses.append({"id": "wamid.late", "status": "failed", "recipient_id": chat, "errors": errors} | echo)
            return web.json_response({"messaging_product": "whatsapp", "messages": [{"id": self.record(post)}]})

        return await self.sending(chat, send)
