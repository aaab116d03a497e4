"""MCP as the engine sees it, over Streamable HTTP and, through the stdio front end, over pipes."""

from typing import cast

from msgspec.structs import replace
from multidict import MultiMapping

from headway_detectors.calls import Result
from headway_proxy.protocols.base import Advice, Reading, Refusal, Unjudged
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.mcp.jsonrpc import as_response, parse
from headway_proxy.protocols.mcp.requests import Envelope, is_announced, read_request
from headway_proxy.protocols.mcp.responses import ReplyStream, read_answer, refusal_reply, with_note
from headway_proxy.protocols.messages import Annotation, Body, Reply, Request, Response, header_text

# From 2026-07-28 on, a server repeats a JSON-RPC error in its status, which then tells nothing more.
_MIRRORING_STATUSES = (400, 404)


class Mcp:
    name = "mcp"

    def __init__(self, inspect_limit: int) -> None:
        self._inspect_limit = inspect_limit

    def is_announced(self, headers: MultiMapping[str], query: str) -> bool:
        return is_announced(headers, query)

    def read_request(self, request: Request, *, declared: bool) -> Reading | Unjudged | None:
        return read_request(request, self._inspect_limit, declared=declared)

    def read_response(self, reading: Reading, response: Response) -> Result | None:
        if _is_transport_business(reading.request, response):
            return None
        headers = {name.lower(): value for name, value in response.headers.items()}
        status, body = response.status, self._plain(response)
        if response.fault is not None:
            return Result(status=status, headers=headers, fault=response.fault)
        if body.unread_checksum is not None:
            return Result(status=status, headers=headers, unread_checksum=body.unread_checksum)
        if stream := self.read_stream(reading, response):
            stream.feed(body.data)
            result = stream.answer(None)
        elif isinstance(value := parse(body.data), dict) and "jsonrpc" in value and as_response(value):
            result = read_answer(value)
        else:
            return Result(body.data, status, headers)  # A gateway's error page, say.
        status = 200 if status in _MIRRORING_STATUSES else status
        return result and replace(result, status=status, headers=headers)

    def read_stream(self, reading: Reading, head: Response) -> ReplyStream | None:
        is_stream = head.headers.get("Content-Type", "").lower().startswith("text/event-stream")
        if not is_stream or head.status != 200:
            return None
        return ReplyStream(self._inspect_limit, {name.lower(): value for name, value in head.headers.items()})

    def advise(self, reading: Reading, response: Response, advice: Advice) -> Annotation:
        body = self._plain(response)
        noted = None
        if body.unread_checksum is None and response.fault is None:
            if stream := self.read_stream(reading, response):
                noted = stream.feed(body.data) + stream.release(advice)
            else:
                noted = with_note(body.data, advice.text)
        if noted in (None, body.data):
            return Annotation([("Headway-Advice", header_text(advice.note))] if advice.note else [])
        return Annotation([("Headway-Modified", "note")], noted)

    def refuse(self, reading: Reading, refusal: Refusal) -> Reply:
        return refusal_reply(cast(Envelope, reading.parsed), refusal)

    def _plain(self, response: Response) -> Body:
        return decoded(response.body, response.headers.get("Content-Encoding", ""), self._inspect_limit)


def _is_transport_business(request: Request, response: Response) -> bool:
    """Whether the client deals with this answer by itself, so that the model never sees it."""
    status, challenge = response.status or 0, response.headers.get("WWW-Authenticate", "")
    return (
        status == 202
        or 300 <= status < 400
        or (status == 401 and bool(challenge))
        or (status == 403 and "insufficient_scope" in challenge)
        or (status == 404 and "Mcp-Session-Id" in request.headers)  # The session has ended.
    )
