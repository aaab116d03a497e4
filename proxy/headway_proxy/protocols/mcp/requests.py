"""Tell MCP from other traffic, with no memory of earlier requests, and read the calls in it."""

import re
import secrets
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from multidict import MultiMapping

from headway_detectors.calls import Call
from headway_proxy.protocols.base import Reading, Unjudged
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.identity import find_account, find_credential, run_in_baggage, trace_in
from headway_proxy.protocols.mcp.jsonrpc import (
    Message,
    RequestId,
    as_id,
    messages_in,
    object_at,
    parse,
    parse_start,
)
from headway_proxy.protocols.messages import Request

_OWN_HEADERS = ("Mcp-Protocol-Version", "Mcp-Session-Id", "Mcp-Method")
_OWN_METHOD = re.compile(
    r"(?:tools|prompts|resources|resources/templates)/list|resources/(?:un)?subscribe|prompts/get"
    r"|completion/complete|logging/setLevel|server/discover|subscriptions/listen"
    r"|notifications/(?:initialized|cancelled|progress|roots/list_changed)"
)
# Other APIs have methods of these names too, but not with this parameter.
_OWN_PARAMETER = {"initialize": "protocolVersion", "tools/call": "name", "resources/read": "uri"}
_CALL = re.compile(rb'"method"\s*+:\s*+"tools\\?/call"')
_OPENING = 256  # Bytes.
_DISCOVERY = re.compile(r"/\.well-known/(?:oauth-protected-resource|oauth-authorization-server|openid-conf)")
_SESSION_IN_QUERY = re.compile(r"(?:^|&)session_?id=([^&]*)", re.IGNORECASE)

_CALL_TOOL, _READ_RESOURCE = "tools/call", "resources/read"

_RUN_KEY = "headway-run"
_LONGEST_NAME = 160
_BATCH = "batch"  # The name of calls that lie past what was read of a batch.


class Asked(Struct, frozen=True):
    """What an answer to one request has to fit."""

    id: RequestId
    expects_tool_result: bool


class Envelope(Struct, frozen=True):
    """The requests of one POST, or of one line."""

    requests: Sequence[Asked]  # Empty if an id may lie past what was read.
    is_batch: bool
    is_answered_elsewhere: bool = False


def is_announced(headers: MultiMapping[str], query: str) -> bool:
    return (
        _has_own_headers(headers) or _accepts_both_replies(headers) or bool(_SESSION_IN_QUERY.search(query))
    )


def read_request(request: Request, limit: int, *, declared: bool) -> Reading | Unjudged | None:
    known = declared or _has_own_headers(request.headers)
    if request.method != "POST":
        return Unjudged.NOT_A_CALL if known or _is_discovery(request) else None
    if not (known or _may_be_own(request)):
        return None
    body = decoded(request.body, request.headers.get("Content-Encoding", ""), limit)
    is_cut = body.unread_checksum is not None
    if is_cut and len(body.data) < limit:
        return Unjudged.UNREADABLE if known else None
    value = parse_start(body.data) if is_cut else parse(body.data)
    messages = [_completed(each) for each in messages_in(value)] if is_cut else messages_in(value)
    if not (known or any(_is_own_message(message, request) for message in messages)):
        return None
    is_batch, calls = isinstance(value, list), list(filter(_is_call, messages))
    if not calls and not (is_cut and is_batch and messages and "method" in messages[0]):
        if is_cut:
            return Unjudged.TOO_LARGE if known else None
        return Unjudged.NOT_A_CALL if messages else Unjudged.UNREADABLE
    if is_cut and is_batch:
        calls.append({"method": _BATCH})
    elif not is_cut and not (calls := [call for call in calls if _subject(call) is not None]):
        return Unjudged.UNREADABLE
    envelope = Envelope(
        [] if is_cut and is_batch else _requests_in(messages),
        is_batch,
        _session_in_address(request.headers, request.query) is not None,
    )
    is_large = is_cut or len(body.data) > limit
    readings = [_read_call(request, call, envelope, is_large=is_large) for call in calls]
    if not is_batch:
        return readings[0]
    run_id = next(filter(None, (each.run_id for each in readings)), None)
    parts = [
        (as_id(call.get("id")), replace(each, run_id=each.run_id or run_id))
        for call, each in zip(calls, readings, strict=True)
    ]
    return replace(readings[0], parts=parts)


def _has_own_headers(headers: MultiMapping[str]) -> bool:
    return any(map(headers.__contains__, _OWN_HEADERS))


def _may_be_own(request: Request) -> bool:
    """A cheap look, which spares other APIs' bodies from being parsed."""
    data = request.body.data
    return (
        _accepts_both_replies(request.headers)
        or b'"jsonrpc"' in data
        or bool(_CALL.search(data, 0, _OPENING))
    )


def _is_discovery(request: Request) -> bool:
    return request.method == "GET" and _DISCOVERY.search(request.path) is not None


def _accepts_both_replies(headers: MultiMapping[str]) -> bool:
    """As every Streamable HTTP client must."""
    accepted = headers.get("Accept", "")
    return "text/event-stream" in accepted and "application/json" in accepted


def _session_in_address(headers: MultiMapping[str], query: str) -> str | None:
    """That of the older HTTP+SSE transport, whose client reads every answer from a stream of its own."""
    found = _SESSION_IN_QUERY.search(query)
    return found[1] if found and not _accepts_both_replies(headers) else None


def _is_own_message(message: Message, request: Request) -> bool:
    """Before 2025-06-18, a client with no session sends no MCP header, so the message has to show it."""
    if message.get("jsonrpc") != "2.0":
        return False
    method = message.get("method")
    if not isinstance(method, str) or method == "ping":
        return is_announced(request.headers, request.query)
    if method in _OWN_PARAMETER:
        return isinstance(object_at(message, "params").get(_OWN_PARAMETER[method]), str)
    return _OWN_METHOD.fullmatch(method) is not None


def _completed(start: Message) -> Message:
    """A long message's version, and even its method, may come after its arguments."""
    method = {"method": _CALL_TOOL} if "arguments" in object_at(start, "params") else {}
    return {"jsonrpc": "2.0", **method, **start}


def _is_call(message: Message) -> bool:
    return message.get("method") in (_CALL_TOOL, _READ_RESOURCE)


def _subject(call: Message) -> str | None:
    subject = object_at(call, "params").get("name" if call["method"] == _CALL_TOOL else "uri")
    return subject if isinstance(subject, str) else None


def _requests_in(messages: Sequence[Message]) -> list[Asked]:
    return [
        Asked(request_id, each["method"] == _CALL_TOOL and object_at(each, "params").get("task") is None)
        for each in messages
        if "method" in each and (request_id := as_id(each.get("id"))) is not None
    ]


def _names_of(call: Message) -> list[str]:
    method, subject = call["method"], _subject(call)
    if subject is None:
        return [method]
    return [subject] if method == _CALL_TOOL else [method, f"{method} {subject}"]


def _arguments_of(call: Message) -> object:
    params = object_at(call, "params")
    arguments = params.get("arguments") if call["method"] == _CALL_TOOL else {"uri": _subject(call)}
    if given := params.get("inputResponses"):
        return {"arguments": arguments, "given": given}
    return {} if arguments is None else arguments


def _read_call(request: Request, message: Message, envelope: Envelope, *, is_large: bool) -> Reading:
    names, params = _names_of(message), object_at(message, "params")
    credential = find_credential(request)
    call = Call(
        f"{request.upstream} {names[0]}"[:_LONGEST_NAME],
        secrets.token_hex(12) if is_large else _arguments_of(message),  # Unread, so never a repeat.
        request.upstream,
        credential or None,  # With none in sight, the server may still hold one of its own.
        read_only=message["method"] == _READ_RESOURCE,
        account=find_account(request, credential),
    )
    meta = {key: value for key, value in object_at(params, "_meta").items() if isinstance(value, str)}
    traceparent = meta.get("traceparent", "")
    session = _session_in_address(request.headers, request.query)
    return Reading(
        request,
        call,
        names,
        run_id=meta.get(_RUN_KEY) or run_in_baggage(meta.get("baggage", "")),
        session=traceparent if trace_in(traceparent) else session,
        parsed=envelope,
    )
