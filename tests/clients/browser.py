"""Headless Chromium at the console: browser.py URL

Each line of input is `[VERB, ARGUMENT…]`, and is answered with a line of JSON. Every verb waits for
its element. A script error, a breach of the content policy or a request to another host is a fault.
"""

import json
import shutil
import sys
from collections.abc import Callable
from typing import Any

from playwright.sync_api import Error, Page, sync_playwright

PATIENCE_MS = 75_000


def verbs_of(page: Page, url: str, faults: list[str]) -> dict[str, Callable[..., Any]]:
    def shown(selector: str) -> Any:
        return page.locator(selector).filter(visible=True).first

    def go(place: str) -> None:
        page.goto("about:blank")
        page.goto(f"{url}/#/{place}")
        page.locator("main:not([aria-busy])").wait_for()

    def download(selector: str) -> str:
        with page.expect_download() as started:
            shown(selector).click()
        return started.value.path().read_text()

    return {
        "go": go,
        "download": download,
        "see": lambda selector: shown(selector).text_content(),
        "lose": lambda selector: shown(selector).wait_for(state="detached"),
        "click": lambda selector: shown(selector).click(),
        "fill": lambda selector, text: shown(selector).fill(text),
        "press": lambda selector, key: shown(selector).press(key),
        "resize": lambda width: page.set_viewport_size({"width": width, "height": 800}),
        "evaluate": page.evaluate,
        "faults": lambda: faults,
    }


def main() -> None:
    url, faults = sys.argv[1], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"]).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        verbs = verbs_of(page, url, faults)
        for line in sys.stdin:
            verb, *arguments = json.loads(line)
            try:
                answer = {"result": verbs[verb](*arguments)}
            except Error as error:
                answer = {"error": f"{error}\n{faults}\n{page.url}\n{page.inner_text('body')}"}
            print(json.dumps(answer), flush=True)


main()
