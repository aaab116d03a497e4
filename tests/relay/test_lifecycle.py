"""Starting, the cap on calls, and shutting down."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from yarl import URL

from headway_detectors.calls import Transport
from headway_proxy.relay import capacity
from headway_proxy.relay.server import ReverseProxy
from headway_proxy.serving.server import running
from tests.relay.wire import CHUNKED, PATIENCE, answer, head, request


@pytest.fixture
async def proxy(rig, monkeypatch):
    """The relay of a running server, for a test to close by itself."""
    started = []
    start = ReverseProxy.start

    async def watched_start(relay, *where):
        started.append(relay)
        return await start(relay, *where)

    monkeypatch.setattr(ReverseProxy, "start", watched_start)
    await rig.start()
    return started[0]


async def test_a_port_in_use_is_an_error(rig):
    async with AsyncExitStack() as stack:
        with pytest.raises(Exception, match="in use"):
            await stack.enter_async_context(running(rig.config(listen=f"127.0.0.1:{rig.origin.port}")))


async def test_calls_do_not_queue_behind_open_ones(rig):
    for _ in range(101):  # One more than aiohttp's default pool holds.
        await rig.begin(request("/api/"))
    assert len(rig.origin.peers) == 101
    for upstream in rig.origin.peers:
        upstream.send(answer())


async def test_past_the_cap_a_call_is_refused_but_health_answers(rig, monkeypatch, caplog):
    monkeypatch.setattr(capacity, "MAX_CALLS", 1)
    client, upstream = await rig.begin(request("/api/"))
    refused = await rig.ask(request("/api/"))
    assert refused.status == (await rig.ask(request("/api/"))).status == 503
    assert caplog.text.count("Calls are getting a 503") == 1
    assert "error=connection_limit_reached" in refused.headers["Proxy-Status"]
    assert (await rig.ask(request("/_headway/health"))).status == 200
    upstream.send(answer("Connection: close"))
    await client.read_message()
    assert (await rig.call(request("/api/")))[1].status == 200


async def test_draining_lets_a_half_sent_call_finish(rig, proxy):
    client = await rig.send(request("/api/", "Expect: 100-continue", "Content-Length: 5", method="POST"))
    await client.read_head()
    closing = asyncio.create_task(proxy.close(3600))
    await asyncio.sleep(0)
    assert proxy.draining
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    client.send(b"hello")
    upstream = await rig.origin.accept()
    upstream.send(answer(body=(await upstream.read_message()).body))
    received = await client.read_message()
    assert (received.body, received.headers["Connection"]) == (b"hello", "close")
    await asyncio.wait_for(closing, PATIENCE)


async def test_draining_does_not_wait_for_idle_connections(rig, proxy):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer())
    await client.read_message()
    await asyncio.wait_for(proxy.close(3600), PATIENCE)
    assert await client.read_to_close() == await upstream.read_to_close() == b""


async def test_at_the_deadline_a_stream_is_cut_and_recorded(rig, proxy):
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer("Content-Type: text/event-stream", CHUNKED, body=None))
    await client.read_head()
    await asyncio.wait_for(proxy.close(0.01), PATIENCE)
    assert [report.fault for report in rig.reports] == [Transport.TIMEOUT]
    assert await client.read_to_close() == await upstream.read_to_close() == b""


async def test_at_the_deadline_a_websocket_is_closed(rig, proxy):
    upgrade = ("Connection: Upgrade", "Upgrade: websocket")
    client, upstream = await rig.begin(request("/api/", *upgrade))
    upstream.send(head("HTTP/1.1 101 Switching Protocols", *upgrade))
    await client.read_head()
    await asyncio.wait_for(proxy.close(0), PATIENCE)
    assert await client.read_to_close() == await upstream.read_to_close() == b""
