"""Undo a body's content encoding, for reading only and within a bound."""

import struct
import sys
import zlib
from collections.abc import Callable

import brotli

from headway_proxy.protocols.messages import Body

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_ANY_HEADER = 32 + zlib.MAX_WBITS
_MOST_LAYERS = 3
_FLUSH = b"\x00\x00\xff\xff"  # An empty stored block (RFC 1951 3.2.4).

_Decompress = Callable[[bytes, int], bytes]


def decoded(body: Body, content_encoding: str, limit: int) -> Body:
    """What cannot be decoded whole within `limit` bytes comes back marked as unread."""
    if not content_encoding or not body.data:
        return body
    codings = [
        coding for coding in content_encoding.lower().replace(",", " ").split() if coding != "identity"
    ]
    data, whole = body.data, len(codings) <= _MOST_LAYERS
    for coding in reversed(codings[:_MOST_LAYERS]):
        try:
            data, finished = _DECODERS[coding](data, limit + 1)
        except (KeyError, zlib.error, brotli.error, zstd.ZstdError):
            data, finished = b"", False
        whole = whole and finished and len(data) <= limit
    if whole or body.unread_checksum is not None:
        return Body(data[:limit], body.unread_checksum)
    return Body(data[:limit], f"{len(body.data)}:{zlib.crc32(body.data)}")


class StreamDecoder:
    """Decodes a body chunk by chunk. A chunk that is corrupt, or grows past the limit, raises."""

    def __init__(self, decompress: _Decompress, limit: int) -> None:
        self._decompress, self._limit = decompress, limit

    @classmethod
    def for_encoding(cls, content_encoding: str, limit: int) -> "StreamDecoder | None":
        """None if there is nothing to decode. Raises `LookupError` for what it cannot decode."""
        coding = content_encoding.strip().lower()
        if coding in ("gzip", "x-gzip"):
            return _GzipDecoder(_STREAM_DECODERS[coding](), limit)
        return None if coding in ("", "identity") else cls(_STREAM_DECODERS[coding](), limit)

    def decode(self, chunk: bytes) -> bytes:
        plain = self._decompress(chunk, self._limit) if chunk else b""
        if len(plain) >= self._limit:
            raise ValueError("one chunk of a stream decodes to more than the limit")
        return plain

    def ending(self, offset: int, kept: bytes, added: bytes) -> bytes | None:
        """What ends the body in place of the latest chunk, if it can be ended there.

        `kept` is what is still wanted of the decoded body, from `offset` on, and `added` follows it.
        """
        return None


class _GzipDecoder(StreamDecoder):
    """A server that streams flushes after each event, and there another encoder can take over."""

    _crc = _size = 0
    _is_flushed = False
    # The latest chunk up to its first flush, and both counts there.
    _last_flush: tuple[bytes, int, int] | None = None

    def decode(self, chunk: bytes) -> bytes:
        head, flush, tail = (b"", b"", chunk) if self._is_flushed else chunk.partition(_FLUSH)
        plain = self._counted(head + flush)
        self._last_flush = (head + flush, self._crc, self._size) if flush or self._is_flushed else None
        self._is_flushed = chunk.endswith(_FLUSH)
        return plain + self._counted(tail)

    def ending(self, offset: int, kept: bytes, added: bytes) -> bytes | None:
        if self._last_flush is None:
            return None
        head, crc, size = self._last_flush
        if not 0 <= size - offset <= len(kept):
            return None
        rest = kept[size - offset :] + added
        trailer = struct.pack("<II", zlib.crc32(rest, crc), (size + len(rest)) % 2**32)  # RFC 1952 2.3
        return head + zlib.compress(rest, wbits=-zlib.MAX_WBITS) + trailer

    def _counted(self, data: bytes) -> bytes:
        plain = super().decode(data)
        self._crc, self._size = zlib.crc32(plain, self._crc), self._size + len(plain)
        return plain


def _brotli_stream() -> _Decompress:
    decoder = brotli.Decompressor()
    return lambda chunk, limit: bytes(decoder.process(chunk, output_buffer_limit=limit))


def _zstd_stream() -> _Decompress:
    decoder = zstd.ZstdDecompressor()

    def decompress(chunk: bytes, limit: int) -> bytes:
        nonlocal decoder
        plain = bytearray()
        while chunk and len(plain) < limit:  # A stream may be many frames.
            plain += decoder.decompress(chunk, limit)
            chunk = decoder.unused_data
            if decoder.eof:
                decoder = zstd.ZstdDecompressor()
        return bytes(plain)

    return decompress


def _inflate(data: bytes, limit: int, window_bits: int = _ANY_HEADER) -> tuple[bytes, bool]:
    decoder = zlib.decompressobj(window_bits)
    return decoder.decompress(data, limit), decoder.eof and not decoder.unused_data


def _inflate_any(data: bytes, limit: int) -> tuple[bytes, bool]:
    try:
        return _inflate(data, limit)
    except zlib.error:
        # Some servers leave out the wrapper (RFC 9110 8.4.1.2).
        return _inflate(data, limit, -zlib.MAX_WBITS)


def _unbrotli(data: bytes, limit: int) -> tuple[bytes, bool]:
    decoder = brotli.Decompressor()
    return decoder.process(data, output_buffer_limit=limit), decoder.is_finished()


def _unzstd(data: bytes, limit: int) -> tuple[bytes, bool]:
    decoder = zstd.ZstdDecompressor()
    return decoder.decompress(data, limit), decoder.eof and not decoder.unused_data


_DECODERS: dict[str, Callable[[bytes, int], tuple[bytes, bool]]] = {
    "gzip": _inflate,
    "x-gzip": _inflate,
    "deflate": _inflate_any,
    "br": _unbrotli,
    "zstd": _unzstd,
}
_STREAM_DECODERS: dict[str, Callable[[], _Decompress]] = {
    **dict.fromkeys(("gzip", "x-gzip", "deflate"), lambda: zlib.decompressobj(_ANY_HEADER).decompress),
    "br": _brotli_stream,
    "zstd": _zstd_stream,
}
