"""Reading bodies for the engine, within bounds on each and on all together."""

import asyncio
import secrets
import zlib

from aiohttp import HttpVersion11, StreamReader, web
from msgspec.structs import replace
from multidict import CIMultiDict

from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.messages import Body, Request
from headway_proxy.relay.errors import WIRE_ERRORS, Fault, FaultError

_UNPACKED_IN_PLACE = 32 * 1024  # Compressed bytes. For fewer, a thread would cost more than it frees.


def invite_body(request: web.BaseRequest) -> None:
    """Answer `Expect: 100-continue` (RFC 9110 10.1.1)."""
    expects = request.headers.get("Expect", "").lower() == "100-continue"
    if expects and request.version >= HttpVersion11 and request.transport is not None:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read_start(request: web.BaseRequest, limit: int, read_timeout: float, so_far: bytes = b"") -> bytes:
    """The whole body or, if it is longer than the limit, a start that is longer too."""
    if not so_far:
        invite_body(request)
    pieces, size = [so_far], len(so_far)
    while size <= limit and not request.content.at_eof():
        pieces.append(await read_chunk(request.content, read_timeout))
        size += len(pieces[-1])
    return b"".join(pieces)


async def read_chunk(content: StreamReader, read_timeout: float) -> bytes:
    try:
        async with asyncio.timeout(read_timeout):
            return await content.readany()
    except (*WIRE_ERRORS, web.RequestPayloadError) as error:
        raise FaultError(Fault.UPLOAD_BROKEN) from error


def unfinished_body(start: bytes) -> Body:
    """A body whose end is unknown, and which therefore must not look like any other."""
    return Body(start, secrets.token_hex(12))


class BodyCapture:
    """Keeps the start of a body as it passes, and a checksum of all of it if that is more."""

    __slots__ = ("_crc", "_limit", "length", "start")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.start = bytearray()  # Whole chunks, up to the one that passes the limit.
        self._crc = 0
        self.length = 0

    def add(self, chunk: bytes) -> None:
        if self.length > self._limit:
            self._crc = zlib.crc32(chunk, self._crc)
        else:
            self.start += chunk
            if len(self.start) > self._limit:
                self._crc = zlib.crc32(self.start)
        self.length += len(chunk)

    def body(self) -> Body:
        checksum = f"{self.length}-{self._crc:08x}" if self.length > self._limit else None
        return Body(bytes(memoryview(self.start)[: self._limit]), checksum)


class MemoryBudget:
    """Bytes that the calls in flight share."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._taken = 0
        self._shares: dict[object, int] = {}

    @property
    def left(self) -> int:
        return self.total - self._taken

    def take(self, holder: object, size: int) -> bool:
        """Make `size` the holder's share, if that much is left. Shrinking a share always succeeds."""
        more = size - self._shares.get(holder, 0)
        if more > max(self.left, 0):
            return False
        self._shares[holder] = size
        self._taken += more
        return True

    def release(self, holder: object) -> None:
        self._taken -= self._shares.pop(holder, 0)


class Unpacker:
    """A compressed request to a model takes its decoded size of the memory that large requests share."""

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
