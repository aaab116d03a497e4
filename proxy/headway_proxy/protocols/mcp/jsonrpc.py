"""The few shapes of JSON-RPC 2.0 that MCP uses."""

from typing import Any

import msgspec

from headway_detectors.classify.payload import parse_json

Message = dict[str, Any]
RequestId = str | int | float


def parse(data: bytes) -> object:
    """None if it is not JSON."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        # A JavaScript server that cuts a string short may leave half a surrogate pair.
        return parse_json(data.decode("utf-8-sig", "replace"))[1]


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
