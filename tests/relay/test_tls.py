"""TLS on either side, with an authority made for the test."""

import asyncio
import random
import socket
import ssl

import pytest
from yarl import URL

from headway_proxy.serving.server import running
from tests.relay.wire import Peer, answer, head, request

pytestmark = pytest.mark.each_front


async def test_an_unknown_certificate_is_a_502(rig, secure_url):
    await rig.start({"url": secure_url})
    received = await rig.ask(request("/api/"))
    assert received.status == 502
    assert "error=tls_certificate_error" in received.headers["Proxy-Status"]


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
async def test_what_the_agent_would_trust_is_trusted(rig, secure_url, authority, monkeypatch, variable):
    monkeypatch.setenv(variable, authority.file)
    await rig.start({"url": secure_url})
    assert (await rig.call(request("/api/")))[1].body == b"fine"


async def test_one_connection_serves_calls_and_then_a_websocket(rig, secure_url, authority):
    await rig.start({"url": secure_url}, outbound={"ca_file": authority.file})
    client, upstream = await rig.begin(request("/api/"))
    upstream.send(answer())
    assert (await client.read_message()).body == b"fine"
    upgrade = ("Connection: Upgrade", "Upgrade: websocket")
    client.send(request("/api/", *upgrade))
    await upstream.read_message()
    upstream.send(head("HTTP/1.1 101 Switching Protocols", *upgrade))
    assert (await client.read_head()).status == 101
    client.send(b"ping")
    assert await upstream.read(4) == b"ping"
    upstream.send(b"pong")
    upstream.close()
    assert await client.read_to_close() == b"pong"


async def connect(url, authority):
    assert URL(url).scheme == "https"
    return Peer(*await asyncio.open_connection("127.0.0.1", URL(url).port, ssl=authority.client_context()))


@pytest.mark.reverse_only
async def test_both_ports_speak_tls_and_addresses_say_so(rig, authority):
    async with running(rig.config(tls={"cert_file": authority.issue("127.0.0.1")})) as server:
        client, operator = [await connect(url, authority) for url in (server.url, server.admin_url)]
        client.send(request("/api/"))
        upstream = await rig.origin.accept()
        upstream.send(answer(f"Location: {rig.origin.url}/next", status="302 Found"))
        assert (await client.read_message()).headers["Location"] == "https://proxy.test/api/next"
        operator.send(request("/api/runs", f"Authorization: Bearer {server.admin_token}"))
        assert (await operator.read_message()).status == 200
        client.abort()
        operator.abort()


@pytest.mark.reverse_only
async def test_a_reload_takes_a_renewed_certificate(rig, authority):
    async with running(rig.config(tls={"cert_file": authority.issue("expired.test")})) as server:
        with pytest.raises(ssl.SSLCertVerificationError):
            await connect(server.url, authority)
        server.reconfigure(rig.config(tls={"cert_file": authority.issue("127.0.0.1")}))
        client = await connect(server.url, authority)
        client.send(request("/_headway/health"))
        assert (await client.read_message()).status == 200
        client.abort()


@pytest.mark.parametrize("states_length", [True, False])
async def test_a_large_answer_keeps_its_end_when_the_upstream_closes_at_once(rig, authority, states_length):
    body = random.Random(1).randbytes(900_000)
    framing = [f"Content-Length: {len(body)}"] if states_length else []
    context = authority.server_context("127.0.0.1")

    def answer_and_close(listener):
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(65536)
            connection.sendall(head("HTTP/1.1 200 OK", "Connection: close", *framing) + body)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        await rig.start({"url": url}, outbound={"ca_file": authority.file})
        _, received = await asyncio.gather(
            asyncio.to_thread(answer_and_close, listener), rig.ask(request("/api/"))
        )
    assert (received.status, len(received.body), received.body == body) == (200, len(body), True)
