"""The HTTP client for one upstream. It sends what it is given, once."""

import select
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from headway_proxy.config import Upstream
from headway_proxy.frontends.faults import WIRE_ERRORS, Fault, FaultError, fault_before_answer
from headway_proxy.frontends.uploads import Upload

MAX_FIELD_BYTES = 64 * 1024
MAX_FIELDS = 256
# Below the five seconds after which Node, uvicorn and Apache close an idle connection.
IDLE_CONNECTION_SECONDS = 4.0


class UpstreamClient:
    def __init__(self, upstream: Upstream) -> None:
        self.base = URL(upstream.url)
        self.host = self.base.host_port_subcomponent or ""
        self.silence = upstream.timeout
        self._prefix = self.base.raw_path.rstrip("/")
        self._session = aiohttp.ClientSession(
            # A bounded pool would queue calls behind streams; the proxy caps calls itself, with a 503.
            connector=_CheckingConnector(limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS),
            timeout=aiohttp.ClientTimeout(
                total=None, connect=upstream.connect_timeout, sock_read=upstream.timeout
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Content-Type",),  # The only one that aiohttp adds after the middleware.
            max_line_size=MAX_FIELD_BYTES,
            max_field_size=MAX_FIELD_BYTES,
            max_headers=MAX_FIELDS,
        )

    async def send(
        self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload | None
    ) -> ClientResponse:
        """Send a request for a target below the base URL. `headers` are final, framing included."""

        async def send_once(request: ClientRequest, transmit: ClientHandlerType) -> ClientResponse:
            # Set here, they escape aiohttp's defaults and its merging of names that differ in case.
            request.headers = headers
            request.chunked = True if "Transfer-Encoding" in headers else None
            try:
                return await transmit(request)
            except WIRE_ERRORS as error:
                # aiohttp would resend a GET, PUT or DELETE on seeing its own exception.
                client_failed = isinstance(body, Upload) and body.client_failed
                fault = Fault.UPLOAD_BROKEN if client_failed else fault_before_answer(error)
                raise FaultError(fault) from error

        path = self._prefix + target
        # The query rides in the path, where yarl neither parses nor normalises it (RFC 9110 7.7).
        url = self.base.with_path(path if path.startswith("/") else "/" + path, encoded=True)
        return await self._session.request(
            method, url, data=body, allow_redirects=False, middlewares=(send_once,)
        )

    async def close(self) -> None:
        await self._session.close()


class _CheckingConnector(aiohttp.TCPConnector):
    """Skips a pooled connection that the upstream has closed but the event loop has not yet seen close.

    Before a byte is written is the only time when changing connections cannot send a call twice.
    """

    def __init__(self, *, limit: int, keepalive_timeout: float) -> None:
        super().__init__(limit=limit, keepalive_timeout=keepalive_timeout)
        self._probes: WeakKeyDictionary[object, Callable[[], object]] = WeakKeyDictionary()

    async def connect(self, req: ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:  # noqa: ASYNC109
        while True:
            connection = await super().connect(req, traces, timeout)
            protocol = connection.protocol
            if protocol is None or protocol.transport is None:
                return connection
            is_readable = self._probes.get(protocol)
            if is_readable is None:
                if (sock := protocol.transport.get_extra_info("socket")) is not None:
                    self._probes[protocol] = _readability_probe(sock.fileno())
                return connection
            # An idle connection has nothing to say but goodbye.
            if not protocol.should_close and not is_readable():
                return connection
            connection.close()


def _readability_probe(descriptor: int) -> Callable[[], object]:
    if not hasattr(select, "poll"):  # Windows
        return lambda: select.select([descriptor], [], [], 0)[0]
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return lambda: poller.poll(0)
