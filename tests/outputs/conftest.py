from contextlib import AsyncExitStack

import pytest
from aiohttp import ClientSession, web

from headway_proxy.outputs import webhooks
from tests.harness import ADMIN_TOKEN, bearer
from tests.outputs.outputs import Inbox, Reader


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_WAIT", 0.02)


@pytest.fixture
async def new_inbox():
    """Ask for it before the rig, so that it outlives the proxies."""
    async with AsyncExitStack() as stack:

        async def start():
            inbox = Inbox()
            runner = web.ServerRunner(web.Server(inbox.handle, access_log=None, handler_cancellation=True))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            inbox.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            return inbox

        yield start


@pytest.fixture
async def inbox(new_inbox):
    return await new_inbox()


@pytest.fixture
async def watch():
    async with ClientSession(headers=bearer(ADMIN_TOKEN)) as client:

        async def start(proxy, **query):
            reader = Reader(await client.get(f"{proxy.admin_url}/api/events", params=query))
            assert await reader.block() == b": connected\n\n"
            return reader

        yield start
