"""The HTTP client for one upstream. It sends what it is given, once.

aiohttp connects, pools and parses, but there is no `ClientSession`, nor a request object for each call. What
those add (resending after a dropped connection, redirects, cookies, default headers, normalised URLs) is
what a proxy must not do, and it costs CPU on every call.
"""

import asyncio
from functools import cached_property, partial

import aiohttp
from aiohttp import ClientRequest
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.http_writer import _serialize_headers
from multidict import CIMultiDict
from yarl import URL

from headway_proxy.config import Upstream
from headway_proxy.frontends.bodies import LAST_CHUNK, as_chunk
from headway_proxy.frontends.faults import (
    WIRE_ERRORS,
    Fault,
    FaultError,
    fault_before_answer,
    fault_in_connecting,
)
from headway_proxy.frontends.lines import Answer, Line, hang_up
from headway_proxy.frontends.outbound import WayOut
from headway_proxy.frontends.uploads import Upload

MAX_FIELD_BYTES = 64 * 1024
MAX_FIELDS = 256
# Below the five seconds after which Node, uvicorn and Apache close an idle connection.
IDLE_CONNECTION_SECONDS = 4.0
# Reading pauses once twice this much is unread, so a fast upstream gets one read in a turn of the loop.
_READ_AHEAD = 64 * 1024


class Pool(aiohttp.TCPConnector):
    """Connections to all upstreams. It outlives a reload, so no call in flight loses its own."""

    def __init__(self) -> None:
        # A bounded pool would queue calls behind streams; the proxy caps calls itself, with a 503.
        super().__init__(limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS)
        self._factory = partial(Line, loop=self._loop)  # type: ignore[assignment]


class _Route(ClientRequest):
    """Never sent. It tells the pool where to connect and how, under a key that is worked out once."""

    @cached_property
    def connection_key(self) -> ConnectionKey:
        return super().connection_key


class UpstreamClient:
    def __init__(self, upstream: Upstream, pool: Pool, way_out: WayOut) -> None:
        self.base = URL(upstream.url)
        self.host = self.base.host_port_subcomponent or ""
        self.silence = upstream.timeout
        self._prefix = self.base.raw_path.rstrip("/")
        self._connect_timeout = aiohttp.ClientTimeout(connect=upstream.connect_timeout)
        self._pool = pool
        proxy = self._proxy = way_out.proxy_for(self.base)
        is_secure = self.base.scheme == "https"
        needs_tls = is_secure or (proxy is not None and proxy.url.scheme == "https")
        self._route = _Route(
            "GET", self.base, loop=asyncio.get_running_loop(), ssl=way_out.trust if needs_tls else True
        )
        # A proxy reads a plain request, and gives a secure one a tunnel.
        self._reading_proxy = None if is_secure else proxy
        self._origin = f"http://{self.host}" if self._reading_proxy else ""
        if proxy is not None:
            # The login goes with the CONNECT alone, since whatever is in the tunnel reaches the upstream.
            self._route.update_proxy(proxy.url, None, dict(proxy.headers) if is_secure else None)

    async def send(self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload) -> Answer:
        """Send a request for a target below the base URL. `headers` are final, framing included."""
        head = self._head(method, target, headers)
        try:
            while True:
                connection = await self._pool.connect(self._route, [], self._connect_timeout)
                line = connection.protocol
                assert isinstance(line, Line)
                if not line.is_stale():
                    break
                connection.close()
        except WIRE_ERRORS as error:
            raise FaultError(fault_in_connecting(error, proxied=self._proxy is not None)) from error
        uploading = None
        try:
            line.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                read_timeout=self.silence,
                read_bufsize=_READ_AHEAD,
                max_line_size=MAX_FIELD_BYTES,
                max_field_size=MAX_FIELD_BYTES,
                max_headers=MAX_FIELDS,
            )
            uploading = _write(line, head, body, chunked="Transfer-Encoding" in headers)
            message, content = await line.read()
            while 100 <= message.code < 200 and message.code != 101:
                if uploading is None or uploading.done():
                    line.start_timeout()  # aiohttp stops timing at the end of any message.
                message, content = await line.read()
            if message.code == 407 and self._reading_proxy:
                raise FaultError(Fault.PROXY_LOGIN)
            return Answer(message, content, line, connection, uploading)
        except BaseException as error:
            hang_up(connection, uploading)
            if not isinstance(error, WIRE_ERRORS):
                raise
            client_failed = isinstance(body, Upload) and body.client_failed
            raise FaultError(Fault.UPLOAD_BROKEN if client_failed else fault_before_answer(error)) from error

    def _head(self, method: str, target: str, headers: CIMultiDict[str]) -> bytes:
        target = self._prefix + target
        if not target.startswith("/"):
            target = "/" + target
        if self._reading_proxy:
            headers.update(self._reading_proxy.headers)
        return _serialize_headers(f"{method} {self._origin}{target} HTTP/1.1", headers)


def _write(line: Line, head: bytes, body: bytes | Upload, *, chunked: bool) -> asyncio.Task[None] | None:
    """Returns the task that goes on writing, if one write does not do."""
    transport = line.transport
    if transport is None or transport.is_closing():
        raise ConnectionResetError
    if isinstance(body, Upload):
        transport.write(head)
        return asyncio.create_task(body.send(line, chunked=chunked))
    transport.write(head + (as_chunk(body) + LAST_CHUNK if chunked else body))
    line.start_timeout()
    return None
