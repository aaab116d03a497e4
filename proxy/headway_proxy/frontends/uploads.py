"""Request bodies: the start is read for the engine, and the rest is streamed to the upstream."""

import asyncio

from aiohttp import HttpVersion11, StreamReader, web
from aiohttp.http import StreamWriter

from headway_proxy.frontends.bodies import LAST_CHUNK
from headway_proxy.frontends.faults import WIRE_ERRORS, Fault, FaultError
from headway_proxy.frontends.lines import Line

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

    async def send(self, line: Line, *, chunked: bool) -> None:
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

    async def _write_in_pieces(self, line: Line, writer: StreamWriter, data: bytes) -> None:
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
