"""The HTTP client for one upstream. It sends what it is given, once.

aiohttp connects and parses, but there is no `ClientSession`, nor a request object for each call. What those
add (resending after a dropped connection, redirects, cookies, default headers, normalised URLs) is what a
proxy must not do, and it costs CPU on every call.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from time import monotonic

import aiohttp
from aiohttp import ClientRequest, StreamReader, hdrs
from aiohttp.http import RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from headway_proxy.config import Upstream
from headway_proxy.relay.aiohttp_internals import UpstreamConnection, upstream_connector
from headway_proxy.relay.bodies import BodyCapture, read_chunk
from headway_proxy.relay.errors import (
    WIRE_ERRORS,
    Fault,
    FaultError,
    fault_before_answer,
    fault_during_answer,
    fault_in_connecting,
)
from headway_proxy.relay.headers import LAST_CHUNK, as_chunk, head_bytes, signs_in_its_connection
from headway_proxy.relay.outbound import Egress, UnusableProxyError
from headway_proxy.relay.sigv4 import Keyring

_MOST_REGIONS = 64
_WORTH_COPYING = 32 * 1024  # A longer body is sent beside its head, not joined to it.

# Below the five seconds after which Node, uvicorn and Apache close an idle connection.
IDLE_CONNECTION_SECONDS = 4.0

# A body up to this size goes out with its head, and sending it counts towards the read timeout.
ONE_WRITE = 512 * 1024
# The most that one body moves in a turn of the event loop. A small call beside it needs several turns.
_PIECE = 64 * 1024
_TURNS_TO_READ = 4  # Of the event loop, for it to read what has come and pass it through TLS.


class UpstreamClient:
    def __init__(self, upstream: Upstream, pool: Pool, egress: Egress) -> None:
        self.base = URL(upstream.url)
        self.host = self.base.host_port_subcomponent or ""
        self.read_timeout, self.protocol = upstream.timeout, upstream.protocol
        self._prefix, self._completed = self.base.raw_path.rstrip("/"), upstream.completed
        self.diverted, self._relocated = upstream.diverted, upstream.relocated
        self._client_at = lru_cache(_MOST_REGIONS)(
            lambda url: UpstreamClient(upstream.model_copy(update={"url": url}), pool, egress)
        )
        self.keyring = Keyring(upstream.other_variables())
        self._connect_timeout = aiohttp.ClientTimeout(connect=upstream.connect_timeout)
        self._pool = pool
        try:
            proxy, self._is_proxy_usable = egress.proxy_for(self.base), True
        except UnusableProxyError:
            proxy, self._is_proxy_usable = None, False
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

    async def send(
        self,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes | Upload,
        on_connect: Callable[[], object],
    ) -> UpstreamResponse:
        """Send a request for a target below the base URL. `headers` are final, framing included."""
        if not self._is_proxy_usable:
            raise FaultError(Fault.UNUSABLE_PROXY)
        head = self._head(method, target, headers)
        try:
            if (connection := self._pool.reuse(self._route)) is None:
                connection = await self._pool.connect(self._route, self._connect_timeout)
        except WIRE_ERRORS as error:
            raise FaultError(fault_in_connecting(error, proxied=self._proxy is not None)) from error
        on_connect()
        uploading = None
        try:
            connection.expect_answer(method, self.read_timeout)
            uploading = _write(connection, head, body, chunked=hdrs.TRANSFER_ENCODING in headers)
            message, content = await connection.read()
            while 100 <= message.code < 200 and message.code != 101:
                if uploading is None or uploading.done():
                    connection.start_timeout()  # aiohttp stops timing at the end of any message.
                message, content = await connection.read()
            if message.code == 407 and self._reading_proxy:
                raise FaultError(Fault.PROXY_LOGIN)
            if message.code != 401 and signs_in_its_connection(headers):
                connection.force_close()  # Once the answer is read, since callers share connections.
            return UpstreamResponse(message, content, connection, uploading)
        except BaseException as error:
            connection.discard(uploading)
            if not isinstance(error, WIRE_ERRORS):
                raise
            client_failed = isinstance(body, Upload) and body.client_failed
            raise FaultError(Fault.UPLOAD_BROKEN if client_failed else fault_before_answer(error)) from error

    def for_call(self, path: str, headers: Mapping[str, str]) -> UpstreamClient:
        """Itself, unless its host depends on the call. Raises `LookupError` if that cannot be told."""
        url = self._relocated(path, headers)
        return self if url is None else self._client_at(url)

    def target(self, below_base: str) -> str:
        target = self._prefix + self._completed(below_base)
        return target if target.startswith("/") else "/" + target

    def _head(self, method: str, target: str, headers: CIMultiDict[str]) -> bytes:
        if self._reading_proxy:
            headers.update(self._reading_proxy.headers)
        return head_bytes(f"{method} {self._origin}{self.target(target)} HTTP/1.1", headers)


class Pool:
    """Idle connections to upstreams. It outlives a reload, so no call in flight loses its connection.

    A route is a request that is never sent: it says where to connect, and how.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._connector = upstream_connector()
        self._idle: defaultdict[ClientRequest, deque[tuple[UpstreamConnection, float]]] = defaultdict(deque)
        self._sweep: asyncio.TimerHandle | None = None

    def reuse(self, route: ClientRequest) -> UpstreamConnection | None:
        """The one that was used last, so that those left over from a burst run out."""
        connections = self._idle.get(route)
        while connections:
            connection, until = connections.pop()
            if monotonic() < until and not connection.is_stale():
                return connection
            connection.discard()
        return None

    async def connect(self, route: ClientRequest, timeout: aiohttp.ClientTimeout) -> UpstreamConnection:  # noqa: ASYNC109
        handle = await self._connector.connect(route, [], timeout)
        connection = handle.protocol
        assert isinstance(connection, UpstreamConnection)
        connection.disconnect, connection.release = handle.close, partial(self._release, route)
        return connection

    async def close(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        while self._idle:
            for connection, _ in self._idle.popitem()[1]:
                connection.discard()
        await self._connector.close()

    def _release(self, route: ClientRequest, connection: UpstreamConnection) -> None:
        self._idle[route].append((connection, monotonic() + IDLE_CONNECTION_SECONDS))
        if self._sweep is None:
            self._sweep = self._loop.call_later(IDLE_CONNECTION_SECONDS, self._close_the_idle)

    def _close_the_idle(self) -> None:
        for route, connections in list(self._idle.items()):
            while connections and connections[0][1] <= monotonic():
                connections.popleft()[0].discard()
            if not connections:
                del self._idle[route]
        self._sweep = None
        if self._idle:
            self._sweep = self._loop.call_later(IDLE_CONNECTION_SECONDS, self._close_the_idle)


class UpstreamResponse:
    """It gives its connection back to the pool as soon as the body has arrived, read or not."""

    __slots__ = ("_is_in_use", "_uploading", "connection", "content", "headers", "reason", "status")

    def __init__(
        self,
        head: RawResponseMessage,
        content: StreamReader,
        connection: UpstreamConnection,
        uploading: asyncio.Task[None] | None,
    ) -> None:
        self.status, self.reason, self.headers = head.code, head.reason, head.headers
        self.content, self.connection = content, connection
        self._is_in_use, self._uploading = True, uploading
        if head.code != 101:
            content.on_eof(self._release)

    def close(self) -> None:
        """Cancel the upstream's work, unless the answer is complete."""
        if self._is_in_use:
            self._is_in_use = False
            self.connection.discard(self._uploading)

    def _release(self) -> None:
        if self._is_in_use:
            self._is_in_use = False
            self.connection.finish_call(self._uploading)


class Upload:
    """A large body. The wait for an answer is timed only once a body is sent, so this times the sending."""

    def __init__(self, start: bytes, rest: StreamReader | None, read_timeout: float) -> None:
        self.start = start
        self._rest = rest
        self._read_timeout = read_timeout
        self.client_failed = False

    async def send(self, connection: UpstreamConnection, *, chunked: bool) -> None:
        """A failure goes to whoever waits for the answer."""
        writer = StreamWriter(connection, asyncio.get_running_loop())
        if chunked:
            writer.enable_chunking()
        try:
            await self._write_in_pieces(connection, writer, self.start)
            while self._rest is not None and (chunk := await read_chunk(self._rest, self._read_timeout)):
                await self._write_in_pieces(connection, writer, chunk)
            if chunked and connection.transport is not None:
                connection.transport.write(LAST_CHUNK)
        except (FaultError, *WIRE_ERRORS) as error:
            self.client_failed = isinstance(error, FaultError)
            connection.set_exception(ConnectionAbortedError() if self.client_failed else error)
            if connection.transport is not None:
                connection.transport.abort()
        else:
            connection.start_timeout()

    async def _write_in_pieces(
        self, connection: UpstreamConnection, writer: StreamWriter, data: bytes
    ) -> None:
        """Time each piece alone, so that a slow upstream is not taken for a silent one."""
        for offset in range(0, len(data), _PIECE):
            # An early answer must be read first: a write to an upstream that has closed would discard it.
            for _ in range(_TURNS_TO_READ):
                if connection.has_unread_bytes():
                    await asyncio.sleep(0)
            await writer.write(data[offset : offset + _PIECE], drain=False)
            if writer.protocol.writing_paused:
                async with asyncio.timeout(self._read_timeout):
                    await writer.drain()


class Download:
    """A body that did not arrive with its headers. Every ending but a proper one raises `FaultError`."""

    __slots__ = ("_answer", "_capture", "_ends_by_closing", "_has_had_its_turn", "finished")

    def __init__(self, answer: UpstreamResponse, capture: BodyCapture | None = None) -> None:
        """What is read is added to `capture`."""
        self._answer, self._capture = answer, capture
        self._ends_by_closing = not (
            "Content-Length" in answer.headers or "Transfer-Encoding" in answer.headers
        )
        self._has_had_its_turn = False
        self.finished = False

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        if self._has_had_its_turn:
            await asyncio.sleep(0)
        content = self._answer.content
        try:
            chunk = await content.read(_PIECE)
        except WIRE_ERRORS as error:
            raise FaultError(fault_during_answer(error)) from error
        self._has_had_its_turn = len(chunk) == _PIECE
        if self._capture is not None:
            self._capture.add(chunk)
        if content.at_eof():
            if self._ends_by_closing and self._answer.connection.was_reset:  # RFC 9112 8
                raise FaultError(Fault.INCOMPLETE)
            self.finished = True
        return chunk


def _write(
    connection: UpstreamConnection, head: bytes, body: bytes | Upload, *, chunked: bool
) -> asyncio.Task[None] | None:
    """Returns the task that goes on writing, if one write does not do."""
    transport = connection.transport
    if transport is None or transport.is_closing():
        raise ConnectionResetError
    if isinstance(body, Upload):
        transport.write(head)
        return asyncio.create_task(body.send(connection, chunked=chunked))
    if chunked:
        body = as_chunk(body) + LAST_CHUNK
    if len(body) > _WORTH_COPYING:
        transport.writelines((head, body))
    else:
        transport.write(head + body)
    connection.start_timeout()
    return None
