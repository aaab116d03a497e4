"""A connection to an upstream, and the answer that is arriving on it."""

import asyncio
import select
from collections.abc import Callable

from aiohttp import ClientPayloadError, StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawResponseMessage

MAX_FIELD_BYTES = 64 * 1024
MAX_FIELDS = 256
# Reading pauses once twice this much is unread, so a fast upstream gets one read in a turn of the loop.
_READ_AHEAD = 64 * 1024
_TIMER_RESOLUTION = 0.001


class Line(ResponseHandler):
    """aiohttp sets a new timer for every read. This moves a deadline, which one timer looks at when due."""

    # Both are set by the pool.
    rest: Callable[["Line"], None]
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
        line: Line,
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
