"""The few shapes of JSON-RPC 2.0 that MCP uses, and the ids that pair its requests with responses."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from pydantic_core import from_json

from headway_detectors.classify.payload import decode_json
from headway_proxy.protocols.messages import Body, Reply

Message = dict[str, Any]
RequestId = str | int | float

_OPENING = 1024  # Bytes.

EDGE = 512  # Bytes at each end of a long message that may hold its id.

_ID = rb'"id"\s*+:\s*+(-?\d++|"(?:[^"\\]|\\.)*+")'
_VERSION = rb'"jsonrpc"\s*+:\s*+"2\.0"'
_RESPONSE_START = re.compile(rb'\s*+\{\s*+(?:(?:%b|%b)\s*+,\s*+)*"(?:result|error)"' % (_VERSION, _ID))
_ID_AT_THE_END = re.compile(rb"%b\s*+(?:,\s*+%b\s*+)?\}\s*+\Z" % (_ID, _VERSION))


class Ids(NamedTuple):
    """Those of one message or batch from a client."""

    asked: list[RequestId]  # It expects an answer under each,
    cancelled: list[RequestId]  # and gives up on these.
    is_batch: bool
    has_call: bool  # One without an id gets no answer, but a server may still run it.


def parse(data: bytes) -> object:
    """None if it is not JSON."""
    try:
        return decode_json(data)
    except ValueError:
        return None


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


def ids_in(value: object) -> Ids:
    messages = messages_in(value)
    ids = Ids([], [], isinstance(value, list), any(each.get("method") == "tools/call" for each in messages))
    for message in messages:
        if message.get("method") != "notifications/cancelled":
            kept, request_id = ids.asked, asked_by(message)
        else:
            kept, request_id = ids.cancelled, as_id(object_at(message, "params").get("requestId"))
        if request_id is not None:
            kept.append(request_id)
    return ids


def members_of(batch: bytes) -> list[bytes]:
    """Empty if it is no batch."""
    try:
        return list(map(bytes, msgspec.json.decode(batch, type=list[msgspec.Raw])))
    except (ValueError, RecursionError):
        return []


def without(line: bytes, cancelled: Collection[RequestId]) -> bytes:
    """What is left of a batch once these requests are taken out. Empty if nothing is."""
    left = [
        member
        for member in members_of(line)
        if not any(asked_by(message) in cancelled for message in messages_in(parse(member)))
    ]
    return batch_bytes(left) + b"\n" if left else b""


def answered(body: Body, end: bytes) -> RequestId | None:
    """The request that a server's message answers. Of a long one, only the start and the `end` are known."""
    if body.unread_checksum is None:
        response = as_response(parse(body.data))
        return as_id(response.get("id")) if response else None
    start = _RESPONSE_START.match(body.data, 0, EDGE)
    found = start and (start if start[1] else _ID_AT_THE_END.search(end))
    return as_id(parse(found[1])) if found else None


def as_message(reply: Reply, ids: Ids) -> bytes:
    """With no HTTP status to carry it, a problem has to become a JSON-RPC error."""
    problem = parse(reply.body)
    if not isinstance(problem, dict) or "jsonrpc" in problem:
        return reply.body
    text = f"Headway: {problem.get('detail')}"
    asked: Iterable[RequestId | None] = ids.asked or [None]
    errors = [error_bytes(request_id, reply.status, text, problem.get("error")) for request_id in asked]
    return batch_bytes(errors) if ids.is_batch else errors[0]


def asked_by(message: Message) -> RequestId | None:
    return as_id(message.get("id")) if "method" in message else None
