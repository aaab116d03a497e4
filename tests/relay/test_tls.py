"""Upstreams behind TLS, with a certificate made for the test."""

import asyncio
import shutil
import ssl
import subprocess

import aiohttp
import pytest

from tests.relay.wire import answer, head, request

pytestmark = pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl to make a certificate")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "loopback.pem"
    key = path.with_suffix(".key")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", path], check=True, capture_output=True)
    return path, key


@pytest.fixture
async def secure_url(rig, certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    listener = await asyncio.start_server(rig.origin.on_connection, "127.0.0.1", 0, ssl=context)
    yield f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    listener.close()


@pytest.fixture
def trusted(monkeypatch, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certificate[0])
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", context)


async def test_an_unknown_certificate_is_a_502(rig, secure_url):
    await rig.start({"url": secure_url})
    received = await rig.ask(request("/api/"))
    assert received.status == 502
    assert "error=tls_certificate_error" in received.headers["Proxy-Status"]


@pytest.mark.usefixtures("trusted")
async def test_one_connection_serves_calls_and_then_a_websocket(rig, secure_url):
    await rig.start({"url": secure_url})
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
