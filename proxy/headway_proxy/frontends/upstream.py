"""The HTTP client for one upstream. It sends what it is given, once.

It drives aiohttp's connector without a `ClientSession`. What a session adds (resending after a dropped
connection, redirects, cookies, default headers) is what a proxy must not do, and it costs CPU on every call.
"""

import asyncio
import select
from collections.abc import Callable
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp import ClientRequest, ClientResponse
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from headway_proxy.config import Upstream
from headway_proxy.frontends.faults import (
    WIRE_ERRORS,
    Fault,
    FaultError,
    fault_before_answer,
    fault_in_connecting,
)
from headway_proxy.frontends.outbound import WayOut
from headway_proxy.frontends.uploads import Upload

MAX_FIELD_BYTES = 64 * 1024
MAX_FIELDS = 256
# Below the five seconds after which Node, uvicorn and Apache close an idle connection.
IDLE_CONNECTION_SECONDS = 4.0


class Pool:
    """Connections to all upstreams. It outlives a reload, so no call in flight loses its own."""

    def __init__(self) -> None:
        # A bounded pool would queue calls behind streams; the proxy caps calls itself, with a 503.
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS)
        self._probes: WeakKeyDictionary[ResponseHandler, Callable[[], object]] = WeakKeyDictionary()

    async def connect(self, request: ClientRequest, timeout: aiohttp.ClientTimeout) -> Connection:  # noqa: ASYNC109
        while self._is_stale(connection := await self._connector.connect(request, [], timeout)):
            connection.close()
        return connection

    async def close(self) -> None:
        await self._connector.close()

    def _is_stale(self, connection: Connection) -> bool:
        """Whether the upstream has closed a pooled connection, though the event loop has yet to see it.

        Before a byte is written is the only time when changing connections cannot send a call twice.
        """
        protocol = connection.protocol
        if protocol is None or protocol.transport is None:
            return False
        if is_readable := self._probes.get(protocol):
            return protocol.should_close or bool(is_readable())  # All that an idle peer says is goodbye.
        if (sock := protocol.transport.get_extra_info("socket")) is not None:
            self._probes[protocol] = _readability_probe(sock.fileno())
        return False


class UpstreamClient:
    def __init__(self, upstream: Upstream, pool: Pool, way_out: WayOut) -> None:
        self.base = URL(upstream.url)
        self.host = self.base.host_port_subcomponent or ""
        self.silence = upstream.timeout
        self._prefix = self.base.raw_path.rstrip("/")
        self._loop = asyncio.get_running_loop()
        self._connect_timeout = aiohttp.ClientTimeout(connect=upstream.connect_timeout)
        self._pool = pool
        proxy = self._proxy = way_out.proxy_for(self.base)
        self._is_tunnelled = self.base.scheme == "https"  # If there is a proxy.
        needs_tls = self._is_tunnelled or (proxy is not None and proxy.url.scheme == "https")
        self._trust = way_out.trust if needs_tls else True

    async def send(
        self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload | None
    ) -> ClientResponse:
        """Send a request for a target below the base URL. `headers` are final, framing included."""
        request = self._build(method, target, headers, body)
        try:
            connection = await self._pool.connect(request, self._connect_timeout)
        except WIRE_ERRORS as error:
            raise FaultError(fault_in_connecting(error, proxied=self._proxy is not None)) from error
        assert connection.protocol is not None
        answer = None
        try:
            connection.protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                read_timeout=self.silence,
                max_line_size=MAX_FIELD_BYTES,
                max_field_size=MAX_FIELD_BYTES,
                max_headers=MAX_FIELDS,
            )
            answer = await request.send(connection)
            await answer.start(connection)
            if answer.status == 407 and self._proxy is not None and not self._is_tunnelled:
                raise FaultError(Fault.PROXY_LOGIN)
            return answer
        except BaseException as error:
            if answer is not None:
                answer.close()
            connection.close()
            if not isinstance(error, WIRE_ERRORS):
                raise
            client_failed = isinstance(body, Upload) and body.client_failed
            raise FaultError(Fault.UPLOAD_BROKEN if client_failed else fault_before_answer(error)) from error

    def _build(
        self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload | None
    ) -> ClientRequest:
        # The query rides in the path, where yarl neither parses nor normalises it (RFC 9110 7.7).
        url = self.base.with_path(self._prefix + target or "/", encoded=True)
        # Content-Type is the one default that aiohttp adds as it sends, and never to a GET.
        skipped = None if method == "GET" or "Content-Type" in headers else ("Content-Type",)
        request = ClientRequest(
            method, url, data=body, skip_auto_headers=skipped, loop=self._loop, ssl=self._trust
        )
        if (proxy := self._proxy) is not None:
            # The login goes with the CONNECT alone, since whatever is in the tunnel reaches the upstream.
            request.update_proxy(proxy.url, None, dict(proxy.headers) if self._is_tunnelled else None)
            if not self._is_tunnelled:
                headers.update(proxy.headers)
        request.headers = headers
        request.chunked = True if "Transfer-Encoding" in headers else None
        return request


def _readability_probe(descriptor: int) -> Callable[[], object]:
    if not hasattr(select, "poll"):  # Windows
        return lambda: select.select([descriptor], [], [], 0)[0]
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return lambda: poller.poll(0)
