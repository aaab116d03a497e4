"""Which header fields cross the proxy."""

import re
import secrets
import zlib
from functools import lru_cache

from aiohttp import hdrs
from multidict import CIMultiDict, MultiMapping

from headway_proxy.protocols.messages import Body

# RFC 9110 7.6.1 and 11.7. Trailer goes too, because the fields that it announces are not relayed.
_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_OWN_PREFIX = "headway-"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

# These describe the bytes that the upstream sent, so they are false of a replacement.
_BODY_DESCRIPTIONS = ("Content-Encoding", "Content-Digest", "Content-MD5", "Digest", "ETag", "Repr-Digest")


def end_to_end(received: MultiMapping[str]) -> CIMultiDict[str]:
    """A copy without hop-by-hop fields and Headway's own. Order, repeats and spelling are kept."""
    kept = CIMultiDict(received)
    for name in filter(_stays_behind, received):
        kept.popall(name, None)
    if hdrs.CONNECTION in received:
        for option in tokens(received, hdrs.CONNECTION):
            kept.popall(option, None)
    return kept


@lru_cache(maxsize=256)
def _stays_behind(name: str) -> bool:
    lowered = name.lower()
    return lowered in _HOP_BY_HOP or lowered.startswith(_OWN_PREFIX)


def for_upstream(received: MultiMapping[str], host: str, via: str) -> CIMultiDict[str]:
    headers = end_to_end(received)
    # The proxy has answered any expectation itself; a silent upstream would leave the call hanging.
    headers.popall(hdrs.EXPECT, None)
    headers[hdrs.HOST] = host
    headers.add(hdrs.VIA, via)  # RFC 9110 7.6.3
    return headers


def head_bytes(first_line: str, headers: MultiMapping[str]) -> bytes:
    """aiohttp's own writer drops bytes that are not UTF-8, as in a file's name in Latin-1."""
    lines = [first_line, *map(": ".join, headers.items())]
    if not "".join(lines).isprintable():
        lines = [_CONTROL_CHARACTER.sub(" ", line) for line in lines]  # RFC 9110 5.5
    return ("\r\n".join(lines) + "\r\n\r\n").encode("utf-8", "surrogateescape")


def signs_in_its_connection(headers: MultiMapping[str]) -> bool:
    """After NTLM or Negotiate, a server may take every later request on the connection for that user's."""
    return headers.get(hdrs.AUTHORIZATION, "")[:10].lower().startswith(("ntlm ", "negotiate "))


def forget_body(headers: CIMultiDict[str]) -> None:
    for name in _BODY_DESCRIPTIONS:
        headers.popall(name, None)


def declared_length(headers: MultiMapping[str]) -> int | None:
    """The body's length if the sender framed it by one (RFC 9112 6.3). The parser has checked the digits."""
    length = headers.get(hdrs.CONTENT_LENGTH)
    return None if length is None or hdrs.TRANSFER_ENCODING in headers else int(length)


def tokens(headers: MultiMapping[str], name: str) -> list[str]:
    """The members of a comma-separated field, in lower case."""
    return [token.strip() for value in headers.getall(name, ()) for token in value.lower().split(",")]


# How long an answer is held back, so that the verdict on its body can go out in its headers.

HOLD_SECONDS = 0.25
# A body of known length is no live stream, so waiting for it delays nothing that the client could use.
HOLD_SECONDS_FOR_KNOWN_LENGTH = 1.0
_LONGEST_HOLD = 3600.0
_LONGEST_TYPE = 255  # RFC 6838 4.2

_STREAM_TYPE = re.compile(
    r"audio/|video/|text/event-stream|multipart/x-mixed-replace"
    r"|application/(?:grpc|connect\+|vnd\.amazon\.eventstream|stream\+json)"
    r"|[^;]*(?:ndjson|jsonl|json-seq)"
)


@lru_cache(maxsize=256)
def _is_a_stream(content_type: str) -> bool:
    return _STREAM_TYPE.match(content_type.lower()) is not None


def hold_seconds(headers: MultiMapping[str], limit: int, *, until_whole: bool = False) -> float:
    """Zero if the answer must flow at once."""
    if _is_a_stream(headers.get(hdrs.CONTENT_TYPE, "")[:_LONGEST_TYPE]):
        return 0
    if until_whole:
        return _LONGEST_HOLD
    if headers.get("X-Accel-Buffering", "").lower() == "no":
        return 0
    length = declared_length(headers)
    if length is None:
        return HOLD_SECONDS
    return HOLD_SECONDS_FOR_KNOWN_LENGTH if length <= limit else 0


# Bodies in passing: their chunked framing, and the bounded copy that the engine reads.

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
