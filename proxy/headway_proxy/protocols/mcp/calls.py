"""Read a request as a tool call or the read of a resource, or say why it is neither."""

import re

from msgspec import Struct

from headway_detectors.calls import Call
from headway_proxy.engine.run_ids import run_in_baggage, trace_in
from headway_proxy.messages import Request
from headway_proxy.protocols.base import Reading, Unjudged
from headway_proxy.protocols.credentials import find_credential
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.mcp import recognition
from headway_proxy.protocols.mcp.jsonrpc import Message, RequestId, as_id, object_at, parse

CALL_TOOL, READ_RESOURCE = "tools/call", "resources/read"

_RUN_KEY = "headway-run"
_LONGEST_NAME = 160
_OPENING = 256  # Bytes.
_CALL_OPENING = re.compile(rb'"method"\s*+:\s*+"tools\\?/call"')


class Asked(Struct, frozen=True):
    """What an answer to the request has to fit."""

    id: RequestId
    expects_tool_result: bool


def read_request(request: Request, limit: int, *, declared: bool) -> Reading | Unjudged | None:
    known = declared or recognition.has_own_headers(request)
    if request.method != "POST":
        return Unjudged.NOT_A_CALL if known or recognition.is_discovery(request) else None
    if not (known or recognition.accepts_both_replies(request) or b'"jsonrpc"' in request.body.data):
        return None
    body = decoded(request.body, request.headers.get("Content-Encoding", ""), limit)
    if body.unread_checksum is not None:
        why = Unjudged.TOO_LARGE if len(body.data) >= limit else Unjudged.UNREADABLE
        return why if known or _CALL_OPENING.search(body.data, 0, _OPENING) else None
    value = parse(body.data)
    messages = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
    if not (known or any(recognition.is_own_message(message, request) for message in messages)):
        return None
    if not any(message.get("method") in (CALL_TOOL, READ_RESOURCE) for message in messages):
        return Unjudged.NOT_A_CALL if messages else Unjudged.UNREADABLE
    if isinstance(value, list) or recognition.is_answered_elsewhere(request):
        return Unjudged.UNREADABLE
    return _read_call(request, messages[0])


def _read_call(request: Request, message: Message) -> Reading | Unjudged:
    params, is_tool = object_at(message, "params"), message["method"] == CALL_TOOL
    request_id, subject = as_id(message.get("id")), params.get("name" if is_tool else "uri")
    if request_id is None or not isinstance(subject, str):
        return Unjudged.UNREADABLE
    if is_tool:
        names, arguments = [subject], params.get("arguments")
    else:
        names, arguments = [READ_RESOURCE, f"{READ_RESOURCE} {subject}"], {"uri": subject}
    given = params.get("inputResponses")
    call = Call(
        f"{request.upstream} {names[0]}"[:_LONGEST_NAME],
        {"arguments": arguments, "given": given} if given else {} if arguments is None else arguments,
        request.upstream,
        find_credential(request) or None,  # With none in sight, the server may still hold one of its own.
        read_only=not is_tool,
    )
    meta = {key: value for key, value in object_at(params, "_meta").items() if isinstance(value, str)}
    traceparent = meta.get("traceparent", "")
    return Reading(
        request,
        call,
        names,
        run_id=meta.get(_RUN_KEY) or run_in_baggage(meta.get("baggage", "")),
        session=traceparent if trace_in(traceparent) else None,
        resumes=given is not None or params.get("requestState") is not None,
        parsed=Asked(request_id, is_tool and params.get("task") is None),
    )
