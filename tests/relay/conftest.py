"""A real proxy and engine between a scripted client and a scripted upstream."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack

import pytest
import uvloop

from headway_proxy.config import Config
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward
from headway_proxy.protocols.messages import Request, Response
from tests.harness import ReverseFront
from tests.relay.authority import Authority
from tests.relay.wire import PATIENCE, Message, Origin, Peer, answer

READ_LIMIT = 256 * 1024


def pytest_asyncio_loop_factories(config, item):
    """The relay handles transports directly, and the two loops differ there, but not over headers."""
    if item.path.stem in ("test_addresses", "test_browsers", "test_headers", "test_httpbin", "test_stdio"):
        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}


class Rig:
    def __init__(self, stack: AsyncExitStack, origin: Origin, front: ReverseFront) -> None:
        self.origin, self.front = origin, front
        self.url = ""
        self.admitted: list[Request] = []
        self.reports: list[Response] = []
        self.reported = asyncio.Event()
        self._stack = stack

    def config(self, upstream: dict | None = None, **settings) -> Config:
        defaults = {
            "listen": "127.0.0.1:0",
            "admin": {"listen": "127.0.0.1:0"},
            "mode": "observe",
            "upstreams": {"api": {"url": self.origin.url, **(upstream or {})}},
        }
        return Config.model_validate(defaults | settings)

    async def start(self, upstream: dict | None = None, **settings) -> None:
        """Start a proxy whose upstream `api` is the origin. Without this call, one starts with defaults."""
        proxy = await self._stack.enter_async_context(self.front.running(self.config(upstream, **settings)))
        self.url = proxy.url

    async def send(self, data: bytes) -> Peer:
        if not self.url:
            await self.start()
        client = await self.front.connect(self.url, data, limit=READ_LIMIT)
        self._stack.callback(client.abort)
        client.send(data)
        return client

    async def begin(self, data: bytes) -> tuple[Peer, Peer]:
        """Send a request, and return both ends once the upstream has read it."""
        client = await self.send(data)
        upstream = await self.origin.accept()
        await upstream.read_message()
        return client, upstream

    async def call(self, data: bytes, reply: bytes = answer("Connection: close")) -> tuple[Message, Message]:
        """Play one call. Returns what the upstream received and what the client received."""
        client = await self.send(data)
        upstream = await self.origin.accept()
        forwarded = await upstream.read_message()
        upstream.send(reply)
        upstream.close()
        return forwarded, await client.read_message()

    async def ask(self, data: bytes) -> Message:
        """Make a call that the origin takes no part in."""
        return await (await self.send(data)).read_message()

    async def report(self) -> Response:
        """What the engine was told of the only call."""
        await asyncio.wait_for(self.reported.wait(), PATIENCE)
        (only,) = self.reports
        return only


@pytest.fixture
async def rig(front, monkeypatch, caplog):
    origin = Origin()
    listener = await asyncio.start_server(origin.on_connection, "127.0.0.1", 0, limit=READ_LIMIT)
    origin.port = listener.sockets[0].getsockname()[1]
    before, after = Engine.before, Engine.after
    is_intercepted = set()

    async def watched_before(engine, request):
        is_intercepted.add("Headway-Caller" in request.headers)
        forward = await before(engine, request)
        if isinstance(forward, Forward) and request.headers.get("Upgrade") != "websocket":
            rig.admitted.append(request)
        return forward

    async def watched_after(engine, forward, response):
        rig.reports.append(response)
        rig.reported.set()
        return await after(engine, forward, response)

    monkeypatch.setattr(Engine, "before", watched_before)
    monkeypatch.setattr(Engine, "after", watched_after)
    async with AsyncExitStack() as stack:
        rig = Rig(stack, origin, front)
        yield rig
        listener.close()
        for peer in origin.peers:
            peer.abort()
    assert is_intercepted <= {front.is_forward}, "every call comes through the front that is tested"
    assert len(rig.reports) == len(rig.admitted), "each admitted call is reported exactly once"
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


@pytest.fixture
def closed_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
async def secure_url(rig, authority):
    """The origin again, behind TLS. Its certificate also names api.test."""
    context = authority.server_context("127.0.0.1", "api.test")
    listener = await asyncio.start_server(rig.origin.on_connection, "127.0.0.1", 0, ssl=context)
    yield f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    listener.close()
