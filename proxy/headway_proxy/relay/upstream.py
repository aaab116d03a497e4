"""The HTTP client for one upstream. It sends what it is given, once.

aiohttp connects and parses, but there is no `ClientSession`, nor a request object for each call. What those
add (resending after a dropped connection, redirects, cookies, default headers, normalised URLs) is what a
proxy must not do, and it costs CPU on every call.
"""

import asyncio
from collections import defaultdict, deque
from functools import partial
from time import monotonic

import aiohttp
from aiohttp import ClientRequest, hdrs
from multidict import CIMultiDict
from yarl import URL

from headway_proxy.config import Upstream
from headway_proxy.relay.bodies import Upload
from headway_proxy.relay.connections import Answer, UpstreamConnection
from headway_proxy.relay.errors import (
    WIRE_ERRORS,
    Fault,
    FaultError,
    fault_before_answer,
    fault_in_connecting,
)
from headway_proxy.relay.headers import LAST_CHUNK, as_chunk, head_bytes, signs_in_its_connection
from headway_proxy.relay.outbound import Egress, UnusableProxyError

_WORTH_COPYING = 32 * 1024  # A longer body is sent beside its head, not joined to it.


# Connections to upstreams. aiohttp's connector opens them; between calls they rest here.

# Below the five seconds after which Node, uvicorn and Apache close an idle connection.
IDLE_CONNECTION_SECONDS = 4.0


class Pool:
    """It outlives a reload, so no call in flight loses its connection.

    A route is a request that is never sent: it says where to connect, and how.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        # A bounded pool would queue calls behind streams; the proxy caps calls itself, with a 503.
        self._connector = aiohttp.TCPConnector(limit=0)
        self._connector._factory = partial(UpstreamConnection, loop=self._loop)  # type: ignore[assignment]
        self._resting: defaultdict[ClientRequest, deque[tuple[UpstreamConnection, float]]] = defaultdict(
            deque
        )
        self._sweep: asyncio.TimerHandle | None = None

    def resting_line(self, route: ClientRequest) -> UpstreamConnection | None:
        """The one that was used last, so that those left over from a burst run out."""
        lines = self._resting.get(route)
        while lines:
            line, until = lines.pop()
            if monotonic() < until and not line.is_stale():
                return line
            line.hang_up()
        return None

    async def new_line(self, route: ClientRequest, timeout: aiohttp.ClientTimeout) -> UpstreamConnection:  # noqa: ASYNC109
        connection = await self._connector.connect(route, [], timeout)
        line = connection.protocol
        assert isinstance(line, UpstreamConnection)
        line.let_go, line.rest = connection.close, partial(self._rest, route)
        return line

    async def close(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        while self._resting:
            for line, _ in self._resting.popitem()[1]:
                line.hang_up()
        await self._connector.close()

    def _rest(self, route: ClientRequest, line: UpstreamConnection) -> None:
        self._resting[route].append((line, monotonic() + IDLE_CONNECTION_SECONDS))
        if self._sweep is None:
            self._sweep = self._loop.call_later(IDLE_CONNECTION_SECONDS, self._close_the_idle)

    def _close_the_idle(self) -> None:
        for route, lines in list(self._resting.items()):
            while lines and lines[0][1] <= monotonic():
                lines.popleft()[0].hang_up()
            if not lines:
                del self._resting[route]
        self._sweep = None
        if self._resting:
            self._sweep = self._loop.call_later(IDLE_CONNECTION_SECONDS, self._close_the_idle)


class UpstreamClient:
    def __init__(self, upstream: Upstream, pool: Pool, egress: Egress) -> None:
        self.base = URL(upstream.url)
        self.host = self.base.host_port_subcomponent or ""
        self.silence, self.protocol = upstream.timeout, upstream.protocol
        self._prefix, self._completed = self.base.raw_path.rstrip("/"), upstream.completed
        self.diverted = upstream.diverted
        self._connect_timeout = aiohttp.ClientTimeout(connect=upstream.connect_timeout)
        self._pool = pool
        try:
            proxy, self._has_a_way = egress.proxy_for(self.base), True
        except UnusableProxyError:
            proxy, self._has_a_way = None, False
        self._proxy = proxy
        is_secure = self.base.scheme == "https"
        needs_tls = is_secure or (proxy is not None and proxy.url.scheme == "https")
        self._route = ClientRequest(
            "GET", self.base, loop=asyncio.get_running_loop(), ssl=egress.trust if needs_tls else True
        )
        # A proxy reads a plain request, and gives a secure one a tunnel.
        self._reading_proxy = None if is_secure else proxy
        self._origin = f"http://{self.host}" if self._reading_proxy else ""
        if proxy is not None:
            # The login goes with the CONNECT alone, since whatever is in the tunnel reaches the upstream.
            self._route.update_proxy(proxy.url, None, dict(proxy.headers) if is_secure else None)

    async def send(self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload) -> Answer:
        """Send a request for a target below the base URL. `headers` are final, framing included."""
        if not self._has_a_way:
            raise FaultError(Fault.UNUSABLE_PROXY)
        head = self._head(method, target, headers)
        try:
            if (line := self._pool.resting_line(self._route)) is None:
                line = await self._pool.new_line(self._route, self._connect_timeout)
        except WIRE_ERRORS as error:
            raise FaultError(fault_in_connecting(error, proxied=self._proxy is not None)) from error
        uploading = None
        try:
            line.expect_answer(method, self.silence)
            uploading = _write(line, head, body, chunked=hdrs.TRANSFER_ENCODING in headers)
            message, content = await line.read()
            while 100 <= message.code < 200 and message.code != 101:
                if uploading is None or uploading.done():
                    line.start_timeout()  # aiohttp stops timing at the end of any message.
                message, content = await line.read()
            if message.code == 407 and self._reading_proxy:
                raise FaultError(Fault.PROXY_LOGIN)
            if message.code != 401 and signs_in_its_connection(headers):
                line.force_close()  # Once the answer is read, since callers share connections.
            return Answer(message, content, line, uploading)
        except BaseException as error:
            line.hang_up(uploading)
            if not isinstance(error, WIRE_ERRORS):
                raise
            client_failed = isinstance(body, Upload) and body.client_failed
            raise FaultError(Fault.UPLOAD_BROKEN if client_failed else fault_before_answer(error)) from error

    def target(self, below_base: str) -> str:
        target = self._prefix + self._completed(below_base)
        return target if target.startswith("/") else "/" + target

    def _head(self, method: str, target: str, headers: CIMultiDict[str]) -> bytes:
        if self._reading_proxy:
            headers.update(self._reading_proxy.headers)
        return head_bytes(f"{method} {self._origin}{self.target(target)} HTTP/1.1", headers)


def _write(
    line: UpstreamConnection, head: bytes, body: bytes | Upload, *, chunked: bool
) -> asyncio.Task[None] | None:
    """Returns the task that goes on writing, if one write does not do."""
    transport = line.transport
    if transport is None or transport.is_closing():
        raise ConnectionResetError
    if isinstance(body, Upload):
        transport.write(head)
        return asyncio.create_task(body.send(line, chunked=chunked))
    if chunked:
        body = as_chunk(body) + LAST_CHUNK
    if len(body) > _WORTH_COPYING:
        transport.writelines((head, body))
    else:
        transport.write(head + body)
    line.start_timeout()
    return None
