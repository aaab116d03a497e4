"""Real agents, a real proxy and scripted services, with nothing sent beyond loopback."""

import os
import socket
import ssl
from contextlib import suppress

import agents
import httpx
import openai
import pytest
from aiohttp.test_utils import TestServer

from tests.clients.frameworks.kits import KITS
from tests.clients.frameworks.services import Services

_QUIET = {
    "OPENAI_API_KEY": "key-for-tests",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Switch uploads off. A framework would swallow a failed one, so any attempt is noted as well."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LANGCHAIN_", "LANGSMITH_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in _QUIET.items():
        monkeypatch.setenv(name, value)
    agents.set_tracing_disabled(True)
    strays, look_up, connect = [], socket.getaddrinfo, socket.socket.connect

    def check(host):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise OSError(f"{host} is not loopback")

    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: check(host) or look_up(host, *a, **k))
    monkeypatch.setattr(socket.socket, "connect", lambda own, to: check(to[0]) or connect(own, to))
    yield
    assert not strays


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch):
    """Each HTTP client would read every root certificate, which takes longer than its test. None uses TLS."""
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)


@pytest.fixture(autouse=True)
async def closed_clients(monkeypatch):
    """Frameworks leave theirs open, and such a client closes itself on whichever test's loop runs later."""
    clients = []

    def note_clients_of(kind):
        make = kind.__init__
        monkeypatch.setattr(kind, "__init__", lambda own, **named: clients.append(own) or make(own, **named))

    note_clients_of(httpx.AsyncClient)
    note_clients_of(openai.DefaultAsyncHttpxClient.__base__)
    yield
    for client in clients:
        with suppress(RuntimeError):  # An example that ran as a script had a loop of its own.
            await client.aclose()


@pytest.fixture
async def services(rig):
    services = Services(rig.clock)
    async with TestServer(services.app, access_log=None) as server:
        services.url = f"http://127.0.0.1:{server.port}"
        yield services


@pytest.fixture
def limits():
    return {}


@pytest.fixture
async def proxy(rig, services, limits):
    upstreams = {name: f"{services.url}/{name}" for name in ("openai", "search")}
    return await rig.start(upstreams=upstreams, limits=limits)


@pytest.fixture(params=KITS)
def framework(request):
    return request.param


@pytest.fixture
def api(stream):
    """Most tests meet each API once. Those that cross the two with streaming set this themselves."""
    return "responses" if stream else "chat"


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def load(framework, api, stream, monkeypatch):
    """Load the framework's example, pointed at an address."""

    def load(url):
        monkeypatch.setenv("HEADWAY_URL", url)
        return KITS[framework](api, stream)

    return load


@pytest.fixture
def kit(load, proxy):
    return load(proxy.url)
