"""Real mitmdump processes that outlive a test, because each takes a second to start."""

import base64
import ssl
from contextlib import asynccontextmanager
from functools import cached_property

from headway_proxy.config import Address
from headway_proxy.forward import start_forward
from headway_proxy.forward.mitmdump import Authority, Mitmdump
from headway_proxy.serving.server import running

FREE_PORT = Address("127.0.0.1", 0)


class Pool:
    def __init__(self, folder):
        self.authority, self.idle, self.all = Authority(str(folder)), [], []

    def take(self):
        if not self.idle:
            self.all.append(Mitmdump(FREE_PORT, self.authority))
            return self.all[-1]
        return self.idle.pop()

    @cached_property
    def trust(self):
        context = ssl.create_default_context(cafile=self.authority.certificate)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # The default from Python 3.13 on.
        return context


class Borrowed:
    """Stands in for `Mitmdump`, and goes back to the pool where that would end."""

    def __init__(self, pool, adapt=lambda settings: settings):
        self._pool, self._adapt, self._real = pool, adapt, pool.take()
        self.address = self._real.address

    def serve(self, settings):
        self._real.serve(self._adapt(settings))

    update = serve

    def stop_accepting(self):
        pass

    def finish(self, seconds):
        pass

    def kill(self):
        self._pool.idle.append(self._real)


@asynccontextmanager
async def running_forward(config, *, listen=FREE_PORT, launcher=Mitmdump, **options):
    """Yields the server and its forward proxy."""
    async with running(config, **options) as server:
        yield server, await start_forward(server.services, listen, server.url, launcher)


def login(user_and_password: str) -> str:
    return f"Proxy-Authorization: Basic {base64.b64encode(user_and_password.encode()).decode()}"
