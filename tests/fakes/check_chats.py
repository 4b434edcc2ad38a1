"""Runs a maker's SDK against the fake of its platform: check_chats.py qq|wecom URL."""

import asyncio
import base64
import os
import sys

import httpx

PLATFORM, URL = sys.argv[1:]
SAID = [
    {"number": 1, "user": "ana", "text": "hello", "file": ["a.png", b"bytes".hex()]},
    {"number": 2, "user": "ben", "text": "all", "group": True, "mention": True},
]


async def qq(http, settings, secret):
    os.environ |= {"QQ_API_BASE": URL, "QQ_TOKEN_URL": f"{URL}/app/getAppAccessToken"}
    from qqbot_agent_sdk import EventParser, QQApiClient, QQWebSocket, WSCallbacks, dto

    api, heard, session = QQApiClient(settings["account"], secret), asyncio.Queue(), [None, None]
    api.setup(http)
    loop, ready = asyncio.get_running_loop(), asyncio.Semaphore(0)

    async def hear(kind, data):
        heard.put_nowait(EventParser.parse(kind, data))

    async def press(_, data):
        heard.put_nowait(dto.parse_interaction_event(data))

    def keep(*new):
        session[:] = new

    unheeded = ("on_disconnected", "on_fatal_error", "set_heartbeat_interval", "fail_pending")
    callbacks = WSCallbacks(
        on_message_event=hear,
        on_interaction_event=press,
        on_connected=lambda: loop.call_soon_threadsafe(ready.release),
        get_token=api.ensure_token_sync,
        get_session=lambda: tuple(session),
        set_session=keep,
        clear_token=api.clear_token,
        get_gateway_url=api.get_gateway_url_sync,
        **dict.fromkeys(unheeded, lambda *_: None),
    )
    socket = QQWebSocket(callbacks)
    socket.start(await api.get_gateway_url(), loop)
    await ready.acquire()
    await http.post(f"{URL}/stage", json={"interrupt": True})
    await ready.acquire()
    await http.post(f"{URL}/stage", json={"say": [*SAID, {"number": 3, "user": "ana", "text": "/go", "press": True}]})
    private, group, pressed = [await heard.get() for _ in range(3)]
    for event in (private, group):
        await api.send_text(event.chat_scope, event.chat_id, f"**{event.content}**", reply_to=event.message_id)
    await api.acknowledge_interaction(pressed.id)
    file = (await http.get(private.attachments[0].resolved_url)).content
    media = dto.RichMediaMessage(file_type=4, file_data=base64.b64encode(file).decode(), file_name="a")
    stored = await api.upload_c2c_file(private.chat_id, media)
    await api.post_c2c_message(
        private.chat_id, dto.MessageToCreate(msg_type=7, media=dto.MediaInfo(stored["file_info"]))
    )
    await socket.async_stop()
    assert (pressed.operator_openid, pressed.data.resolved.button_data) == (private.user_id, "/go")
    return [private.user_id, group.user_id], file


async def wecom(http, settings, secret):
    import aibot
    import aibot.ws

    # The fake has no TLS.
    aibot.ws._SSL_CONTEXT = None
    options = {"bot_id": settings["account"], "secret": secret, "ws_url": URL.replace("http", "ws")}
    client, heard, ready = aibot.WSClient(aibot.WSClientOptions(**options)), asyncio.Queue(), asyncio.Event()
    client.on("authenticated", ready.set)
    client.on("message", lambda frame: heard.put_nowait(frame["body"]))
    await client.connect()
    await ready.wait()
    await client._ws_manager._send_heartbeat()
    await http.post(f"{URL}/stage", json={"say": SAID})
    private, group = [await heard.get() for _ in range(2)]
    text, image = private["mixed"]["msg_item"]
    for chat, item in ((private["from"]["userid"], text), (group["chatid"], group)):
        content = f"**{item['text']['content'].split()[-1]}**"
        await client.send_message(chat, {"msgtype": "markdown", "markdown": {"content": content}})
    file, _ = await client.download_file(image["image"]["url"], image["image"]["aeskey"])
    assert client._ws_manager._missed_pong_count == 0
    return [it["from"]["userid"] for it in (private, group)], file


async def main():
    async with httpx.AsyncClient() as http:
        state = (await http.get(f"{URL}/stage")).json()
        check = {"qq": qq, "wecom": wecom}[PLATFORM](http, state["settings"], *state["variables"].values())
        users, file = await asyncio.wait_for(check, 60)
        assert (users, file) == ([state["users"]["ana"], state["users"]["ben"]], b"bytes")


asyncio.run(main())
