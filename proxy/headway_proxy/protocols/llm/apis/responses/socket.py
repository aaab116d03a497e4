"""The Responses API over WebSocket, where a message is a request or one event of a streamed answer."""

import msgspec
from msgspec import Struct

from headway_proxy.protocols.llm.apis.responses.stream import LAST_EVENTS
from headway_proxy.protocols.llm.base import UnreadableError
from headway_proxy.protocols.llm.dialect import Envelope, SocketFormat
from headway_proxy.protocols.llm.parsing import decoded, encoded, scanned
from headway_proxy.protocols.messages import Reply


class _Head(Struct, gc=False):
    type: str = ""
    stream_id: str | None = None
    status: object = None


_decode = msgspec.json.Decoder(_Head).decode


class ResponsesSocket(SocketFormat):
    def envelope_of(self, message: bytes) -> Envelope:
        try:
            head = scanned(_decode, message)
        except UnreadableError:
            return Envelope()
        return Envelope(
            head.stream_id,
            is_request=head.type == "response.create",
            begins_answer=head.type == "response.created",
            ends_answer=head.type == "error" or head.type in LAST_EVENTS,
            status=head.status if isinstance(head.status, int) else 400,
        )

    def as_stream_event(self, message: bytes) -> bytes:
        """In JSON, a line break can only be padding."""
        return b"data: %b\n\n" % message.translate(None, b"\r\n")

    def error_message(self, reply: Reply, stream_id: str | None) -> bytes:
        error = decoded(reply.body)["error"] | {"headers": dict(reply.headers)}
        stream = {} if stream_id is None else {"stream_id": stream_id}
        return encoded({"type": "error", "status": reply.status, "error": error, **stream})
