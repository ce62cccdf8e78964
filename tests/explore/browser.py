#!/usr/bin/env python3
"""Checks a page of `explore --html` in Chromium, through its DevTools pipe.

Usage: browser.py check PAGE JSON        it shows what the JSON of the same exploration holds
       browser.py time PAGE              prints the milliseconds that five openings take
       browser.py picture PAGE PNG WIDTH HEIGHT light|dark [SELECTOR]
"""
import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"]
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"

# The lowest contrast of any text with its background, as WCAG defines it.
LOWEST_CONTRAST = """(() => {
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const luminance = colour => channels(colour).slice(0, 3)
    .map(c => (c /= 255) <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
  const behind = element => (colour => channels(colour)[3] === 0 ? behind(element.parentElement) : colour)(
    getComputedStyle(element).backgroundColor);
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter(element => [...element.childNodes].some(node => node.data?.trim()))
    .map(element => luminance(getComputedStyle(element).color) / luminance(behind(element)))
    .map(ratio => Math.max(ratio, 1 / ratio)));
})()"""


class Browser:
    def __init__(self, profile: str) -> None:
        program = shutil.which("chromium")
        assert program, "chromium is not on PATH"
        # Chromium refuses to start its sandbox as root.
        flags = FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else [])
        # It reads commands from descriptor 3, and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags,
             f"--user-data-dir={profile}", "about:blank"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.unread = b""
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        self.call("Network.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.process.wait()

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        while b"\0" not in self.unread:
            more = self.process.stdout.read(1 << 20)
            assert more, "chromium has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method: str, **parameters: Any) -> Any:
        assert self.process.stdin
        command = {"id": 1, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while "id" not in (answer := self.receive()):
            pass
        assert "result" in answer, answer
        return answer["result"]

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def show_as(self, width: int, height: int, scheme: str) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1,
                  mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def navigate(self, url: str) -> None:
        """Returns once it has loaded: an evaluation before that could meet the old document, and fail."""
        self.events.clear()
        loaded = {"name": "load", "loaderId": self.call("Page.navigate", url=url)["loaderId"]}
        while not any(loaded.items() <= event.get("params", {}).items() for event in self.events):
            self.receive()

    def open(self, page: str) -> None:
        self.navigate(Path(page).resolve().as_uri())
        self.evaluate(NEXT_FRAME)

    def press(self, key: str, code: int, **extra: Any) -> None:
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=code, **extra)
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)
        self.evaluate(NEXT_FRAME)

    def tab_to(self, selector: str) -> None:
        for _ in range(40):
            self.press("Tab", 9)
            if self.evaluate(f"document.activeElement.matches({json.dumps(selector)})"):
                return
        raise AssertionError(f"the keyboard does not reach {selector}")

    def text_of(self, selector: str) -> str:
        return str(self.evaluate(f"document.querySelector({json.dumps(selector)}).textContent"))


def expect(actual: Any, wanted: Any) -> None:
    assert actual == wanted, f"{actual!r} should be {wanted!r}"


def check_text(browser: Browser, result: dict[str, Any]) -> None:
    finding = result["findings"][0]
    expect(browser.text_of(".command"), result["command"])
    expect(browser.text_of("article h2 span"), finding["cause"] + ".")
    expect(browser.text_of("article .output"), finding["output"])
    expect(browser.evaluate("document.querySelector('.timeline').tBodies[0].rows.length"),
           len(finding["timeline"]["rows"]))
    expect(browser.evaluate("document.querySelectorAll('script, img, [onerror]').length"), 0)
    requests = [event for event in browser.events if event.get("method") == "Network.requestWillBeSent"]
    expect(len(requests), 1)


def check_keyboard(browser: Browser, finding: dict[str, Any]) -> None:
    browser.tab_to("nav a")
    browser.press("Enter", 13, text="\r")
    expect(browser.evaluate("document.querySelector(':target').id"), finding["id"])
    browser.tab_to("article details:not([open]) > summary")
    browser.press("Enter", 13, text="\r")
    expect(browser.evaluate("document.activeElement.parentElement.open"), True)
    browser.tab_to("textarea")
    browser.press("a", 65, modifiers=2, commands=["selectAll"])
    expect(browser.evaluate("getSelection().toString()"), finding["replay"])


def check_looks(browser: Browser) -> None:
    backgrounds = set()
    # A finding that is out of view would keep the layout of the width before.
    browser.evaluate("document.querySelectorAll('article').forEach(a => a.style.contentVisibility = 'visible')")
    for width, scheme in (1280, "light"), (360, "dark"):
        browser.show_as(width, 4000, scheme)
        browser.evaluate(NEXT_FRAME)
        backgrounds.add(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        contrast = browser.evaluate(LOWEST_CONTRAST)
        assert contrast >= 4.5, f"{scheme}: a contrast of {contrast}"
        expect(browser.evaluate("[...document.querySelectorAll('html, article, article .scroll')]"
                                ".filter(box => box.scrollWidth > box.clientWidth).length"), 0)
    expect(len(backgrounds), 2)


def check(browser: Browser, page: str, result_file: str) -> None:
    result = json.loads(Path(result_file).read_text(encoding="utf-8"))
    browser.open(page)
    check_text(browser, result)
    check_keyboard(browser, result["findings"][0])
    check_looks(browser)


def time(browser: Browser, page: str) -> None:
    """From the start of the navigation until a frame has been drawn of the whole page."""
    browser.show_as(1280, 900, "light")
    for _ in range(5):
        browser.open(page)
        print(round(browser.evaluate("performance.now()")))
        browser.navigate("about:blank")


def picture(browser: Browser, page: str, png: str, width: str, height: str, scheme: str,
            selector: str = "html") -> None:
    browser.show_as(int(width), int(height), scheme)
    browser.open(page)
    browser.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView(); {NEXT_FRAME}")
    Path(png).write_bytes(base64.b64decode(browser.call("Page.captureScreenshot")["data"]))


def main() -> None:
    actions: dict[str, Any] = {"check": check, "time": time, "picture": picture}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        browser = Browser(profile)
        try:
            actions[sys.argv[1]](browser, *sys.argv[2:])
        finally:
            browser.close()


if __name__ == "__main__":
    main()
