"""Read JSON whose shape nobody promised, and edit it without touching the bytes around the edit."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from headway_detectors.classify.payload import decode_json
from headway_proxy.protocols.base import stand_in
from headway_proxy.protocols.llm.base import UnreadableError

Object = dict[str, Any]
T = TypeVar("T")

NULL = Raw(b"null")

# Escaped backslashes and whole pairs are matched only so that they are stepped over.
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|\\(ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
# JavaScript clients cut strings in the middle of a surrogate pair, and msgspec refuses the half even when
# it only skips it. This byte, which UTF-8 never has, stands for the half's backslash until `encoded`.
_MASK = b"\xff"
_MASKED = re.compile(_MASK + rb"u\w{4}")
_MOST_TOKENS = 10**12
_MOST_DOLLARS = 10**6

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


def scanned(decode: Callable[[bytes], T], data: bytes) -> T:
    """Decode into a type that leaves its large parts as `Raw`."""
    try:
        try:
            return decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return decode(_masked(data))
    except (ValueError, RecursionError):
        raise UnreadableError("the body is not JSON of the shape that this API documents") from None


def require_unmasked(body: bytes) -> None:
    """Skipped strings are not checked to be UTF-8, and `encoded` would make a backslash of this byte."""
    if _MASK in body:
        raise UnreadableError("the body is not UTF-8")


def decoded(data: bytes | Raw) -> Any:
    data = bytes(data)
    try:
        return decode_json(_MASKED.sub(rb"\\ufffd", data) if _MASK[0] in data else data)
    except ValueError:
        raise UnreadableError("the body is not JSON, or is nested too deeply") from None


def encoded(value: object) -> bytes:
    try:
        return msgspec.json.encode(value).replace(_MASK, b"\\")
    except (ValueError, RecursionError):
        raise UnreadableError("the body cannot be written back as JSON") from None


def members(data: bytes | Raw | None) -> Object:
    """An object's members as `Raw`, to be edited and `encoded`. Any other value has none."""
    data = bytes(data or b"")
    return scanned(_decode_members, data) if data.lstrip().startswith(b"{") else {}


def items(data: Raw | None) -> list[Any]:
    """The same for an array."""
    return scanned(_decode_items, bytes(data)) if data and starts_with(data, b"[") else []


def starts_with(data: Raw | None, opening: bytes) -> bool:
    return data is not None and memoryview(data)[: len(opening)] == opening


def extended(string: Raw, text: str) -> Raw:
    return Raw(bytes(string)[:-1] + encoded(text)[1:])


def as_object(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Object]:
    if not isinstance(value, list):
        return []
    if len(value) == 1 and isinstance(value[0], dict):  # As in nearly every event of a stream.
        return value
    return [item for item in value if isinstance(item, dict)]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return int(value) if isinstance(value, (int, float)) and 0 < value < _MOST_TOKENS else 0


def counts(**values: object) -> dict[str, int]:
    """Those that are not zero."""
    return {name: count for name, value in values.items() if value and (count := as_count(value))}


def as_dollars(value: object) -> float | None:
    return (
        float(value)
        if isinstance(value, (int, float)) and 0 <= value < _MOST_DOLLARS and value is not True
        else None
    )


def written(value: object) -> str:
    """Text as it is, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return encoded(value).decode()


def without(value: Object, *names: str) -> Object:
    return {name: member for name, member in value.items() if name not in names}


def parsed_arguments(value: object) -> object:
    if not isinstance(value, str):
        return {} if value is None else value
    try:
        return decoded(value.encode()) if value.strip() else {}
    except UnreadableError:
        return value


def attachment(content: object) -> str:
    return stand_in(written(content))


def pruned(value: object, names: frozenset[str] = frozenset(), depth: int = 8) -> object:
    """Without those members, and without nulls, which SDKs add when they send a reply back."""
    if depth and isinstance(value, list):
        return [pruned(item, names, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        kept = (name for name in sorted(value) if name not in names and value[name] is not None)
        return {name: pruned(value[name], names, depth - 1) for name in kept}
    return value


def _masked(data: bytes) -> bytes:
    return _ESCAPES.sub(lambda escape: _MASK + escape[1] if escape[1] else escape[0], data)
