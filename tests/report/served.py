"""The daemon's own HTTP application, on loopback, over a core with simulated switches."""

import asyncio
import socket
from contextlib import contextmanager
from threading import Event, Lock, Thread

import uvicorn

from closcast.controller.http.app import make_app
from closcast.controller.http.bulletin import Bulletin
from closcast.controller.http.guard import Guard
from closcast.controller.runtime import UnavailableError

TOKEN = "se+cret="


class ServedCore:
    """It stands in for the duty and the runtime. Each test gives it a `world`."""

    def __init__(self, port):
        self.url, self.world, self.standby = f"http://127.0.0.1:{port}/", None, None
        self.lock, self.is_free = Lock(), Event()
        self.is_free.set()

    @property
    def fabric(self):
        return self.world.core.network.fabric

    async def in_charge(self):
        if self.standby:
            raise UnavailableError(self.standby)
        return self

    async def call(self, function):
        while not self.is_free.is_set():
            await asyncio.sleep(0.01)
        with self.lock:
            return function(self.world.core, self.world.now)

    async def read(self, function):
        return await self.call(lambda core, now: function(core))

    def show(self, browser, world, picks=""):
        self.world = world
        browser.open(f"{self.url}#token={TOKEN}&{picks}")

    @contextmanager
    def changing(self, browser):
        """Afterwards the page polls at once, as it does when its tab comes back."""
        with self.lock:
            yield self.world
        poll(browser)


def poll(browser):
    browser.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site = ServedCore(listener.getsockname()[1])
        app = Guard(make_app(site, Bulletin(site)), TOKEN)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
        thread = Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield site
        server.should_exit = server.force_exit = True
        thread.join()
