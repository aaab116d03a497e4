"""The reverse proxy's tests, unchanged, with each call sent through CONNECT and TLS instead.

A call to `/r/<run>/<name>/<path>` becomes one to `https://<name>.localhost/<path>`, with the run as the
proxy's user. mitmdump is told that these are the upstreams' addresses, so the upstreams need no TLS.
"""

import re
from contextlib import asynccontextmanager

import aiohttp
import pytest
from yarl import URL

from headway_proxy.engine.core import Engine
from headway_proxy.forward import proxy
from tests import harness
from tests.forward.pool import Borrowed, running_forward
from tests.forward.site import login
from tests.relay import conftest as relay

_MOUNTED_URL = re.compile(r"(http://[^/]+)(?:/r/([^/]+))?/([a-z]+)([/?].*|)", re.DOTALL)


def _named_hosts(settings):
    named = {"scheme": "https", "port": 443, "prefix": ""}
    routes = [route | named | {"host": f"{route['name']}.localhost"} for route in settings["routes"]]
    return settings | {"routes": routes}


@pytest.fixture(autouse=True)
def forward_urls(pool, monkeypatch):
    """The forward proxy's URL for each reverse proxy's."""
    urls, went_round = {}, []
    send, before = aiohttp.ClientSession._request, Engine.before

    @asynccontextmanager
    async def running(config, **options):
        async with running_forward(config, **options) as (server, forward):
            urls[server.url] = forward.url
            yield server

    async def rerouted(session, method, url, **options):
        parts = _MOUNTED_URL.fullmatch(str(session._build_url(url)))
        if parts and parts[1] in urls:
            url = URL(f"https://{parts[3]}.localhost{parts[4]}", encoded=True)
            fields = dict([login(f"{parts[2] or ''}:").split(": ")])
            options |= {"proxy": urls[parts[1]], "proxy_headers": fields, "ssl": pool.trust}
        return await send(session, method, url, **options)

    async def watched_before(engine, request):
        if "Headway-Caller" not in request.headers:
            went_round.append(request.path)
        return await before(engine, request)

    monkeypatch.setattr(proxy, "Mitmdump", lambda *_: Borrowed(pool, _named_hosts))
    monkeypatch.setattr(harness, "running", running)
    monkeypatch.setattr(relay, "running", running)
    monkeypatch.setattr(aiohttp.ClientSession, "_request", rerouted)
    monkeypatch.setattr(Engine, "before", watched_before)
    yield urls
    assert went_round == [], "every call comes through mitmdump"


@pytest.fixture
def store_url():
    """The store is not what differs."""
    return "memory"
