"""Read a reply that comes as an event stream. Only the event with the response waits for its verdict."""

import re
import secrets
from collections.abc import Mapping

from msgspec.structs import replace

from headway_detectors.calls import Result
from headway_detectors.outcomes import Transport
from headway_proxy.protocols.base import Advice
from headway_proxy.protocols.event_streams import Event, EventSplitter
from headway_proxy.protocols.mcp.jsonrpc import Message, as_response, parse
from headway_proxy.protocols.mcp.notes import with_note
from headway_proxy.protocols.mcp.results import read_answer

_EVENT_ID = re.compile(rb"(?:^|[\r\n])id:")
_LINE_BREAK = re.compile(rb"[\r\n]")


class ReplyStream:
    rewrites = ends_early = False

    def __init__(self, limit: int, headers: Mapping[str, str]) -> None:
        self._headers = headers
        self._splitter = EventSplitter(limit)
        self._held: list[Event] = []  # The response's event, and any that came with it.
        self._response: Message | None = None
        self._resumable = self._passed_unread = False

    @property
    def answered(self) -> bool:
        return self._response is not None

    def feed(self, chunk: bytes) -> bytes:
        passing = []
        for event in self._splitter.feed(chunk):
            if self._response is None:
                self._read(event)
            if self._response is None:
                passing.append(event.raw)
            else:
                self._held.append(event)
        return b"".join(passing)

    def answer(self, fault: Transport | None) -> Result | None:
        if self._response is not None:
            result = read_answer(self._response)
            return result and replace(result, status=200, headers=self._headers)
        if self._passed_unread:
            return Result(unread_checksum=secrets.token_hex(12))
        if self._resumable and fault is not Transport.TIMEOUT:
            return None  # The client will fetch the rest with a GET.
        return Result(fault=fault or Transport.UNREACHABLE)

    def release(self, advice: Advice | None) -> bytes:
        held = [event.raw for event in self._held]
        if advice and held and (noted := with_note(self._held[0].data, advice.text)):
            held[0] = self._held[0].with_data(_LINE_BREAK.sub(b" ", noted))
        return b"".join(held) + self._splitter.rest()

    def _read(self, event: Event) -> None:
        if not event.whole:
            self._passed_unread = True
        elif event.name in ("", "message"):
            # Whatever its id: a POST holds one request, and the server's own requests have a method.
            self._response = as_response(parse(event.data))
            self._resumable = self._resumable or _EVENT_ID.search(event.raw) is not None
