"""How long an answer is held back, so that the verdict on its body can go out in its headers."""

import re
from functools import lru_cache

from aiohttp import hdrs
from multidict import MultiMapping

from headway_proxy.frontends.headers import declared_length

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
