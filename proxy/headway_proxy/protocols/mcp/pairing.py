"""Pair requests with responses on a transport where they share one channel."""

import re

from headway_proxy.messages import Body, Reply
from headway_proxy.protocols.mcp.jsonrpc import RequestId, as_id, as_response, error_bytes, object_at, parse

EDGE = 512  # Bytes at each end of a long message that may hold its id.

_ID = rb'"id"\s*+:\s*+(-?\d++|"(?:[^"\\]|\\.)*+")'
_VERSION = rb'"jsonrpc"\s*+:\s*+"2\.0"'
_RESPONSE_START = re.compile(rb'\s*+\{\s*+(?:(?:%b|%b)\s*+,\s*+)*"(?:result|error)"' % (_VERSION, _ID))
_ID_AT_THE_END = re.compile(rb"%b\s*+(?:,\s*+%b\s*+)?\}\s*+\Z" % (_ID, _VERSION))


def asked_and_cancelled(line: bytes) -> tuple[RequestId | None, RequestId | None]:
    """The id under which a client's message expects an answer, and the id that it gives up on."""
    message = parse(line)
    if not isinstance(message, dict) or "method" not in message:
        return None, None
    if message["method"] == "notifications/cancelled":
        return None, as_id(object_at(message, "params").get("requestId"))
    return as_id(message.get("id")), None


def answered(body: Body, end: bytes) -> RequestId | None:
    """The request that a server's message answers. Of a long one, only the start and the `end` are known."""
    if body.unread_checksum is None:
        response = as_response(parse(body.data))
        return as_id(response.get("id")) if response else None
    start = _RESPONSE_START.match(body.data, 0, EDGE)
    found = start and (start if start[1] else _ID_AT_THE_END.search(end))
    return as_id(parse(found[1])) if found else None


def as_message(reply: Reply, request_id: RequestId) -> bytes:
    """With no HTTP status to carry it, a problem has to become a JSON-RPC error."""
    problem = parse(reply.body)
    if reply.status == 200 or not isinstance(problem, dict):
        return reply.body
    return error_bytes(request_id, reply.status, f"Headway: {problem.get('detail')}", problem.get("error"))
