"""The tab that the agent sees, and what can be done in it. Each `do_` method is a tool."""

from __future__ import annotations

import base64
import collections
import contextlib
import itertools
import json
import shutil
import time
from pathlib import Path

from chromium import Chromium, Failure, Json
from outline import Outline

LOAD_SECONDS = 20
DOWNLOAD_SECONDS = 120
# A page counts as settled once it has asked for nothing for so long, or after the second of these.
QUIET_SECONDS, SETTLE_SECONDS = 0.3, 3
KEYS = {"Backspace": 8, "Tab": 9, "Enter": 13, "Escape": 27, "Space": 32, "PageUp": 33, "PageDown": 34, "End": 35}
KEYS |= {"Home": 36, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40, "Delete": 46}
MODIFIERS = {"Alt": 1, "Control": 2, "Ctrl": 2, "Meta": 4, "Shift": 8}
# Typing cannot fill in a list, a date or a slider. Returns what is wrong, "set", or "type".
FILL = """function (text) {
  const option = this.tagName === "OPTION" ? this : [...(this.options ?? [])].find((it) => [it.label, it.value].includes(text));
  const field = option?.closest("select") ?? this;
  if (field.disabled || field.readOnly) return "it cannot be changed";
  if (option?.disabled) return "that option is disabled";
  if (option) option.selected = true;
  else if (this.options) return "it has no such option";
  else if (/^(date|time|month|week|range|color)/.test(this.type)) {
    Object.getOwnPropertyDescriptor(this.constructor.prototype, "value").set.call(this, text);
    if (text && !this.value) return "it takes another form, such as 2027-01-31 or 09:30";
  } else if (this.isContentEditable || this.matches("textarea, input:not([type=button], [type=submit], [type=checkbox], [type=radio], [type=file])")) {
    this.focus();
    this.select ? this.select() : this.ownerDocument.getSelection().selectAllChildren(this);
    return "type";
  } else return "it takes no text";
  for (const name of ["input", "change"]) field.dispatchEvent(new Event(name, { bubbles: true }));
  return "set";
}"""
# A checkbox that is styled is hidden, and people click its label.
TARGET = """function () {
  const { width, height } = this.getBoundingClientRect();
  return (width < 3 || height < 3 || getComputedStyle(this).opacity === "0") && this.labels?.[0] || this;
}"""
OBSTACLE = """function () {
  if (this.matches(":disabled") || this.control?.disabled) return "is disabled";
  if ((this.control ?? this).type === "file") return "asks for a file, and files cannot be uploaded";
  const box = this.getClientRects()[0];
  const top = box && this.getRootNode().elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
  const isCovered = top && !this.contains(top) && !top.contains(this) && top.closest("label")?.control !== this;
  return !box || isCovered ? "is hidden, or something covers it" : "";
}"""


class Page:
    def __init__(self, chromium: Chromium, mailbox: Path, downloads: Path, last_reference: int) -> None:
        self.chromium, self.mailbox, self.downloads = chromium, mailbox, downloads
        self.outline = Outline(self.call, last_reference)
        self.tabs: list[str] = []
        self.tab = self.session = ""
        self.is_loading = False
        self.requests: set[str] = set()
        self.busy_at = 0.0
        # The call that is under way.
        self.order: Json = {}
        self.arriving: dict[str, str] = {}
        self.notes: collections.deque[str] = collections.deque(maxlen=50)
        self.console: collections.deque[str] = collections.deque(maxlen=200)
        chromium.listener = self.hear
        where = {"behavior": "allowAndName", "downloadPath": str(mailbox), "eventsEnabled": True}
        chromium.call("Browser.setDownloadBehavior", where)
        chromium.call("Target.setDiscoverTargets", {"discover": True})
        chromium.wait(lambda: self.tabs, LOAD_SECONDS)

    def call(self, method: str, params: Json) -> Json:
        return self.chromium.call(method, params, self.session)

    def hear(self, method: str, event: Json, session: str) -> None:
        if method == "Target.targetCreated" and event["targetInfo"]["type"] == "page":
            self.tabs.append(event["targetInfo"]["targetId"])
        elif method == "Target.targetDestroyed" and event["targetId"] in self.tabs:
            self.tabs.remove(event["targetId"])
        elif method == "Browser.downloadWillBegin":
            self.arriving[event["guid"]] = event["suggestedFilename"]
        elif method == "Browser.downloadProgress" and event["state"] != "inProgress":
            self.keep_download(event["guid"], event["state"] == "completed")
        elif method == "Page.javascriptDialogOpening":
            self.chromium.send("Page.handleJavaScriptDialog", self.answer_dialog(event), session)
        elif session == self.session:
            self.hear_of_tab(method, event)

    def answer_dialog(self, dialog: Json) -> Json:
        """An alert has no other answer, and a page that is asked to stay could never be left."""
        words = dialog["message"][:500]
        if dialog["type"] in ("confirm", "prompt") and not self.order.get("accept_dialog"):
            advice = "to accept it, click, type or press again with accept_dialog"
            self.notes.append(f"A {dialog['type']} dialog was dismissed ({advice}): {words}")
            return {"accept": False}
        self.notes.append(f"A dialog was accepted: {words}")
        text = self.order.get("dialog_text")
        return {"accept": True, "promptText": dialog.get("defaultPrompt", "") if text is None else text}

    def hear_of_tab(self, method: str, event: Json) -> None:
        if method in ("Page.frameStartedLoading", "Page.frameStoppedLoading") and event["frameId"] == self.tab:
            self.is_loading, self.busy_at = "Started" in method, time.monotonic()
        elif method == "Page.frameNavigated" and event["frame"]["id"] == self.tab:
            self.outline.references.clear()
            self.requests.clear()
        elif method == "Network.requestWillBeSent":
            self.requests.add(event["requestId"])
        elif method in ("Network.loadingFinished", "Network.loadingFailed"):
            self.requests.discard(event["requestId"])
            self.busy_at = time.monotonic()
        elif method == "Network.responseReceived" and event["type"] == "Document":
            if event["response"]["status"] >= 400:
                self.notes.append(f"{event['response']['url'][:300]} has answered {event['response']['status']}.")
        elif method == "Runtime.consoleAPICalled":
            words = (str(it.get("value", it.get("description", it["type"]))) for it in event["args"])
            self.console.append(f"{event['type']}: {' '.join(words)[:2000]}")
        elif method == "Runtime.exceptionThrown":
            self.console.append(f"exception: {thrown(event)}")
        elif method == "Log.entryAdded":
            self.console.append(f"{event['entry']['level']}: {event['entry']['text']} {event['entry'].get('url', '')}")

    def keep_download(self, guid: str, is_whole: bool) -> None:
        name = Path(Path(self.arriving.pop(guid, "")).name.lstrip(".") or "download")
        try:
            if not is_whole:
                raise OSError("it has broken off")
            self.downloads.mkdir(exist_ok=True)
            others = (self.downloads / f"{name.stem}-{it}{name.suffix}" for it in itertools.count(2))
            path = next(it for it in itertools.chain([self.downloads / name], others) if not it.exists())
            shutil.move(self.mailbox / guid, path)
            self.notes.append(f"Downloaded to {path}")
        except OSError as error:
            self.notes.append(f"The download of {name} has failed: {error}")

    def follow_tabs(self) -> None:
        """The newest is the one that is seen."""
        if not self.tabs:
            self.chromium.call("Target.createTarget", {"url": "about:blank"})
            self.chromium.wait(lambda: self.tabs, LOAD_SECONDS)
        if self.tab == self.tabs[-1]:
            return
        if self.session:
            self.notes.append("This is another tab than before.")
        self.tab, self.is_loading = self.tabs[-1], False
        self.session = self.chromium.call("Target.attachToTarget", {"targetId": self.tab, "flatten": True})["sessionId"]
        self.outline.references.clear()
        self.requests.clear()
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable", {})
        self.is_loading = self.evaluate("document.readyState") != "complete"

    def settled(self) -> str:
        """Waits for what an action has set off, and describes the page."""
        for _ in range(2):
            self.follow_tabs()
            self.busy_at = time.monotonic()
            self.chromium.wait(lambda: self.is_loading or self.is_quiet(), SETTLE_SECONDS)
            if not self.chromium.wait(lambda: not self.is_loading or self.tab not in self.tabs, LOAD_SECONDS):
                self.notes.append("The page is still loading.")
            self.chromium.wait(self.is_quiet, SETTLE_SECONDS)
            if self.tabs[-1:] == [self.tab]:
                break
        if not self.chromium.wait(lambda: not self.arriving, DOWNLOAD_SECONDS):
            self.notes.append("A download is still under way.")
        return self.do_snapshot({})

    def is_quiet(self) -> bool:
        return not self.requests and time.monotonic() > self.busy_at + QUIET_SECONDS

    def evaluate(self, expression: str) -> object:
        answer = self.call("Runtime.evaluate", {"expression": expression, "returnByValue": True, "awaitPromise": True})
        if "exceptionDetails" in answer:
            raise Failure(thrown(answer))
        return answer["result"].get("value")

    def on_node(self, node: int, function: str, text: str = "") -> object:
        return self.result_on(node, function, text).get("value")

    def result_on(self, node: int, function: str, text: str = "") -> Json:
        target = self.call("DOM.resolveNode", {"backendNodeId": node})["object"]["objectId"]
        order = {"objectId": target, "functionDeclaration": function, "arguments": [{"value": text}]}
        return dict(self.call("Runtime.callFunctionOn", order)["result"])

    def do_snapshot(self, _: Json) -> str:
        self.follow_tabs()
        lines = self.outline.lines()
        about = self.chromium.call("Target.getTargetInfo", {"targetId": self.tab})["targetInfo"]
        return "\n".join([f"URL: {about['url'][:2000]}", f"Title: {about['title'][:300]}", *lines])

    def do_navigate(self, order: Json) -> str:
        # A page that hangs would hang the next one too, and a new tab would lose the history.
        self.chromium.send("Runtime.terminateExecution", {}, self.session)
        answer = self.call("Page.navigate", {"url": order["url"]})
        if answer.get("errorText") not in (None, "", "net::ERR_ABORTED", "net::ERR_HTTP_RESPONSE_CODE_FAILURE"):
            raise Failure(f"the page cannot be opened: {answer['errorText']}")
        return self.settled()

    def do_click(self, order: Json) -> str:
        node = self.outline.node_of(order["ref"])
        if self.on_node(node, "function () { return this.tagName }") == "OPTION":
            return self.do_type({**order, "text": ""})
        target = self.call("DOM.describeNode", {"objectId": self.result_on(node, TARGET)["objectId"]})
        node = target["node"]["backendNodeId"]
        self.call("DOM.scrollIntoViewIfNeeded", {"backendNodeId": node})
        if obstacle := self.on_node(node, OBSTACLE):
            raise Failure(f"{order['ref']} {obstacle}; nothing was clicked")
        boxes = self.call("DOM.getContentQuads", {"backendNodeId": node})["quads"] or [[-1] * 8]
        place = {"x": sum(boxes[0][::2]) / 4, "y": sum(boxes[0][1::2]) / 4}
        self.call("Input.dispatchMouseEvent", {"type": "mouseMoved", **place})
        for kind in ("mousePressed", "mouseReleased"):
            self.chromium.send(
                "Input.dispatchMouseEvent", {"type": kind, "button": "left", "clickCount": 1, **place}, self.session
            )
        return self.settled()

    def do_type(self, order: Json) -> str:
        node = self.outline.node_of(order["ref"])
        outcome = self.on_node(node, FILL, order["text"])
        if outcome == "type":
            self.call("Input.insertText", {"text": order["text"]})
            with contextlib.suppress(Failure):
                if self.on_node(
                    node, "function (text) { return 'value' in this && this.value !== text }", order["text"]
                ):
                    self.notes.append("The field has not taken the text as it was given.")
        elif outcome != "set":
            raise Failure(f"{order['ref']} was not filled in: {outcome}")
        return self.settled()

    def do_press(self, order: Json) -> str:
        *held, key = order["key"].split("+") if order["key"] != "+" else ["+"]
        if not set(held) <= MODIFIERS.keys() or (key not in KEYS and len(key) != 1):
            raise Failure(f"a key is a letter or one of {', '.join(KEYS)}, perhaps after Control+, Shift+ or Alt+")
        text = {"Enter": "\r", "Space": " "}.get(key, key if len(key) == 1 else "")
        modifiers = sum({MODIFIERS[it] for it in held})
        code = KEYS.get(key) or (ord(key.upper()) if key.isascii() and key.isalnum() else 0)
        event = {"key": " " if key == "Space" else key, "windowsVirtualKeyCode": code, "modifiers": modifiers}
        self.call("Input.dispatchKeyEvent", {"type": "keyDown", "text": "" if modifiers & 7 else text, **event})
        self.chromium.send("Input.dispatchKeyEvent", {"type": "keyUp", **event}, self.session)
        return self.settled()

    def do_scroll(self, order: Json) -> str:
        distance = 600 if order["direction"] == "down" else -600
        self.call(
            "Input.dispatchMouseEvent", {"type": "mouseWheel", "x": 640, "y": 400, "deltaX": 0, "deltaY": distance}
        )
        return self.settled()

    def do_back(self, _: Json) -> str:
        history = self.call("Page.getNavigationHistory", {})
        earlier = [it for it in history["entries"][: history["currentIndex"]] if it["url"] != "about:blank"]
        if earlier:
            self.call("Page.navigateToHistoryEntry", {"entryId": earlier[-1]["id"]})
        elif len(self.tabs) > 1:
            self.chromium.call("Target.closeTarget", {"targetId": self.tabs.pop()})
        else:
            raise Failure("there is no earlier page")
        return self.settled()

    def do_vision(self, order: Json) -> str:
        path = self.mailbox / f"{order['call']}.png"
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot", {})["data"]))
        return f"A screenshot, saved as {path}\nThe question about it: {order.get('question') or 'What does it show?'}"

    def do_get_images(self, _: Json) -> str:
        line = "`${it.currentSrc} ${it.naturalWidth}x${it.naturalHeight} ${it.alt}`"
        images = self.evaluate(
            f"[...document.images].filter((it) => /^http/.test(it.currentSrc)).map((it) => {line}).join('\\n')"
        )
        return str(images or "The page has no images.")

    def do_console(self, order: Json) -> str:
        if order.get("expression"):
            return json.dumps(self.evaluate(order["expression"]), ensure_ascii=False)
        with contextlib.suppress(Failure):
            # So that all which it has logged until now has been heard.
            self.evaluate("0")
        text = "\n".join(self.console) or "The console is empty."
        if order.get("clear"):
            self.console.clear()
        return text


def thrown(event: Json) -> str:
    details = event["exceptionDetails"]
    return str(details.get("exception", {}).get("description", details["text"]))[:2000]
