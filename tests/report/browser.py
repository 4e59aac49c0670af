"""A headless browser: Chromium, or Firefox if the environment has `TEST_BROWSER=firefox`."""

import json
import os
import select
import shutil
import socket
import subprocess
import time
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

PATIENCE = 60
WIDTH, HEIGHT = 1400, 900


def start_browser(profile):
    return {"chromium": Chromium, "firefox": Firefox}[os.getenv("TEST_BROWSER", "chromium")](
        profile
    )


class Browser:
    """What a user does and sees. A script is one expression."""

    def open(self, url, ready=".switch"):
        self.leave()
        self._forget()
        self._navigate(url)
        self.until(lambda: self.texts(ready))

    def leave(self):
        self._navigate("about:blank")
        self.until(lambda: not self.texts("header"))

    def texts(self, selector):
        return self.evaluate(f"{_all(selector)}.map((node) => node.textContent)")

    def titles(self, selector):
        """The name in each row of a list."""
        return self.evaluate(f"{_all(selector)}.map((row) => row.firstChild.title)")

    def names(self, selector):
        """The first line of the tooltip of each thing in a picture."""
        return sorted(text.splitlines()[0] for text in self.texts(f"{selector} > title"))

    def facts(self, selector):
        texts = self.texts(f"{selector} :is(dt, dd)")
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def in_view(self, selector):
        """Whether it matches something, and the middle of each match shows on the screen."""
        shown = self.evaluate(f"""{_all(selector)}.map((node) => {{
            const {{ x, y, width, height }} = node.getBoundingClientRect();
            return document.elementsFromPoint(x + width / 2, y + height / 2).includes(node);
        }})""")
        return bool(shown) and all(shown)

    def click(self, selector, text=""):
        """With the mouse, on the first match whose text starts with `text`."""
        find = f"{_all(selector)}.find((node) => node.textContent.startsWith({json.dumps(text)}))"
        self.until(lambda: self.evaluate(f"Boolean({find})"))
        self.evaluate(f"{find}.scrollIntoView({{block: 'nearest', inline: 'nearest'}})")
        box = self.evaluate(f"{find}.getBoundingClientRect().toJSON()")
        self._click(round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2))

    def search(self, text):
        self.evaluate("document.getElementById('search').focus(), document.activeElement.select()")
        self._type(text)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, (self.texts("#status, aside"), self.errors())
            time.sleep(0.02)


class Chromium(Browser):
    """Driven by its DevTools protocol over a pair of pipes."""

    FLAGS = (
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--window-size={WIDTH},{HEIGHT}",
        "--remote-debugging-pipe",
    )

    def __init__(self, profile):
        program = shutil.which("chromium") or shutil.which("google-chrome")
        assert program, "these tests need Chromium: apt-get install chromium"
        # Chromium reads descriptor 3 and writes descriptor 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "sh", program, *self.FLAGS]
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

    def evaluate(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def press_enter(self):
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", windowsVirtualKeyCode=13)

    def screenshot(self):
        return b64decode(self.call("Page.captureScreenshot")["data"])

    def errors(self):
        return self._seen("Runtime.exceptionThrown") + self._seen("Log.entryAdded")

    def requests(self):
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium hangs"
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has exited"
            self.unread += chunk
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def _navigate(self, url):
        self.call("Page.navigate", url=url)

    def _forget(self):
        self.events.clear()

    def _click(self, x, y):
        for kind in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, x=x, y=y)

    def _type(self, text):
        self.call("Input.insertText", text=text)

    def _seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]


class Firefox(Browser):
    """Driven by its Marionette protocol, on a loopback port that it chooses."""

    def __init__(self, profile):
        program = shutil.which("firefox") or shutil.which("firefox-esr")
        assert program, "TEST_BROWSER=firefox needs Firefox: apt-get install firefox-esr"
        settings = {"marionette.port": 0, "network.dns.disabled": True}
        lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in settings.items())
        Path(profile, "user.js").write_text("\n".join(lines))
        flags = "--headless", "--no-remote", "--marionette", "--remote-allow-system-access"
        self.process = subprocess.Popen(
            [program, *flags, "--profile", profile],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        told, deadline = Path(profile, "MarionetteActivePort"), time.monotonic() + PATIENCE
        while not (told.exists() and told.read_text()):
            assert time.monotonic() < deadline, "Firefox does not start"
            time.sleep(0.05)
        with socket.create_connection(("127.0.0.1", int(told.read_text())), PATIENCE) as connection:
            self.stream = connection.makefile("rwb")
        self._receive()
        self.call("WebDriver:NewSession")
        self.call("WebDriver:SetWindowRect", width=WIDTH, height=HEIGHT)

    def close(self):
        with self.stream, suppress(ConnectionError):
            self.call("Marionette:Quit")
        self.process.wait(PATIENCE)

    def call(self, method, **params):
        request = json.dumps([0, 1, method, params]).encode()
        self.stream.write(b"%d:%s" % (len(request), request))
        self.stream.flush()
        *_, error, result = self._receive()
        assert error is None, error
        return result and result.get("value")

    def evaluate(self, script):
        return self.call("WebDriver:ExecuteScript", script=f"return ({script})", args=[])

    def press_enter(self):
        self._type("\ue006")

    def screenshot(self):
        return b64decode(self.call("WebDriver:TakeScreenshot", full=False, hash=False))

    def errors(self):
        """Those of pages, and not of Firefox itself."""
        return self._as_firefox("""Services.console.getMessageArray()
            .filter((one) => one instanceof Ci.nsIScriptError && !one.isFromChromeContext)
            .filter((one) => !one.flags && /^(file|http):/.test(one.sourceName))
            .map((one) => one.message)""")

    def requests(self):
        return self.evaluate("performance.getEntriesByType('resource').map((one) => one.name)")

    def _receive(self):
        size = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        assert size, "Firefox has exited"
        return json.loads(self.stream.read(int(size)))

    def _navigate(self, url):
        self.call("WebDriver:Navigate", url=url)

    def _forget(self):
        self._as_firefox("Services.console.reset()")

    def _click(self, x, y):
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y}, *presses])

    def _type(self, text):
        self._act(
            "key", [{"type": way, "value": key} for key in text for way in ("keyDown", "keyUp")]
        )

    def _act(self, kind, actions):
        self.call(
            "WebDriver:PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def _as_firefox(self, script):
        self.call("Marionette:SetContext", value="chrome")
        result = self.evaluate(script)
        self.call("Marionette:SetContext", value="content")
        return result


def _all(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
