"""Writing responses. aiohttp's own classes add Server, Date and Content-Type; these add only framing."""

import re
import socket
import struct
from contextlib import suppress
from email.utils import formatdate

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from headway_proxy.messages import Reply

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def to_response(reply: Reply) -> web.StreamResponse:
    headers = CIMultiDict(reply.headers)
    headers.setdefault("Date", formatdate(usegmt=True))  # RFC 9110 6.6.1
    if may_have_body(reply.status):
        headers["Content-Length"] = str(len(reply.body))
    return VerbatimResponse(reply.status, reply.phrase, headers, reply.body)


def may_have_body(status: int) -> bool:
    return status >= 200 and status not in (204, 304)  # RFC 9112 6.3


class VerbatimResponse(web.StreamResponse):
    """Returned from a handler, it goes out in one write. To stream, call `start` and then `write_now`."""

    _writer: AbstractStreamWriter | None = None
    _reusable = True
    _ends_by_closing = False

    def __init__(self, status: int, phrase: str | None, headers: CIMultiDict[str], body: bytes = b"") -> None:
        super().__init__(status=status, reason=phrase, headers=headers)
        self._whole_body = body

    @property
    def keep_alive(self) -> bool:
        return self._reusable

    def force_close(self) -> None:
        self._reusable = False

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter:
        if self._writer is not None:
            return self._writer
        writer = self._writer = request.writer
        self._frame(request, writer)
        status_line = f"HTTP/1.1 {self.status} {self.reason}"
        try:
            await writer.write_headers(status_line, self.headers)
        except ValueError:
            # Control characters become spaces (RFC 9110 5.5), rather than cost the client its answer.
            cleaned = CIMultiDict((_clean(name), _clean(value)) for name, value in self.headers.items())
            await writer.write_headers(_clean(status_line), cleaned)
        return writer

    def _frame(self, request: web.BaseRequest, writer: AbstractStreamWriter) -> None:
        headers = self.headers
        modern = request.version >= HttpVersion11
        if request.method == "HEAD" or not may_have_body(self.status):
            self._whole_body = b""
        elif "Content-Length" not in headers:
            if modern:
                headers["Transfer-Encoding"] = "chunked"
                writer.enable_chunking()
                self._chunked = True
            else:
                self._ends_by_closing = True
        # After an unread request body, nobody knows where the next request starts.
        if self._ends_by_closing or not request.keep_alive or not request.content.is_eof():
            self._reusable = False
        if not self._reusable:
            headers.setdefault("Connection", "close")
        elif not modern:
            headers["Connection"] = "keep-alive"

    async def start(self, request: web.BaseRequest) -> None:
        """Send the headers now, ahead of any body."""
        self._client = request.protocol
        (await self.prepare(request)).send_headers()

    def write_now(self, data: bytes) -> bool:
        """Returns whether the client has fallen behind, in which case the request's writer must drain."""
        if not data:
            return False
        transport = self._client.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
        return self._client.writing_paused

    async def write_eof(self, data: bytes = b"") -> None:
        assert self._writer is not None
        await self._writer.write_eof(data or self._whole_body)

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


def _clean(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(" ", text)
