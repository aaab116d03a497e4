"""Request bodies: the start is read for the engine, and the rest is streamed to the upstream."""

import asyncio

from aiohttp import HttpVersion11, StreamReader, web
from aiohttp.http import StreamWriter
from msgspec.structs import replace
from multidict import CIMultiDict

from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.messages import Request
from headway_proxy.relay.capacity import MemoryBudget
from headway_proxy.relay.connections import Answer, UpstreamConnection
from headway_proxy.relay.errors import WIRE_ERRORS, Fault, FaultError, fault_during_answer
from headway_proxy.relay.headers import LAST_CHUNK, BodyCopy, unfinished_body

# A body up to this size goes out with its head, and sending it counts as the upstream's silence.
ONE_WRITE = 512 * 1024
_PIECE = 64 * 1024
_TURNS_TO_READ = 4  # Of the event loop, for it to read what has come and pass it through TLS.


def invite_body(request: web.BaseRequest) -> None:
    """Answer `Expect: 100-continue` (RFC 9110 10.1.1)."""
    expects = request.headers.get("Expect", "").lower() == "100-continue"
    if expects and request.version >= HttpVersion11 and request.transport is not None:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read_start(request: web.BaseRequest, limit: int, silence: float, so_far: bytes = b"") -> bytes:
    """The whole body or, if it is longer than the limit, a start that is longer too."""
    if not so_far:
        invite_body(request)
    pieces, size = [so_far], len(so_far)
    while size <= limit and not request.content.at_eof():
        pieces.append(await _read_chunk(request.content, silence))
        size += len(pieces[-1])
    return b"".join(pieces)


async def _read_chunk(content: StreamReader, silence: float) -> bytes:
    try:
        async with asyncio.timeout(silence):
            return await content.readany()
    except (*WIRE_ERRORS, web.RequestPayloadError) as error:
        raise FaultError(Fault.UPLOAD_BROKEN) from error


class Upload:
    """A large body. The wait for an answer is timed only once a body is sent, so this times the sending."""

    def __init__(self, start: bytes, rest: StreamReader | None, silence: float) -> None:
        self._start = start
        self._rest = rest
        self._silence = silence
        self.client_failed = False

    async def send(self, line: UpstreamConnection, *, chunked: bool) -> None:
        """A failure goes to whoever waits for the answer."""
        writer = StreamWriter(line, asyncio.get_running_loop())
        if chunked:
            writer.enable_chunking()
        try:
            await self._write_in_pieces(line, writer, self._start)
            while self._rest is not None and (chunk := await _read_chunk(self._rest, self._silence)):
                await self._write_in_pieces(line, writer, chunk)
            if chunked and line.transport is not None:
                line.transport.write(LAST_CHUNK)
        except (FaultError, *WIRE_ERRORS) as error:
            self.client_failed = isinstance(error, FaultError)
            line.set_exception(ConnectionAbortedError() if self.client_failed else error)
            if line.transport is not None:
                line.transport.abort()
        else:
            line.start_timeout()

    async def _write_in_pieces(self, line: UpstreamConnection, writer: StreamWriter, data: bytes) -> None:
        """Time each piece alone, so that a slow upstream is not taken for a silent one."""
        for offset in range(0, len(data), _PIECE):
            # An early answer must be read first: a write to an upstream that has closed would discard it.
            for _ in range(_TURNS_TO_READ):
                if line.has_unread_bytes():
                    await asyncio.sleep(0)
            await writer.write(data[offset : offset + _PIECE], drain=False)
            if writer.protocol.writing_paused:
                async with asyncio.timeout(self._silence):
                    await writer.drain()


# Reading a response body that did not arrive together with its headers.

# The most that one body moves in a turn of the event loop. A small call beside it needs several turns.


class Download:
    """Raises `FaultError` for every ending but a proper one."""

    __slots__ = ("_answer", "_copy", "_ends_by_closing", "_has_had_its_turn", "finished")

    def __init__(self, answer: Answer, copy: BodyCopy | None = None) -> None:
        """What is read is added to `copy`."""
        self._answer, self._copy = answer, copy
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
        if self._copy is not None:
            self._copy.add(chunk)
        if content.at_eof():
            if self._ends_by_closing and self._answer.line.was_reset:  # RFC 9112 8
                raise FaultError(Fault.INCOMPLETE)
            self.finished = True
        return chunk


# A compressed request to a model takes its decoded size of the memory that large requests share.

_UNPACKED_IN_PLACE = 32 * 1024  # Compressed bytes. For fewer, a thread would cost more than it frees.


class Unpacker:
    def __init__(self, buffers: MemoryBudget) -> None:
        self._buffers = buffers
        self._turn = asyncio.Lock()  # Or many could each unpack into the same room before any had taken it.

    async def plain(self, call: Request, holder: object, free: int, most: int) -> Request:
        """The call as if it had come plain, or marked as unread. Up to `free` bytes need no share."""
        packed, coding, buffers = call.body, call.headers["Content-Encoding"], self._buffers
        if most <= free or packed.unread_checksum is not None:
            return call
        async with self._turn:
            limit = min(most, max(free, buffers.left))
            if len(packed.data) > _UNPACKED_IN_PLACE:
                body = await asyncio.to_thread(decoded, packed, coding, limit)
            else:
                body = decoded(packed, coding, limit)
        size, is_whole = len(body.data), body.unread_checksum is None
        if not is_whole and size < limit:
            return call  # It is corrupt, which its protocol reports.
        if not is_whole or (size > free and not buffers.take(holder, len(packed.data) + size)):
            body = unfinished_body(body.data[:free])
        headers = CIMultiDict(call.headers)
        del headers["Content-Encoding"]
        return replace(call, headers=headers, body=body)
