"""Sends the reverse proxy's tests through CONNECT and TLS instead.

A call to `/r/<run>/<name>/<path>` becomes one to `https://<name>.localhost/<path>`, with the run as the
proxy's user. mitmdump is told that these are the upstreams' addresses, so the upstreams need no TLS.
"""

import asyncio
import re
from contextlib import asynccontextmanager

from yarl import URL

from tests.forward.pool import Borrowed, login, running_forward
from tests.harness import ReverseFront
from tests.relay.wire import Peer, head

_MOUNTED_PATH = re.compile(r"(?:/r/([^/]+))?/([a-z]+)([/?].*|)", re.DOTALL)
_MOUNTED_REQUEST = re.compile(rb" (?:/r/([^/]+))?/api/?(\S* HTTP/1\.[01]\r\n)(?:Host: proxy\.test\r\n)?")


class ForwardFront(ReverseFront):
    is_forward = True

    def __init__(self, pool):
        self._pool, self._forward_urls = pool, {}  # By the reverse proxy's.

    @asynccontextmanager
    async def running(self, config, **options):
        def launcher(*_):
            return Borrowed(self._pool, _with_named_hosts)

        async with running_forward(config, launcher=launcher, **options) as (server, forward):
            self._forward_urls[server.url] = forward.url
            yield server

    def route(self, url):
        origin = str(URL(url, encoded=True).origin())
        target = url.removeprefix(origin)
        if origin not in self._forward_urls or target.startswith("/_headway/"):
            return super().route(url)
        mounted = _MOUNTED_PATH.fullmatch(target)
        assert mounted, "every call goes through mitmdump"
        run, upstream, rest = mounted.groups("")
        return {
            "url": URL(f"https://{upstream}.localhost{rest}", encoded=True),
            "proxy": self._forward_urls[origin],
            "proxy_headers": dict([login(f"{run}:").split(": ")]),
            "ssl": self._pool.trust,
        }

    async def connect(self, url, first, **options):
        port, run = URL(self._forward_urls[url]).port, _MOUNTED_REQUEST.search(first)[1] or b""
        client = _TunnelledPeer(*await asyncio.open_connection("127.0.0.1", port, **options))
        client.send(head("CONNECT api.localhost:443 HTTP/1.1", login(f"{run.decode()}:")))
        assert (await client.read_head()).status == 200
        await client.writer.start_tls(self._pool.trust, server_hostname="api.localhost")
        return client


class _TunnelledPeer(Peer):
    def send(self, data):
        super().send(_MOUNTED_REQUEST.sub(rb" /\2Host: api.localhost\r\n", data))


def _with_named_hosts(settings):
    named = {"scheme": "https", "port": 443, "prefix": ""}
    routes = [route | named | {"host": f"{route['name']}.localhost"} for route in settings["routes"]]
    return settings | {"routes": routes}
