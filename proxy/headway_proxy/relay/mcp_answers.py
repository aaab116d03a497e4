"""MCP answers that come among other messages: over stdio, in a batch, or on the stream of HTTP+SSE."""

from collections.abc import Callable
from urllib.parse import urljoin, urlsplit

from multidict import CIMultiDict

from headway_detectors.calls import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward
from headway_proxy.protocols.encodings import decoded
from headway_proxy.protocols.event_streams import Event, EventSplitter, event_bytes
from headway_proxy.protocols.mcp import jsonrpc
from headway_proxy.protocols.mcp.jsonrpc import RequestId, batch_bytes
from headway_proxy.protocols.messages import Annotation, Body, Reply, Response
from headway_proxy.relay.aiohttp_internals import VerbatimResponse
from headway_proxy.relay.bodies import unfinished_body
from headway_proxy.relay.upstream import UpstreamResponse

JSON = CIMultiDict({"Content-Type": "application/json"})

_MOST_UNANSWERED = 4096  # Beyond this the oldest call goes unjudged, so that a mute server costs no memory.


class Unanswered:
    """Calls that were sent, by their ids. Each is judged when its answer passes."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._calls: dict[RequestId, Forward] = {}

    def add(self, forward: Forward, asked: list[RequestId]) -> None:
        self._calls.update(forward.parts or dict.fromkeys(asked[:1] if forward.pending else (), forward))
        while len(self._calls) > _MOST_UNANSWERED:
            del self._calls[next(iter(self._calls))]

    async def judge(self, body: Body, end: bytes = b"") -> Annotation | None:
        """None if the message answers none of them. Of a long one, only its start and `end` are known."""
        if not self._calls:
            return None
        if body.unread_checksum is not None or not (members := jsonrpc.members_of(body.data)):
            request_id = jsonrpc.answered(body, end)
            forward = None if request_id is None else self._calls.pop(request_id, None)
            return await self._engine.after(forward, Response(200, JSON, body)) if forward else None
        latest = noted = None
        for index, member in enumerate(members):
            if member.startswith(b"{") and (annotation := await self.judge(Body(member))):
                latest = annotation
                if annotation.body:
                    noted, members[index] = annotation, annotation.body
        ending = body.data[len(body.data.rstrip()) :]
        return Annotation(noted.headers, batch_bytes(members) + ending) if noted else latest

    async def give_up(self, request_id: RequestId, fault: Transport) -> None:
        if forward := self._calls.pop(request_id, None):
            await self._engine.after(forward, Response(None, CIMultiDict(), fault=fault))

    async def fail_all(self, response: Response) -> Annotation | None:
        annotation = None
        while self._calls:
            annotation = await self._engine.after(self._calls.pop(next(iter(self._calls))), response)
        return annotation


class AnswerStream:
    """An event stream that answers several calls. Only an event with an answer waits for its verdict."""

    def __init__(self, engine: Engine, limit: int) -> None:
        self.calls, self._limit = Unanswered(engine), limit
        self._splitter = EventSplitter(limit)
        self._long_start = self._long_end = b""  # Of an event that is too long to read, while it passes.

    def can_read(self, answer: UpstreamResponse) -> bool:
        is_stream = answer.headers.get("Content-Type", "").lower().startswith("text/event-stream")
        return is_stream and answer.status == 200 and "Content-Encoding" not in answer.headers

    def open(self, response: VerbatimResponse) -> None:
        """It is about to pass, as the body of this response."""

    def close(self) -> None:
        """Its exchange has ended, however that was."""

    async def pass_on(self, chunk: bytes) -> bytes:
        return b"".join([await self._read(event) for event in self._splitter.feed(chunk)])

    def rest(self) -> bytes:
        return self._splitter.rest()

    async def _read(self, event: Event) -> bytes:
        if event.whole:
            annotation = await self.calls.judge(Body(event.data)) if event.name in ("", "message") else None
            noted = annotation and annotation.body
            return event.with_data(b" ".join(noted.splitlines())) if noted else event.raw
        self._long_start = self._long_start or event.raw[: jsonrpc.EDGE]
        self._long_end = (self._long_end + event.raw[-jsonrpc.EDGE :])[-jsonrpc.EDGE :]
        if not event.goes_on:
            start, self._long_start = self._long_start.partition(b"data:")[2], b""
            await self.calls.judge(unfinished_body(start), self._long_end)
        return event.raw


class BatchReply(AnswerStream):
    """The reply to a batch over Streamable HTTP, which may be a stream or one array."""

    def __init__(self, engine: Engine, limit: int, forward: Forward) -> None:
        super().__init__(engine, limit)
        self.calls.add(forward, [])

    async def settle(self, response: Response) -> Annotation | None:
        if response.fault or response.status != 200:
            return await self.calls.fail_all(response)
        encoding = response.headers.get("Content-Encoding", "")
        return await self.calls.judge(decoded(response.body, encoding, self._limit))


Sessions = dict[tuple[str, str], "Session"]  # By upstream, and the target to which the client posts.


class Session(AnswerStream):
    """A stream that is HTTP+SSE if it opens by naming an endpoint. All answers to posts there come on it."""

    def __init__(
        self,
        engine: Engine,
        limit: int,
        sessions: Sessions,
        place: tuple[str, str],
        for_client: Callable[[str], str],
    ) -> None:
        """`place` is its own upstream and path. `for_client` points an address at the proxy."""
        super().__init__(engine, limit)
        self._sessions, self._place, self._for_client = sessions, place, for_client
        self._has_opened = self._is_other = False
        self._response: VerbatimResponse | None = None
        self._is_mid_event = False
        self._waiting: list[bytes] = []  # Refusals, for the end of a long event.

    def can_read(self, answer: UpstreamResponse) -> bool:
        return super().can_read(answer) and "Content-Length" not in answer.headers

    def open(self, response: VerbatimResponse) -> None:
        self._response = response

    def close(self) -> None:
        self._response = None
        if self._sessions.get(self._place) is self:
            del self._sessions[self._place]

    async def pass_on(self, chunk: bytes) -> bytes:
        if self._is_other:
            return chunk
        passing = await super().pass_on(chunk)
        self._is_mid_event = bool(self._long_start)
        if not self._is_mid_event:
            passing, self._waiting = passing + b"".join(self._waiting), []
        return passing + self.rest() if self._is_other else passing

    async def take(self, posted: bytes, admission: Forward | Reply) -> Forward | Reply:
        """What is to become of a post. A refusal goes on the stream, since only that is read."""
        ids = jsonrpc.ids_in(jsonrpc.parse(posted))
        if isinstance(admission, Forward):
            self.calls.add(admission, ids.asked)
            for request_id in ids.cancelled:
                await self.calls.give_up(request_id, Transport.TIMEOUT)
            return admission
        if not ids.asked or self._response is None or len(self._waiting) > _MOST_UNANSWERED:
            return admission
        refusal = event_bytes(jsonrpc.as_message(admission, ids), "message")
        try:
            if self._is_mid_event:
                self._waiting.append(refusal)
            elif self._response.write_now(refusal):
                await self._response.until_read()
        except ConnectionError:
            return admission
        labels = [field for field in admission.headers if field[0].startswith("Headway-")]
        return Reply(202, "Accepted", labels, b"")

    async def _read(self, event: Event) -> bytes:
        if self._has_opened or (event.whole and not event.data):
            return await super()._read(event)
        address = event.data.decode("utf-8", "surrogateescape")
        try:
            endpoint = urlsplit(urljoin(self._place[1], address))
        except ValueError:
            endpoint = None
        self._has_opened = True
        if event.name != "endpoint" or endpoint is None:
            self._is_other = True
            return event.raw
        self._place = self._place[0], endpoint._replace(scheme="", netloc="", fragment="").geturl()
        # An endpoint that two streams name tells nothing of where a post's answer will come.
        if self._sessions.pop(self._place, None) is None:
            self._sessions[self._place] = self
        pointed = self._for_client(address)
        return (
            event.raw if pointed == address else event.with_data(pointed.encode("utf-8", "surrogateescape"))
        )
