"""The few shapes of JSON-RPC 2.0 that MCP uses."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from pydantic_core import from_json

from headway_detectors.classify.payload import parse_json

Message = dict[str, Any]
RequestId = str | int | float

_OPENING = 1024  # Bytes.


def parse(data: bytes) -> object:
    """None if it is not JSON."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        # A JavaScript server that cuts a string short may leave half a surrogate pair.
        return parse_json(data.decode("utf-8-sig", "replace"))[1]


def parse_start(data: bytes) -> object:
    """The members that the start of a JSON text holds. None if it is not one."""
    for start in (data, data[:_OPENING]):
        with suppress(ValueError):
            return from_json(start.rstrip(b"0123456789"), allow_partial=True)  # Half an id is another id.
    return None


def messages_in(value: object) -> list[Message]:
    """The one message, or those of a batch."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def object_at(message: Message, key: str) -> Message:
    value = message.get(key)
    return value if isinstance(value, dict) else {}


def as_id(value: object) -> RequestId | None:
    return value if isinstance(value, str | int | float) and not isinstance(value, bool) else None


def as_response(value: object) -> Message | None:
    if isinstance(value, dict) and "method" not in value and ("result" in value or "error" in value):
        return value
    return None


def result_bytes(request_id: RequestId | None, result: Message) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def error_bytes(request_id: RequestId | None, code: int, message: str, data: object) -> bytes:
    error = {"code": code, "message": message, "data": data}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "error": error})


def batch_bytes(messages: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(messages)
