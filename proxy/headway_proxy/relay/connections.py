"""A connection to an upstream, and the answer that is arriving on it."""

import asyncio
import logging
import select
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import ClientPayloadError, StreamReader, hdrs, web
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawRequestMessage, RawResponseMessage

from headway_proxy.relay.headers import LAST_CHUNK

MAX_FIELD_BYTES = 64 * 1024
MAX_FIELDS = 256
# Reading pauses once twice this much is unread, so a fast upstream gets one read in a turn of the loop.
_READ_AHEAD = 64 * 1024
_TIMER_RESOLUTION = 0.001


class UpstreamConnection(ResponseHandler):
    """aiohttp sets a new timer for every read. This moves a deadline, which one timer looks at when due."""

    # Both are set by the pool.
    rest: Callable[["UpstreamConnection"], None]
    let_go: Callable[[], None]

    was_reset = False
    _was_paused = False
    _deadline: float | None = None
    _alarm: asyncio.TimerHandle | None = None
    _alarm_at = 0.0
    _is_readable: Callable[[], object] = bool

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # uvloop drops what it has yet to decrypt when the socket ends, so a pause must stop the socket too.
        if set_limits := getattr(transport, "set_read_buffer_limits", None):
            set_limits(high=1, low=0)
        if (sock := transport.get_extra_info("socket")) is not None:
            self._is_readable = _readability_probe(sock.fileno())

    def expect_answer(self, method: str, silence: float) -> None:
        """With a new parser: a used one would make the last answer's trailer a header of this one."""
        self.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_timeout=silence,
            read_bufsize=_READ_AHEAD,
            max_line_size=MAX_FIELD_BYTES,
            max_field_size=MAX_FIELD_BYTES,
            max_headers=MAX_FIELDS,
        )

    def is_stale(self) -> bool:
        """Whether the upstream has closed a resting connection, though the event loop may not have seen it.

        Before a byte is written is the only time when changing connections cannot send a call twice.
        """
        # All that an idle peer says is goodbye.
        return self.should_close or not self.is_connected() or bool(self._is_readable())

    def has_unread_bytes(self) -> bool:
        return self.is_connected() and bool(self._is_readable())

    def hang_up(self, uploading: asyncio.Task[None] | None = None) -> None:
        if uploading is not None:
            uploading.cancel()
        transport = self.transport
        # An orderly close would wait for ever to flush to an upstream that has stopped reading.
        if transport is not None and not transport.is_closing() and transport.get_write_buffer_size():
            transport.abort()
        self.let_go()

    def finish_call(self, uploading: asyncio.Task[None] | None) -> None:
        """Rest, unless the upstream has gone, or answered before it had the whole request."""
        transport, is_sending = self.transport, uploading is not None and not uploading.done()
        if transport is None or is_sending or transport.get_write_buffer_size() or self._should_close:
            self.hang_up(uploading)
        else:
            self.rest(self)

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
        if self._alarm is not None:
            self._alarm.cancel()
        # On a malformed chunk aiohttp closes the connection but leaves the body's reader waiting.
        if isinstance(body, StreamReader) and not body.is_eof() and body.exception() is None:
            body.set_exception(ClientPayloadError("The connection closed before the body ended"))

    def _reschedule_timeout(self) -> None:
        if not self._read_timeout or self.transport is None:
            self._deadline = None
            return
        deadline = self._deadline = self._loop.time() + self._read_timeout
        if self._alarm is None or deadline < self._alarm_at:
            self._set_alarm(deadline)

    def _drop_timeout(self) -> None:
        self._deadline = None

    def _set_alarm(self, when: float) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm, self._alarm_at = self._loop.call_at(when, self._check_deadline), when

    def _check_deadline(self) -> None:
        self._alarm = None
        if self._deadline is None:
            return
        if self._deadline > self._loop.time() + _TIMER_RESOLUTION:
            self._set_alarm(self._deadline)
        else:
            self._on_read_timeout()


class Answer:
    """It gives its connection back to the pool as soon as the body has arrived, read or not."""

    __slots__ = ("_holds_the_line", "_uploading", "content", "headers", "line", "reason", "status")

    def __init__(
        self,
        head: RawResponseMessage,
        content: StreamReader,
        line: UpstreamConnection,
        uploading: asyncio.Task[None] | None,
    ) -> None:
        self.status, self.reason, self.headers = head.code, head.reason, head.headers
        self.content, self.line = content, line
        self._holds_the_line, self._uploading = True, uploading
        if head.code != 101:
            content.on_eof(self._release)

    def close(self) -> None:
        """Cancel the upstream's work, unless the answer is complete."""
        if self._holds_the_line:
            self._holds_the_line = False
            self.line.hang_up(self._uploading)

    def _release(self) -> None:
        if self._holds_the_line:
            self._holds_the_line = False
            self.line.finish_call(self._uploading)


def _readability_probe(descriptor: int) -> Callable[[], object]:
    if not hasattr(select, "poll"):  # Windows
        return lambda: select.select([descriptor], [], [], 0)[0]
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return lambda: poller.poll(0)


# The clients' connections. Those without a call can neither pile up nor crowd out the others.

MAX_HEAD_BYTES = 256 * 1024
FIRST_REQUEST_SECONDS = 60.0
# Longer than load balancers keep theirs (10 min at Google), so that it is they who close and no call is lost.
IDLE_SECONDS = 900.0

Connection = web.RequestHandler

_PLAIN_END = b"\r\n" + LAST_CHUNK  # Of a chunked body with no trailer.
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A malformed request is its sender's problem, and aiohttp's report quotes it, credentials and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_logger = logging.getLogger(__name__)
_logger.addFilter(_is_worth_logging)


class _BoundedConnection(Connection):
    """aiohttp bounds each field and their number, which still lets one request's headers take 16 MB."""

    _head_bytes = 0
    last_bytes = b""

    def data_received(self, data: bytes) -> None:
        self.last_bytes = (self.last_bytes + data[-len(_PLAIN_END) :])[-len(_PLAIN_END) :]
        super().data_received(data)
        awaits_headers = self._waiter is not None and not self._waiter.done()
        self._head_bytes = self._head_bytes + len(data) if awaits_headers else 0
        if self._head_bytes > MAX_HEAD_BYTES and self.transport is not None:
            self.transport.write(_HEAD_TOO_LARGE)
            self.force_close()


def may_have_trailer(request: web.BaseRequest) -> bool:
    """For a request that was read to its end. If so, its connection must not carry another.

    aiohttp's parser hides trailers, but makes the last one a header of the connection's next request.
    """
    if hdrs.TRANSFER_ENCODING not in request.headers:
        return False
    connection = request.protocol
    assert isinstance(connection, _BoundedConnection)
    # In the first two cases, the last bytes may be those of a later request.
    return (
        bool(connection._messages) or hdrs.UPGRADE in request.headers or connection.last_bytes != _PLAIN_END
    )


class Connections(web.Server):
    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], most: int) -> None:
        super().__init__(
            handle,
            handler_cancellation=True,
            auto_decompress=False,
            max_line_size=MAX_FIELD_BYTES,
            max_field_size=MAX_FIELD_BYTES,
            max_headers=MAX_FIELDS,
            keepalive_timeout=IDLE_SECONDS,  # It runs until the next request's headers are complete.
            access_log=None,
            logger=_logger,
        )
        self._most = most
        self._open: set[Connection] = set()
        self._resting: OrderedDict[Connection, asyncio.TimerHandle | None] = OrderedDict()  # Longest first.

    def __call__(self) -> Connection:
        return _BoundedConnection(self, loop=self._loop, **self._kwargs)

    def connection_made(self, handler: Connection, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._open) >= self._most and self._resting:
            self._dismiss(next(iter(self._resting)))
        self._open.add(handler)
        self._resting[handler] = self._loop.call_later(FIRST_REQUEST_SECONDS, self._dismiss, handler)

    def connection_lost(self, handler: Connection, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._forget(handler)

    def call_began(self, connection: Connection) -> None:
        if timer := self._resting.pop(connection, None):
            timer.cancel()

    def call_ended(self, connection: Connection) -> None:
        if connection in self._open:
            self._resting[connection] = None

    async def until_flushed(self) -> None:
        """Wait for slow readers to take the answers that are already written. asyncio has no event for it."""
        while any(each.transport and each.transport.get_write_buffer_size() for each in self.connections):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def _forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self.call_began(connection)

    def _dismiss(self, connection: Connection) -> None:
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
