"""Telegram's Bot API."""

import functools
import re
import time
from urllib.parse import urlsplit

from aiohttp import web
from stage import TOKEN, Json, Post, Said, Stage, utf16, utf16_slice

ME = {"id": 99, "is_bot": True, "first_name": "Kiroku", "username": "Kiroku_bot"}


def ok(result: object) -> web.Response:
    return web.json_response({"ok": True, "result": result})


def failure(status: int, description: str, **more: Json) -> web.Response:
    return web.json_response({"ok": False, "error_code": status, "description": description} | more, status=status)


class Platform(Stage):
    def __init__(self) -> None:
        super().__init__()
        self.updates: list[Json] = []
        self.polls = 0
        self.edited_at: dict[int, float] = {}
        self.app.add_routes([web.post(f"/bot{TOKEN}/{{method}}", self.call), web.get(f"/file/bot{TOKEN}/documents/{{id}}", self.download)])

    def setup(self) -> Json:
        return {"settings": {"api_url": self.url}, "variables": {"TELEGRAM_BOT_TOKEN": TOKEN}}

    async def say(self, said: Said) -> None:
        sender = {"id": int(self.user(said.user)), "is_bot": said.user == "robot", "first_name": said.user}
        chat = {"id": int(self.chat(said)), "type": "supergroup" if said.group else "private"}
        message: Json = {"message_id": said.number, "date": said.time, "chat": chat, "from": sender}
        message["caption" if said.file else "text"] = ("@kiroku_bot " if said.mention else "") + said.text
        if said.file:
            message["document"] = {"file_id": str(said.number), "file_name": said.file[0]}
        message |= said.more
        press = {"id": str(said.number), "from": sender, "data": said.text, "message": message | {"from": ME}}
        self.updates.append({"update_id": next(self.ids)} | ({"callback_query": press} if said.press else {"message": message}))

    def throttled(self) -> web.Response:
        return failure(429, "Too Many Requests", parameters={"retry_after": self.throttle_seconds})

    async def download(self, request: web.Request) -> web.Response:
        return web.Response(body=self.files[request.match_info["id"]])

    def post(self, body: Json) -> Post:
        text, entities = body["text"], body.get("entities", [])
        self.check(utf16(text) <= 4096 and len(entities) <= 100, "the message is too long")
        self.check(all(it["offset"] + it["length"] <= utf16(text) for it in entities), "an entity is out of range")
        bold, code = ("".join(utf16_slice(text, it["offset"], it["length"]) for it in entities if it["type"] == kind) for kind in ["bold", "pre"])
        inline = [utf16_slice(text, it["offset"], it["length"]) for it in entities if it["type"] == "code"]
        prose = functools.reduce(lambda rest, it: rest.replace(it, ""), [code, *inline], text)
        self.check(not re.search(r"(?<!\w)@\w{5}", prose) and "tg://" not in str(entities), "someone is mentioned")
        self.check(all("." in urlsplit(it["url"]).hostname for it in entities if "url" in it), "entity URL is invalid: Wrong HTTP URL")
        buttons = [it["callback_data"] for row in body.get("reply_markup", {}).get("inline_keyboard", []) for it in row]
        self.check(all(len(it.encode()) <= 64 for it in buttons), "a button's data is too long")
        return Post(str(body["chat_id"]), text, bold, code, buttons)

    async def poll(self, body: Json) -> web.Response:
        if self.refuses_connection():
            return failure(409, "Conflict: terminated by other getUpdates request")
        self.updates = [it for it in self.updates if it["update_id"] >= body.get("offset", 0)]
        self.check(self.polls == 0, "two polls are open at once")
        self.polls += 1
        try:
            await self.until(lambda: self.updates or self.refused_connections, body["timeout"] or 0.001)
        finally:
            self.polls -= 1
        return ok(self.updates[:100])

    async def call(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        body = await request.json() if request.content_type == "application/json" else dict(await request.post())
        self.check(None not in body.values(), "a parameter is null")

        async def send() -> web.Response:
            file = body.get({"sendPhoto": "photo", "sendDocument": "document"}.get(method, ""))
            data = file.file.read() if file else b""
            if method == "sendPhoto" and data.startswith(b"\x89PNG"):
                sides = sorted(int.from_bytes(data[at : at + 4]) for at in [16, 20])
                if len(data) > 10_000_000 or sum(sides) > 10_000 or sides[1] > 20 * sides[0]:
                    return failure(400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
            post = Post(body["chat_id"], file=(file.filename, data.hex())) if file else self.post(body)
            return ok({"message_id": int(self.record(post)), "date": 1, "chat": {"id": int(post.chat), "type": "private"}})

        match method:
            case "getMe":
                return ok(ME)
            case "deleteWebhook":
                self.quirks.pop("has_webhook", None)
            case "getUpdates" if "has_webhook" in self.quirks:
                return failure(409, "Conflict: can't use getUpdates method while webhook is active; use deleteWebhook to delete the webhook first")
            case "sendMessage" if body["chat_id"] == self.quirks.get("was_upgraded"):
                self.check(self.quirks.pop("has_not_said_so", False), "a group's old id is used again")
                return failure(400, "Bad Request: group chat was upgraded to a supergroup chat", parameters={"migrate_to_chat_id": -100777})
            case "getUpdates":
                return await self.poll(body)
            case "getFile":
                return ok({"file_id": body["file_id"], "file_path": f"documents/{body['file_id']}"})
            case "sendMessage" | "sendPhoto" | "sendDocument":
                return await self.sending(str(body["chat_id"]), send)
            case "deleteMessage":
                del self.posts[str(body["message_id"])]
            case "editMessageText" if self.quirks.get("refuses_to_finish") and not body["text"].endswith("…"):
                return failure(400, "Bad Request: message can't be edited")
            case "editMessageText" if self.posts[str(body["message_id"])].text == body["text"]:
                return failure(400, "Bad Request: message is not modified")
            case "editMessageText":
                is_too_soon = time.monotonic() < self.edited_at.get(body["chat_id"], 0) + 3
                self.check(not (body["chat_id"] < 0 and is_too_soon and body["text"].endswith("…")), "a group gets over 20 edits a minute")
                self.edited_at[body["chat_id"]] = time.monotonic()
                self.replace(str(body["message_id"]), self.post(body))
            case _:
                self.check(method in ["answerCallbackQuery", "sendChatAction"], f"there is no method {method}")
        return ok(True)
