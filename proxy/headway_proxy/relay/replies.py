"""Writing responses. aiohttp's own classes add Server, Date and Content-Type; these add only framing."""

import asyncio
import socket
import struct
from contextlib import suppress
from email.utils import formatdate

from aiohttp import HttpVersion11, hdrs, web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from headway_proxy.protocols.messages import Reply
from headway_proxy.protocols.refusals import for_aws_callers
from headway_proxy.relay.connections import may_have_trailer
from headway_proxy.relay.headers import LAST_CHUNK, as_chunk, head_bytes


def to_response(reply: Reply, request: web.BaseRequest) -> web.StreamResponse:
    reply = for_aws_callers(reply, request.headers, request.raw_path)
    headers = CIMultiDict(reply.headers)
    headers.setdefault(hdrs.DATE, formatdate(usegmt=True))  # RFC 9110 6.6.1
    if may_have_body(reply.status):
        headers[hdrs.CONTENT_LENGTH] = str(len(reply.body))
    return VerbatimResponse(reply.status, reply.phrase, headers, reply.body)


def may_have_body(status: int) -> bool:
    return status >= 200 and status not in (204, 304)  # RFC 9112 6.3


class VerbatimResponse(web.StreamResponse):
    """Returned from a handler, it goes out in one write. To stream, call `start` and then `write_now`."""

    patience = 60.0  # Seconds that the client may take to read what has been written.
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
        # After an unread request body, nobody knows where the next request starts.
        is_spoiled = not request.content.is_eof() or may_have_trailer(request)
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
            async with asyncio.timeout(self.patience):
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
