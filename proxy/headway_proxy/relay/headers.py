"""HTTP/1.1 on the wire: which header fields cross the proxy, and how a message is framed."""

import re
from functools import lru_cache

from aiohttp import hdrs
from multidict import CIMultiDict, MultiMapping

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

LAST_CHUNK = b"0\r\n\r\n"


def end_to_end(received: MultiMapping[str]) -> CIMultiDict[str]:
    """A copy without hop-by-hop fields and Headway's own. Order, repeats and spelling are kept."""
    kept = CIMultiDict(received)
    for name in filter(_stays_behind, received):
        kept.popall(name, None)
    if hdrs.CONNECTION in received:
        for option in tokens(received, hdrs.CONNECTION):
            kept.popall(option, None)
    return kept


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


def as_chunk(data: bytes) -> bytes:
    """No bytes make no chunk, since an empty one would end the body (RFC 9112 7.1)."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def may_have_body(status: int) -> bool:
    return status >= 200 and status not in (204, 304)  # RFC 9112 6.3


@lru_cache(maxsize=256)
def _stays_behind(name: str) -> bool:
    lowered = name.lower()
    return lowered in _HOP_BY_HOP or lowered.startswith(_OWN_PREFIX)
