"""The Responses API over WebSocket, where a message is a request or one event of a streamed answer."""

import msgspec
from msgspec import Struct

from headway_proxy.protocols.llm.apis.responses import LAST_EVENTS
from headway_proxy.protocols.llm.base import UnreadableError
from headway_proxy.protocols.llm.parsing import decoded, encoded, scanned
from headway_proxy.protocols.messages import Reply


class Envelope(Struct, gc=False):
    type: str = ""
    stream_id: str | None = None  # Requests that share one are answered in order.
    status: object = None  # Of an error.

    @property
    def is_request(self) -> bool:
        return self.type == "response.create"

    @property
    def begins_answer(self) -> bool:
        return self.type == "response.created"

    @property
    def ends_answer(self) -> bool:
        return self.type == "error" or self.type in LAST_EVENTS


_decode = msgspec.json.Decoder(Envelope).decode


def envelope_of(message: bytes) -> Envelope:
    try:
        return scanned(_decode, message)
    except UnreadableError:
        return Envelope()


def as_server_sent_event(message: bytes) -> bytes:
    """In JSON, a line break can only be padding."""
    return b"data: %b\n\n" % message.translate(None, b"\r\n")


def error_event(reply: Reply, stream_id: str | None) -> bytes:
    error = decoded(reply.body)["error"] | {"headers": dict(reply.headers)}
    stream = {} if stream_id is None else {"stream_id": stream_id}
    return encoded({"type": "error", "status": reply.status, "error": error, **stream})
