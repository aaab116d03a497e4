"""Bodies in passing: their chunked framing, and the bounded copy that the engine reads."""

import secrets
import zlib

from headway_proxy.messages import Body

LAST_CHUNK = b"0\r\n\r\n"


def as_chunk(data: bytes) -> bytes:
    """No bytes make no chunk, since an empty one would end the body (RFC 9112 7.1)."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def unfinished_body(start: bytes) -> Body:
    """A body whose end is unknown, and which therefore must not look like any other."""
    return Body(start, secrets.token_hex(12))


class BodyCopy:
    """Keeps the start of a body as it passes, and a checksum of all of it."""

    __slots__ = ("_crc", "_limit", "_start", "length")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._start = bytearray()
        self._crc = 0
        self.length = 0

    def add(self, chunk: bytes) -> None:
        if self.length < self._limit:
            self._start += chunk[: self._limit - self.length]
        self.length += len(chunk)
        self._crc = zlib.crc32(chunk, self._crc)

    def body(self) -> Body:
        checksum = f"{self.length}-{self._crc:08x}" if self.length > self._limit else None
        return Body(bytes(self._start), checksum)
