"""WebSockets are tunnelled, unjudged."""

import random
from functools import partial

import aiohttp
import pytest
from aiohttp import web

from headway_proxy.relay import websocket
from tests.relay.wire import answer, head, request

pytestmark = pytest.mark.each_front

UPGRADE = ("Connection: Upgrade", "Upgrade: websocket")
HANDSHAKE = request("/r/job/api/live", *UPGRADE, "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: a2V5")
ACCEPTED = head("HTTP/1.1 101 Switching Protocols", *UPGRADE, "Sec-WebSocket-Accept: b2s=")


@pytest.fixture
async def echo(rig):
    """An echo behind the proxy. Yields a way to connect, the close codes and the handshakes' answers."""
    close_codes, handshakes = [], []

    async def keep_handshake(request, send):
        handshakes.append(await send(request))
        return handshakes[-1]

    async def serve(request):
        socket = web.WebSocketResponse(protocols=["second"], max_msg_size=0, autoclose=False)
        await socket.prepare(request)
        while (message := await socket.receive()).type in (web.WSMsgType.TEXT, web.WSMsgType.BINARY):
            if message.data == "go away":
                await socket.close(code=4001, message=b"as asked")
                return socket
            await (socket.send_str if isinstance(message.data, str) else socket.send_bytes)(message.data)
        close_codes.append((message.data, message.extra))
        await socket.close()
        return socket

    runner = web.ServerRunner(web.Server(serve))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    await rig.start({"url": f"http://127.0.0.1:{runner.addresses[0][1]}"})
    async with aiohttp.ClientSession(middlewares=[keep_handshake]) as session:
        yield partial(session.ws_connect, **rig.front.route(f"{rig.url}/api/")), close_codes, handshakes
    await runner.cleanup()


async def test_messages_keep_their_type_at_any_size(rig, echo):
    connect, *_ = echo
    large = random.Random(1).randbytes(6_000_000)
    async with connect(max_msg_size=0) as socket:
        await socket.send_str("héllo")
        assert await socket.receive_str() == "héllo"
        await socket.send_bytes(large)
        assert await socket.receive_bytes() == large
    assert rig.reports == []


async def test_the_two_ends_negotiate_subprotocol_and_compression(echo):
    connect, _, handshakes = echo
    async with connect(protocols=["first", "second"], compress=15) as socket:
        await socket.send_str("again " * 100)
        assert await socket.receive_str() == "again " * 100
        assert (socket.protocol, socket.compress) == ("second", 15)
        assert handshakes[0].headers["Headway-Unjudged"] == "websocket"


async def test_close_codes_pass_both_ways(echo):
    connect, close_codes, _ = echo
    async with connect() as socket:
        await socket.send_str("go away")
        closing = await socket.receive()
        assert (closing.data, closing.extra) == (4001, "as asked")
    async with connect() as socket:
        await socket.close(code=4002, message=b"done")
    assert close_codes == [(4002, "done")]


async def test_bytes_right_behind_the_handshake_are_not_lost(rig):
    client, upstream = await rig.begin(HANDSHAKE + b"from the client")
    upstream.send(ACCEPTED + b"from the upstream")
    received = await client.read_head()
    assert received.fields == ["Sec-WebSocket-Accept: b2s=", *UPGRADE]
    assert await upstream.read(15) == b"from the client"
    upstream.close()
    assert await client.read_to_close() == b"from the upstream"


async def test_an_upstream_that_accepts_and_closes_at_once_is_heard(rig):
    client, upstream = await rig.begin(HANDSHAKE)
    upstream.send(ACCEPTED + b"goodbye")
    upstream.close()
    assert (await client.read_head()).status == 101
    assert await client.read_to_close() == b"goodbye"


async def test_a_client_that_leaves_closes_the_upstream(rig):
    client, upstream = await rig.begin(HANDSHAKE)
    upstream.send(ACCEPTED)
    await client.read_head()
    client.send(b"goodbye")
    client.close()
    assert await upstream.read_to_close() == b"goodbye"


async def test_a_slow_reader_slows_the_writer_and_loses_nothing(rig):
    client, upstream = await rig.begin(HANDSHAKE)
    upstream.send(ACCEPTED)
    await client.read_head()
    sent = await upstream.send_until_blocked(bytes(2**20), most=2**27)
    upstream.close()
    assert len(await client.read_to_close()) == sent < 2**27


async def test_a_tunnel_has_its_own_idle_limit(rig, monkeypatch):
    monkeypatch.setattr(websocket, "IDLE_SECONDS", 0.05)
    client, upstream = await rig.begin(HANDSHAKE)
    upstream.send(ACCEPTED)
    await client.read_head()
    assert await client.read_to_close() == await upstream.read_to_close() == b""


async def test_a_refused_handshake_is_relayed_whole(rig):
    refusal = answer("WWW-Authenticate: Bearer", status="401 Unauthorized", body=b"who are you?")
    forwarded, received = await rig.call(HANDSHAKE, refusal)
    assert forwarded.fields == ["Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: a2V5", *UPGRADE]
    assert (received.status, received.body) == (401, b"who are you?")
    assert received.headers["WWW-Authenticate"] == "Bearer"
    assert rig.reports == []


async def test_a_handshake_that_gets_no_answer_is_a_502(rig):
    _, received = await rig.call(HANDSHAKE, b"")
    assert (received.status, rig.reports) == (502, [])


async def test_a_halted_run_cannot_open_a_websocket(rig):
    await rig.start(mode="enforce", limits={"max_steps": 1})
    await rig.call(request("/r/job/api/"))
    await rig.ask(request("/r/job/api/"))
    assert (await rig.ask(HANDSHAKE)).headers["Headway-Decision"] == "stop"
    assert len(rig.origin.peers) == 1
