"""A forward proxy, hosts behind it with certificates of their own, and clients scripted byte by byte."""

import asyncio
import ssl

import aiohttp
import psutil
import trustme
from aiohttp import web
from yarl import URL

from headway_proxy.config import Config
from headway_proxy.forward.mitmdump import Mitmdump
from tests.forward.pool import running_forward
from tests.relay.wire import PATIENCE, Origin, Peer, head

PUBLIC_CA = trustme.CA()  # Stands for the authorities that a machine trusts.


def server_context(authority=PUBLIC_CA, names=("localhost", "127.0.0.1")):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*names).configure_cert(context)
    return context


def public_trust():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    PUBLIC_CA.configure_trust(context)
    return context


async def serve(stack, handler, context=None) -> int:
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    return runner.addresses[0][1]


class Site:
    def __init__(self, stack, pool, folder):
        self.stack, self.pool = stack, pool
        self.server = self.forward = None
        self.launcher, self._public_ca_file = Mitmdump, str(folder / "public.pem")
        PUBLIC_CA.cert_pem.write_to_path(self._public_ca_file)

    async def origin(self, context=None) -> Origin:
        origin = Origin()
        listener = await asyncio.start_server(origin.on_connection, "127.0.0.1", 0, ssl=context)
        origin.port = listener.sockets[0].getsockname()[1]
        self.stack.callback(listener.close)
        self.stack.callback(lambda: [peer.abort() for peer in origin.peers])
        return origin

    def config(self, upstreams, forward=(), outbound=(), **settings) -> Config:
        own = {"listen": "127.0.0.1:0", "admin": {"listen": "127.0.0.1:0"}, "upstreams": upstreams}
        forward = {"ca_folder": str(self.pool.authority.folder), **dict(forward)}
        outbound = {"ca_file": self._public_ca_file, **dict(outbound)}
        return Config.model_validate(own | {"forward": forward, "outbound": outbound} | settings)

    async def start(self, upstreams, other_hosts="refuse", **settings):
        config = self.config(upstreams, {"other_hosts": other_hosts}, **settings)
        starting = running_forward(config, launcher=self.launcher)
        self.server, self.forward = await self.stack.enter_async_context(starting)

    async def send(self, data: bytes) -> Peer:
        client = Peer(*await asyncio.open_connection("127.0.0.1", URL(self.forward.url).port))
        self.stack.callback(client.abort)
        client.send(data)
        return client

    async def connect(self, target: str, *fields: str, trust=None, name=None) -> Peer:
        """A TLS connection through CONNECT, which by default trusts the local CA alone."""
        client = await self.send(head(f"CONNECT {target} HTTP/1.1", *fields))
        assert (await client.read_head()).status == 200
        await client.writer.start_tls(trust or self.pool.trust, server_hostname=name or target.split(":")[0])
        return client

    async def session(self, user: str = "job", **options) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            proxy=URL(self.forward.url).with_user(user),
            connector=aiohttp.TCPConnector(ssl=self.pool.trust),
            timeout=aiohttp.ClientTimeout(PATIENCE),
            **options,
        )
        return await self.stack.enter_async_context(session)


def listening_ports(process) -> set[int]:
    return {each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
