"""The relay's scripted client, made to open a tunnel first."""

import asyncio
import re

import pytest
from yarl import URL

from tests.forward.site import login
from tests.relay.conftest import READ_LIMIT, Rig, authority, closed_port, rig, secure_url
from tests.relay.wire import Peer, head

_MOUNTED = re.compile(rb" (?:/r/([^/]+))?/api/?(\S* HTTP/1\.[01]\r\n)(?:Host: proxy\.test\r\n)?")


class TunnelledPeer(Peer):
    def send(self, data):
        super().send(_MOUNTED.sub(rb" /\2Host: api.localhost\r\n", data))


@pytest.fixture(autouse=True)
def tunnelled(forward_urls, pool, monkeypatch):
    async def send(self, data):
        if not self.url:
            await self.start()
        port = URL(forward_urls[self.url]).port
        client = TunnelledPeer(*await asyncio.open_connection("127.0.0.1", port, limit=READ_LIMIT))
        self._stack.callback(client.abort)
        run = _MOUNTED.search(data)[1] or b""
        client.send(head("CONNECT api.localhost:443 HTTP/1.1", login(f"{run.decode()}:")))
        assert (await client.read_head()).status == 200
        await client.writer.start_tls(pool.trust, server_hostname="api.localhost")
        client.send(data)
        return client

    monkeypatch.setattr(Rig, "send", send)
