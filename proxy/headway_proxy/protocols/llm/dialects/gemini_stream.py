"""A streamed answer of the Gemini API, as server-sent events or as one JSON array."""

from msgspec.structs import replace

from headway_proxy.protocols.event_streams import Event, event_bytes
from headway_proxy.protocols.llm.base import Edits, Ending, Message, Role, Usage
from headway_proxy.protocols.llm.dialects.gemini_parts import (
    candidate_error,
    finish_reason,
    gemini_usage,
    is_blocked,
    member,
    parts_of,
    read_parts,
    stated_ending,
    unblocked,
    wrap_up,
)
from headway_proxy.protocols.llm.dialects.json_arrays import ArraySplitter
from headway_proxy.protocols.llm.dialects.streams import CompletionStream
from headway_proxy.protocols.llm.dialects.values import Object, as_count, as_objects, as_text, encoded

_MOST_CANDIDATES = 8  # The API's own bound.


class GeminiStream(CompletionStream):
    """No event marks the end. The last one finishes every candidate, unless usage follows in one more."""

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._takes_tokens = False  # Each event holds many, and may hold the usage too.
        self._other_parts: list[Object] = []
        self._finished: dict[int, bool] = {}  # By candidate.
        self._owes_line: dict[int, bool] = {}
        self._awaits_usage = False
        self._counted: Object = {}

    def _pass(self, event: Event) -> bytes:
        awaited = self._awaits_usage
        passed = super()._pass(event)
        self.answered = self.answered or awaited
        if self._awaits_usage and not self.answered:
            self._held += passed
            return b""
        return passed

    def _data(self, event: Event) -> bytes:
        # An error in mid-stream comes as bare JSON.
        return event.raw if event.raw.lstrip().startswith(b"{") else super()._data(event)

    def _read(self, event: Event, payload: Object) -> bytes:
        if error := payload.get("error"):
            self._fail(error)
            return event.raw
        self._model = self._model or as_text(member(payload, "modelVersion"))
        if payload.get("usageMetadata") or payload.get("usage_metadata"):
            self._counted = payload
        if not payload.get("candidates") and is_blocked(payload):
            self._stated, self.answered = Ending.REFUSED, True
            payload = unblocked(payload)
        for candidate in as_objects(payload.get("candidates")):
            self._read_candidate(candidate, len(event.raw))
        if self._stated is not None and all(self._finished.values()):
            self._awaits_usage = True
            self.answered = self.answered or gemini_usage(payload) is not None
        return self._framed(payload) if self._edits.wrap_up else event.raw

    def _read_candidate(self, candidate: Object, size: int) -> None:
        index = min(as_count(candidate["index"]), _MOST_CANDIDATES) if candidate.get("index") else 0
        may_be_last = "finishReason" in candidate or "finish_reason" in candidate
        is_last = may_be_last and bool(finish_reason(candidate))
        self._finished[index] = is_last or self._finished.get(index, False)
        if index == 0:
            self._read_parts(parts_of(candidate), size)
            if is_last and self._stated is None:
                self._stated = stated_ending(candidate)
                if self._stated is Ending.FAILED:
                    self._error = encoded({"error": candidate_error(candidate)})
        if self._edits.wrap_up:
            self._owes_line[index] = wrap_up(
                candidate, owes_line=self._owes_line.get(index, True), is_last=is_last
            )

    def _read_parts(self, parts: list[Object], size: int) -> None:
        for part in parts:
            if part.get("thought"):
                self._hear(as_text(part.get("text")), self._reasoning_watch)
            elif text := as_text(part.get("text")):
                self._hear_text(text)
            elif attached := read_parts(Role.MODEL, [part]).text:
                self._hear_text(attached)
            elif self._has_room_for(size // len(parts)):
                self._other_parts.append(part)

    def _reported_usage(self) -> Usage | None:
        return gemini_usage(self._counted)

    def _message(self) -> Message:
        return replace(read_parts(Role.MODEL, self._other_parts), text=self._text.decode())

    def _closing(self) -> bytes:
        candidates: list[Object] = [
            {
                "index": index,
                "content": {"role": "model", "parts": [{"text": ""}]},
                "finishReason": "MAX_TOKENS",
            }
            for index, finished in (self._finished or {0: False}).items()
            if not finished
        ]
        if self._edits.wrap_up:
            for candidate in candidates:
                wrap_up(candidate, owes_line=self._owes_line.get(candidate["index"], True), is_last=True)
        return self._framed({"candidates": candidates, "modelVersion": self._model})

    def _framed(self, payload: Object) -> bytes:
        return event_bytes(encoded(payload))


class GeminiArrayStream(GeminiStream):
    """It reads a lone object too, since that has the same content type."""

    def __init__(self, edits: Edits, limit: int) -> None:
        super().__init__(edits, limit)
        self._splitter = ArraySplitter(limit)
        self._is_array: bool | None = None
        self._has_sent = False

    def _pass(self, event: Event) -> bytes:
        if self._is_array is None and (start := event.raw.lstrip()):
            self._is_array = start.startswith(b"[")
        passed = super()._pass(event)
        self._has_sent = self._has_sent or bool(passed or self._held)
        return passed

    def _data(self, event: Event) -> bytes:
        return event.raw.lstrip(b"[, \t\r\n")

    def _framed(self, payload: Object) -> bytes:
        separator = b",\n" if self._has_sent else b"["
        return (separator if self._is_array else b"") + encoded(payload)

    def _closing(self) -> bytes:
        return super()._closing() + (b"]" if self._is_array else b"")
