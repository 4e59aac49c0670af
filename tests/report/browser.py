"""Headless Chromium, driven by its DevTools protocol over a pair of pipes."""

import json
import os
import select
import shutil
import subprocess
import time

PATIENCE = 60
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,900",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, profile):
        program = shutil.which("chromium") or shutil.which("google-chrome")
        assert program, "these tests need Chromium: apt-get install chromium"
        # Chromium reads descriptor 3 and writes descriptor 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "sh", program, *FLAGS]
        self.process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.unread, self.serial, self.session, self.events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def close(self):
        """Chromium exits when its pipe closes."""
        self.process.communicate(timeout=PATIENCE)

    def call(self, method, **params):
        self.serial += 1
        request = {"id": self.serial, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self.serial:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium hangs"
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has exited"
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def open(self, url, ready=".switch"):
        self.call("Page.navigate", url="about:blank")
        self.until(lambda: not self.texts("header"))
        self.events.clear()
        self.call("Page.navigate", url=url)
        self.until(lambda: self.texts(ready))

    def evaluate(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"{_all(selector)}.map((node) => node.textContent)")

    def names(self, selector):
        """The first line of the tooltip of each thing in a picture."""
        return sorted(text.splitlines()[0] for text in self.texts(f"{selector} > title"))

    def facts(self, selector):
        texts = self.texts(f"{selector} :is(dt, dd)")
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def click(self, selector, text=""):
        """With the mouse, on the first match whose text starts with `text`."""
        find = f"{_all(selector)}.find((node) => node.textContent.startsWith({json.dumps(text)}))"
        self.until(lambda: self.evaluate(f"Boolean({find})"))
        self.evaluate(f"{find}.scrollIntoView({{block: 'nearest'}})")
        box = self.evaluate(f"{find}.getBoundingClientRect().toJSON()")
        where = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **where)

    def press_enter(self):
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", windowsVirtualKeyCode=13)

    def search(self, text):
        self.evaluate("document.getElementById('search').focus(); document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, (self.texts("#status"), self.errors())
            time.sleep(0.02)

    def _seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def errors(self):
        return self._seen("Runtime.exceptionThrown") + self._seen("Log.entryAdded")

    def requests(self):
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
