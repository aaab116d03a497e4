"""Request bodies: the start is read for the engine, and the rest is streamed to the upstream."""

import asyncio

from aiohttp import HttpVersion11, Payload, StreamReader, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import StreamWriter

from headway_proxy.frontends.faults import WIRE_ERRORS, Fault, FaultError

# Socket buffers take this much at once, so writing it cannot stall.
WRITE_SIZE = 64 * 1024


def invite_body(request: web.BaseRequest) -> None:
    """Answer `Expect: 100-continue` (RFC 9110 10.1.1)."""
    expects = request.headers.get("Expect", "").lower() == "100-continue"
    if expects and request.version >= HttpVersion11 and request.transport is not None:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read_start(request: web.BaseRequest, limit: int, silence: float, so_far: bytes = b"") -> bytes:
    """The whole body or, if it is longer than the limit, a start that is longer too."""
    if not so_far:
        invite_body(request)
    start = bytearray(so_far)
    while len(start) <= limit and (chunk := await _read_chunk(request.content, silence)):
        start += chunk
    return bytes(start)


async def _read_chunk(content: StreamReader, silence: float) -> bytes:
    try:
        async with asyncio.timeout(silence):
            return await content.readany()
    except (*WIRE_ERRORS, web.RequestPayloadError) as error:
        raise FaultError(Fault.UPLOAD_BROKEN) from error


class Upload(Payload):
    """A large body. aiohttp's read timeout starts only once a body is sent, so this times the sending."""

    _autoclose = True  # It owns nothing that needs closing.

    def __init__(self, start: bytes, rest: StreamReader | None, silence: float) -> None:
        super().__init__(start)
        self._start = start
        self._rest = rest
        self._silence = silence
        self.client_failed = False

    async def write(self, writer: AbstractStreamWriter) -> None:
        assert isinstance(writer, StreamWriter)
        try:
            await self._write_in_pieces(writer, self._start)
            while self._rest is not None and (chunk := await _read_chunk(self._rest, self._silence)):
                await self._write_in_pieces(writer, chunk)
        except BaseException as error:
            self.client_failed = isinstance(error, FaultError)
            # An orderly close would wait for ever to flush to an upstream that has stopped reading.
            if writer.transport is not None:
                writer.transport.abort()
            raise

    async def _write_in_pieces(self, writer: StreamWriter, data: bytes) -> None:
        """Time each piece alone, so that a slow upstream is not taken for a silent one."""
        for offset in range(0, len(data), WRITE_SIZE):
            await writer.write(data[offset : offset + WRITE_SIZE], drain=False)
            if writer.protocol.writing_paused:
                async with asyncio.timeout(self._silence):
                    await writer.drain()

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("A streamed upload cannot be read as text")
