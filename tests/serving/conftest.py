import asyncio

import pytest

from tests.relay.wire import Origin
from tests.serving.served import serving


@pytest.fixture
async def serve(tmp_path):
    async with serving(tmp_path) as start:
        yield start


@pytest.fixture
async def origin():
    """An upstream that is scripted byte by byte."""
    made = Origin()
    listener = await asyncio.start_server(made.on_connection, "127.0.0.1", 0, backlog=4096)
    made.port = listener.sockets[0].getsockname()[1]
    yield made
    listener.close()
    for peer in made.peers:
        peer.abort()
