"""The admin API on the local store, for when no proxy is running. No agent can connect to it.

The commands start it for themselves, so that there is no second way to read runs.
"""

import asyncio
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, contextmanager

from headway_proxy.admin.app import build_admin_app
from headway_proxy.config import Address, Config
from headway_proxy.config.addresses import LOOPBACK
from headway_proxy.engine.core import Engine, Services
from headway_proxy.engine.events import EventBus
from headway_proxy.relay.listening import Ports, bind
from headway_proxy.serving.server import open_store, start_admin
from headway_proxy.system.discovery import HISTORY, LocalProxy


@contextmanager
def serving_history(config: Config) -> Iterator[LocalProxy]:
    """In a thread, since the commands' client blocks."""
    started, finished = Future[LocalProxy](), threading.Event()

    async def serve() -> None:
        async with AsyncExitStack() as stack:
            try:
                started.set_result(await _start(config, stack))
            except Exception as error:
                started.set_exception(error)
            await asyncio.to_thread(finished.wait)

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield started.result()
    finally:
        finished.set()
        thread.join()


async def _start(config: Config, stack: AsyncExitStack) -> LocalProxy:
    store, bus = open_store(config, time.time), EventBus()
    stack.push_async_callback(store.close)
    await store.start()
    services = Services(config, store.now, store, bus, Engine(config, store, bus, store.now), stack)
    token, ports = config.admin.token_or_fresh(), Ports([], bind(Address(LOOPBACK, 0)), [])
    stack.callback(ports.close)
    await start_admin(stack, await build_admin_app(services, token), ports, None)
    return LocalProxy(f"http://{Address(*ports.admin[0].getsockname())}", token, HISTORY)
