"""Client and upstream connections, built on parts of aiohttp that are not public.

No other module touches those parts, so this is the one to check when aiohttp's pin is raised.
"""

from __future__ import annotations

import asyncio
import logging
import select
import socket
import struct
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import (
    ClientPayloadError,
    HttpVersion11,
    StreamReader,
    TCPConnector,
    WebSocketError,
    WSMsgType,
    hdrs,
    web,
)
from aiohttp._websocket.reader import WebSocketDataQueue
from aiohttp.abc import AbstractStreamWriter
from aiohttp.base_protocol import BaseProtocol
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import (
    HttpProcessingError,
    RawRequestMessage,
    WebSocketReader,
    WebSocketWriter,
)
from aiohttp.streams import EMPTY_PAYLOAD
from multidict import CIMultiDict

from headway_proxy.relay.headers import LAST_CHUNK, as_chunk, head_bytes, may_have_body

_MAX_FIELD_BYTES = 64 * 1024
_MAX_FIELDS = 256
# Reading pauses once twice this much is unread, so a fast upstream gets one read in a turn of the loop.
_READ_AHEAD = 64 * 1024
_TIMER_RESOLUTION = 0.001

MAX_HEAD_BYTES = 256 * 1024
FIRST_REQUEST_SECONDS = 60.0
# Longer than load balancers keep theirs (10 min at Google), so that it is they who close and no call is lost.
IDLE_SECONDS = 900.0

_PLAIN_END = b"\r\n" + LAST_CHUNK  # Of a chunked body with no trailer.
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)

_log = logging.getLogger(__name__)


class Connections(web.Server):
    """The clients' connections. Those without a call can neither pile up nor crowd out the others."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], most: int) -> None:
        super().__init__(
            handle,
            handler_cancellation=True,
            auto_decompress=False,
            max_line_size=_MAX_FIELD_BYTES,
            max_field_size=_MAX_FIELD_BYTES,
            max_headers=_MAX_FIELDS,
            keepalive_timeout=IDLE_SECONDS,  # It runs until the next request's headers are complete.
            access_log=None,
            logger=_log,
        )
        _log.addFilter(_is_worth_logging)
        self._most = most
        self._open: set[web.RequestHandler] = set()
        # Longest idle first.
        self._idle: OrderedDict[web.RequestHandler, asyncio.TimerHandle | None] = OrderedDict()

    def __call__(self) -> web.RequestHandler:
        return _BoundedConnection(self, loop=self._loop, **self._kwargs)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._open) >= self._most and self._idle:
            self._drop(next(iter(self._idle)))
        self._open.add(handler)
        self._idle[handler] = self._loop.call_later(FIRST_REQUEST_SECONDS, self._drop, handler)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._forget(handler)

    def call_began(self, connection: web.RequestHandler) -> None:
        if timer := self._idle.pop(connection, None):
            timer.cancel()

    def call_ended(self, connection: web.RequestHandler) -> None:
        if connection in self._open:
            self._idle[connection] = None

    async def until_flushed(self) -> None:
        """Wait for slow readers to take the answers that are already written. asyncio has no event for it."""
        while any(each.transport and each.transport.get_write_buffer_size() for each in self.connections):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def _forget(self, connection: web.RequestHandler) -> None:
        self._open.discard(connection)
        self.call_began(connection)

    def _drop(self, connection: web.RequestHandler) -> None:
        self._forget(connection)
        if connection.transport is not None:
            connection.transport.abort()  # Closing would wait for a client that does not read.


class BoundedRunner(web.AppRunner):
    """Serves an application under the same bounds."""

    def __init__(self, app: web.Application, most: int, shutdown_timeout: float) -> None:
        super().__init__(app, shutdown_timeout=shutdown_timeout)
        self._most = most

    async def _make_server(self) -> web.Server:
        unbounded = await super()._make_server()

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            connections.call_began(request.protocol)
            try:
                return await unbounded.request_handler(request)
            finally:
                connections.call_ended(request.protocol)

        def make_request(message: RawRequestMessage, *rest: Any) -> web.BaseRequest:
            if message.chunked:  # It may have a trailer, and few such requests come here.
                message = message._replace(should_close=True)
            return unbounded.request_factory(message, *rest)

        connections = Connections(handle, self._most)
        connections.request_factory = make_request
        return connections


class VerbatimResponse(web.StreamResponse):
    """It adds only framing, where aiohttp's own responses add Server, Date and Content-Type.

    Returned from a handler, it goes out in one write. To stream, call `start` and then `write_now`.
    """

    write_timeout = 60.0  # Seconds that the client may take to read what has been written.
    _request: web.BaseRequest | None = None
    _unsent_head = b""
    _reusable = True
    _ends_by_closing = False

    def __init__(self, status: int, phrase: str | None, headers: CIMultiDict[str], body: bytes = b"") -> None:
        """It keeps `headers`, and adds to them."""
        super().__init__(status=status, reason=phrase, _real_headers=headers)
        self._whole_body = body

    @property
    def keep_alive(self) -> bool:
        return self._reusable

    def force_close(self) -> None:
        self._reusable = False

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter:
        if self._request is None:
            self._request, self._client = request, request.protocol
            self._frame(request)
            self._unsent_head = head_bytes(f"HTTP/1.1 {self._status} {self._reason}", self._headers)
        return request.writer

    def _frame(self, request: web.BaseRequest) -> None:
        headers = self._headers
        modern = request.version >= HttpVersion11
        if request.method == "HEAD" or not may_have_body(self._status):
            self._whole_body = b""
        elif hdrs.CONTENT_LENGTH not in headers:
            if modern:
                headers[hdrs.TRANSFER_ENCODING] = "chunked"
                self._chunked = True
            else:
                self._ends_by_closing = True
        assert isinstance(self._client, _BoundedConnection)
        # After an unread request body, nobody knows where the next request starts.
        is_spoiled = not request.content.is_eof() or self._client.may_have_trailer(request)
        if self._ends_by_closing or not request.keep_alive or is_spoiled:
            self._reusable = False
        if not self._reusable:
            headers.setdefault(hdrs.CONNECTION, "close")
        elif not modern:
            headers[hdrs.CONNECTION] = "keep-alive"

    async def start(self, request: web.BaseRequest) -> None:
        """Send the headers now, ahead of any body."""
        writer = await self.prepare(request)
        head, self._unsent_head = self._unsent_head, b""
        writer.output_size += len(head)  # So that aiohttp never adds an error page of its own.
        self._send(head)

    def write_now(self, data: bytes) -> bool:
        """Returns whether the client has fallen behind, in which case `until_read` must be awaited."""
        return bool(data) and self._send(as_chunk(data) if self._chunked else data)

    async def write_eof(self, data: bytes = b"") -> None:
        if self._eof_sent:
            return
        self._eof_sent, data = True, data or self._whole_body
        rest = self._unsent_head + (as_chunk(data) + LAST_CHUNK if self._chunked else data)
        if rest and self._send(rest):
            await self.until_read()

    async def until_read(self) -> None:
        assert self._request is not None
        try:
            async with asyncio.timeout(self.write_timeout):
                await self._request.writer.drain()
        except TimeoutError:
            self.cut(self._request)
            raise ConnectionAbortedError from None

    def _send(self, data: bytes) -> bool:
        transport = self._client.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        transport.write(data)
        return self._client.writing_paused

    def cut(self, request: web.BaseRequest) -> None:
        """End a response that has begun, in such a way that the client cannot take it for whole."""
        self._reusable = False
        transport = request.transport
        if transport is None:
            return
        if self._ends_by_closing:
            # An orderly close is how this body would end, so only a reset says otherwise.
            with suppress(OSError, AttributeError):
                no_linger = struct.pack("ii", 1, 0)
                transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.abort()
        elif request.protocol.writing_paused:
            transport.abort()  # Closing would wait for a reader that may never come back.
        else:
            transport.close()


def upstream_connector() -> TCPConnector:
    """It opens `UpstreamConnection`s, without bound: the proxy caps calls itself, and never queues them."""
    connector = TCPConnector(limit=0)
    connector._factory = partial(UpstreamConnection, loop=asyncio.get_running_loop())  # type: ignore[assignment]
    return connector


class UpstreamConnection(ResponseHandler):
    """A connection to an upstream, which carries one call at a time.

    aiohttp sets a new timer for every read. This moves a deadline, which one timer looks at when due.
    """

    # Both are set by the pool.
    release: Callable[[UpstreamConnection], None]
    disconnect: Callable[[], None]

    was_reset = False
    _was_paused = False
    _deadline: float | None = None
    _deadline_timer: asyncio.TimerHandle | None = None
    _due_at = 0.0
    _is_readable: Callable[[], object] = bool

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # uvloop drops what it has yet to decrypt when the socket ends, so a pause must stop the socket too.
        if set_limits := getattr(transport, "set_read_buffer_limits", None):
            set_limits(high=1, low=0)
        if (sock := transport.get_extra_info("socket")) is not None:
            self._is_readable = _readability_probe(sock.fileno())

    def expect_answer(self, method: str, read_timeout: float) -> None:
        """With a new parser: a used one would make the last answer's trailer a header of this one."""
        self.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_timeout=read_timeout,
            read_bufsize=_READ_AHEAD,
            max_line_size=_MAX_FIELD_BYTES,
            max_field_size=_MAX_FIELD_BYTES,
            max_headers=_MAX_FIELDS,
        )

    def is_stale(self) -> bool:
        """Whether the upstream has closed an idle connection, though the event loop may not have seen it.

        Before a byte is written is the only time when changing connections cannot send a call twice.
        """
        # All that an idle peer says is goodbye.
        return self.should_close or not self.is_connected() or bool(self._is_readable())

    def has_unread_bytes(self) -> bool:
        return self.is_connected() and bool(self._is_readable())

    def discard(self, uploading: asyncio.Task[None] | None = None) -> None:
        if uploading is not None:
            uploading.cancel()
        transport = self.transport
        # An orderly close would wait for ever to flush to an upstream that has stopped reading.
        if transport is not None and not transport.is_closing() and transport.get_write_buffer_size():
            transport.abort()
        self.disconnect()

    def finish_call(self, uploading: asyncio.Task[None] | None) -> None:
        """Go back to the pool, unless the upstream has gone, or answered before it had the whole request."""
        transport, is_sending = self.transport, uploading is not None and not uploading.done()
        if transport is None or is_sending or transport.get_write_buffer_size() or self._should_close:
            self.discard(uploading)
        else:
            self.release(self)

    def upgrade(self, parser: Any, queue: Any = EMPTY_PAYLOAD) -> None:
        """Frames may have arrived right behind the handshake, and aiohttp gives them up only to a parser."""
        self.read_timeout = None
        self.set_parser(parser, queue)

    def pause_reading(self) -> None:
        self._was_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # The body's reader asks after every chunk. Only a parser that was once paused can hold bytes back.
        if self._was_paused:
            super().resume_reading(resume_parser)

    def connection_lost(self, exc: BaseException | None) -> None:
        body, self.was_reset = self._payload, exc is not None
        super().connection_lost(exc)
        if self._deadline_timer is not None:
            self._deadline_timer.cancel()
        # On a malformed chunk aiohttp closes the connection but leaves the body's reader waiting.
        if isinstance(body, StreamReader) and not body.is_eof() and body.exception() is None:
            body.set_exception(ClientPayloadError("The connection closed before the body ended"))

    def _reschedule_timeout(self) -> None:
        if not self._read_timeout or self.transport is None:
            self._deadline = None
            return
        deadline = self._deadline = self._loop.time() + self._read_timeout
        if self._deadline_timer is None or deadline < self._due_at:
            self._set_deadline_timer(deadline)

    def _drop_timeout(self) -> None:
        self._deadline = None

    def _set_deadline_timer(self, when: float) -> None:
        if self._deadline_timer is not None:
            self._deadline_timer.cancel()
        self._deadline_timer, self._due_at = self._loop.call_at(when, self._check_deadline), when

    def _check_deadline(self) -> None:
        self._deadline_timer = None
        if self._deadline is None:
            return
        if self._deadline > self._loop.time() + _TIMER_RESOLUTION:
            self._set_deadline_timer(self._deadline)
        else:
            self._on_read_timeout()


class FrameSocket:
    """One end of an upgraded connection, read and written as WebSocket messages."""

    def __init__(self, protocol: BaseProtocol, limit: int, *, use_mask: bool) -> None:
        if protocol.transport is None:
            raise ConnectionResetError
        self.queue = WebSocketDataQueue(protocol, _READ_AHEAD, loop=asyncio.get_running_loop())
        self.reader = WebSocketReader(self.queue, limit, compress=False, decode_text=False)
        self.writer = WebSocketWriter(protocol, protocol.transport, use_mask=use_mask)

    async def receive(self) -> tuple[bytes, WSMsgType]:
        try:
            message = await self.queue.read()
        except WebSocketError as error:
            await self.writer.close(error.code, str(error))
            raise
        if message.type != WSMsgType.CLOSE:
            return bytes(message.data), message.type
        payload = message.data.to_bytes(2) + (message.extra or "").encode() if message.data else b""
        return payload, message.type


def _readability_probe(descriptor: int) -> Callable[[], object]:
    if not hasattr(select, "poll"):  # Windows
        return lambda: select.select([descriptor], [], [], 0)[0]
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return lambda: poller.poll(0)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A malformed request is its sender's problem, and aiohttp's report quotes it, credentials and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


class _BoundedConnection(web.RequestHandler):
    """aiohttp bounds each field and their number, which still lets one request's headers take 16 MB."""

    _head_bytes = 0
    _last_bytes = b""

    def data_received(self, data: bytes) -> None:
        self._last_bytes = (self._last_bytes + data[-len(_PLAIN_END) :])[-len(_PLAIN_END) :]
        super().data_received(data)
        awaits_headers = self._waiter is not None and not self._waiter.done()
        self._head_bytes = self._head_bytes + len(data) if awaits_headers else 0
        if self._head_bytes > MAX_HEAD_BYTES and self.transport is not None:
            self.transport.write(_HEAD_TOO_LARGE)
            self.force_close()

    def may_have_trailer(self, request: web.BaseRequest) -> bool:
        """For a request that was read to its end. If so, the connection must not carry another.

        aiohttp's parser hides trailers, but makes the last one a header of the connection's next request.
        """
        if hdrs.TRANSFER_ENCODING not in request.headers:
            return False
        # In the first two cases, the last bytes may be those of a later request.
        return bool(self._messages) or hdrs.UPGRADE in request.headers or self._last_bytes != _PLAIN_END
