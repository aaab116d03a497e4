"""AWS's binary event stream, `application/vnd.amazon.eventstream`.

A frame is its length, the length of its headers and a CRC-32 of those two; then the headers, the payload,
and a CRC-32 of all before it.
"""

import struct
from collections.abc import Mapping
from zlib import crc32

from msgspec import Struct

MEDIA_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_STRING = 7
# By a header's type. Those that are missing, bytes and strings, state their own length.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Frame(Struct, frozen=True, gc=False):
    raw: bytes
    headers: Mapping[bytes, bytes] | None = None  # None for bytes that are corrupt, or too many to read.
    payload: bytes = b""


class FrameSplitter:
    """The frames that it gives, and then `rest()`, add up to exactly the bytes that it was fed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._skip = 0  # What is left of a frame that is over the limit.
        self._is_corrupt = False  # Nothing marks the start of a frame, so there is no way back.

    def feed(self, chunk: bytes) -> list[Frame]:
        buffer, frames = self._buffer, []
        buffer += chunk
        while buffer:
            if self._is_corrupt or self._skip:
                size = len(buffer) if self._is_corrupt else min(self._skip, len(buffer))
                self._skip = max(self._skip - size, 0)
                frames.append(Frame(self._take(size)))
                continue
            if len(buffer) < _PRELUDE.size:
                break
            length, header_length, checksum = _PRELUDE.unpack_from(buffer)
            if checksum != crc32(buffer[:8]) or length < _PRELUDE.size + header_length + _CHECKSUM_BYTES:
                self._is_corrupt = True
            elif length > self._limit:
                self._skip = length
            elif len(buffer) < length:
                break
            else:
                frames.append(_read_frame(self._take(length), _PRELUDE.size + header_length))
        return frames

    def rest(self) -> bytes:
        """Take the start of a frame that has not ended."""
        return self._take(len(self._buffer))

    def _take(self, size: int) -> bytes:
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken


def event_frame(event_type: str, payload: bytes) -> bytes:
    fields = {":event-type": event_type, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        len(name).to_bytes() + name.encode() + _STRING.to_bytes() + len(value).to_bytes(2) + value
        for name, value in zip(fields, map(str.encode, fields.values()), strict=True)
    )
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM_BYTES, len(headers))
    return _with_checksum(_with_checksum(lengths) + headers + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM_BYTES)


def _read_frame(raw: bytes, payload_start: int) -> Frame:
    headers, at = {}, _PRELUDE.size
    while at < payload_start:
        name_end = at + 1 + raw[at]
        if name_end >= payload_start:
            return Frame(raw)
        name, start, size = raw[at + 1 : name_end], name_end + 1, _VALUE_BYTES.get(raw[name_end])
        if size is None:
            start, size = start + 2, int.from_bytes(raw[start : start + 2])
        at = start + size
        headers[name] = raw[start:at]
    if at != payload_start or crc32(raw[:-_CHECKSUM_BYTES]) != int.from_bytes(raw[-_CHECKSUM_BYTES:]):
        return Frame(raw)
    return Frame(raw, headers, raw[payload_start:-_CHECKSUM_BYTES])
