"""Read a model's answer, whole or streamed. Each API fills in its own spelling."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar
from typing import Protocol as Interface

import msgspec
from msgspec.structs import replace

from headway_detectors.calls import Transport
from headway_proxy.protocols.base import Advice
from headway_proxy.protocols.event_streams import Event, EventSplitter
from headway_proxy.protocols.llm.base import (
    STOPPED_LINE,
    Completion,
    Edits,
    Ending,
    Message,
    UnreadableError,
    Usage,
)
from headway_proxy.protocols.llm.parsing import Object, as_text, decoded, encoded
from headway_proxy.protocols.llm.repetition import RepetitionWatch

_CR, _LF = b"\r\n"
_CHARACTERS_PER_TOKEN = 4
_ENTRY_BYTES = 256  # Charged for each call or block, so that endless empty ones fill the limit too.
_lone_event = re.compile(rb"(?:event: .*+\n)?data: (\{.*+)\n\n").fullmatch


def whole_completion(
    message: Message,
    stated: Ending,
    *,
    model: object,
    usage: Usage | None,
    error: object,
    completion_id: str = "",
) -> Completion:
    if error:
        ending = Ending.FAILED
    elif stated is Ending.CUT_OFF and ((watch := RepetitionWatch()).feed(message.text) or watch.is_repeating):
        ending = Ending.DEGENERATE
    else:
        ending = _ending_of(message, stated)
    error_json = encoded({"error": error}) if error else b""
    return Completion(ending, message, completion_id, as_text(model), usage, error_json)


def opened(text: str) -> str:
    """The text of a wrap-up answer, or its first piece."""
    return f"{STOPPED_LINE}\n\n{text}" if text else STOPPED_LINE


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_event_stream(content_type: str) -> bool:
    return media_type(content_type) == "text/event-stream"


class Splitter(Interface):
    """Cuts a stream into events, keeping every byte."""

    def __init__(self, limit: int) -> None: ...

    @property
    def is_between_events(self) -> bool: ...

    def feed(self, chunk: bytes) -> list[Event]: ...

    def rest(self) -> bytes: ...


class CompletionStream(ABC):
    """Forwards a streamed answer as it reads it, and holds the last event back until there is a verdict.

    Its answer is what the model said, also where the client is given something else. An API fills in the
    abstract methods, and says what it reads with `_add_output`, `_fail` and the fields that `__init__` sets.
    """

    _splitter_type: ClassVar[type[Splitter]] = EventSplitter
    # An optional fast path: the shape of a server-sent event that only adds to the answer, as nearly all
    # do. Such an event goes to `_hear_token` in place of `_read`. Any other must fail to decode.
    _token_decoder: ClassVar[msgspec.json.Decoder[Any] | None] = None

    def __init__(self, edits: Edits, limit: int) -> None:
        self.rewrites = edits.wrap_up
        self.answered = False
        self.ends_early = False
        self._edits = edits
        self._splitter = self._splitter_type(limit)
        self._decode_token = self._token_decoder.decode if self._token_decoder and not edits.wrap_up else None
        self._expects_token = False
        self._room = limit
        self._held = bytearray()
        self._unended = b""
        self._stated: Ending | None = None  # Set once the provider has said how the answer ended.
        self._error = b""
        self._id = ""
        self._model = ""
        self._usage: Usage | None = None
        self._text = bytearray()
        self._characters = self._pieces = 0
        self._degenerate = False
        self._skipped_last = False
        self._opened = False  # The client has been sent the first line of a wrap-up.
        self._text_watch = RepetitionWatch()
        self._reasoning_watch = RepetitionWatch()
        self._arguments_watch = RepetitionWatch(is_data=True)

    @property
    def awaits_usage(self) -> bool:
        """The model has finished, and only the provider's count is still to come."""
        return self._stated is not None and not self.answered and self._reported_usage() is None

    def feed(self, chunk: bytes) -> bytes:
        if self._expects_token and self._takes_as_token(chunk):
            return chunk
        forwarded = b""
        for event in self._splitter.feed(chunk):
            if self.answered:
                if not self.ends_early:
                    self._held += event.raw
                continue
            if self._decode_token and event.whole and self._takes_as_token(event.raw):
                self._skipped_last = False
                forwarded += event.raw
                continue
            passed = self._pass(event)
            if self.answered:
                self._held += passed
                continue
            forwarded += passed
            if self._degenerate:
                self._end_early()
        is_plain = self._decode_token is not None and not (self.answered or self._skipped_last)
        self._expects_token = is_plain and self._splitter.is_between_events
        return forwarded

    def answer(self, fault: Transport | None) -> Completion:
        if not self.answered:
            self._read_unended_event()
        try:
            message = self._message()
        except UnreadableError:
            message = Completion(Ending.EMPTY).message
        ending = self._ending(message, fault)
        is_partial = self._stated in (None, Ending.FAILED) or self._reported_usage() is None
        return Completion(
            ending,
            message,
            id=self._id,
            model=self._model,
            usage=self._usage_so_far() if ending is Ending.DEGENERATE else self._reported_usage(),
            error=self._error,
            fault=fault if ending is Ending.BROKEN else None,
            is_usage_partial=is_partial,
            streamed_characters=self._characters if is_partial else 0,
        )

    def release(self, advice: Advice | None) -> bytes:
        """A model hears advice in the next request, so none is written here."""
        if self.ends_early or (self._edits.wrap_up and self._skipped_last and self._stated is None):
            try:
                return self._closing()
            except UnreadableError:
                return b""
        return bytes(self._held) + self._unended + self._splitter.rest()

    def _takes_as_token(self, raw: bytes) -> bool:
        lone, decode = _lone_event(raw), self._decode_token
        try:
            if lone is None or decode is None or _CR in raw or not self._hear_token(decode(lone[1])):
                return False
        except (ValueError, RecursionError):
            return False
        if self._degenerate:
            self._end_early()
        return True

    def _hear_token(self, token: Any) -> bool:
        """Take note of it as `_read` would, or change nothing and say no."""
        return False

    def _end_early(self) -> None:
        if self._edits.end_degenerate and self._stated is None:
            self.answered = self.ends_early = True
            self._expects_token = False

    def _pass(self, event: Event) -> bytes:
        self._skipped_last = not event.whole
        if not event.whole:
            return b"" if self._edits.wrap_up else event.raw  # It may hold a call.
        try:
            return self._take(event, self._data(event))
        except UnreadableError:
            return event.raw

    def _data(self, event: Event) -> bytes:
        """The JSON that an event holds."""
        # Nearly every event ends with its only data line, which is several times cheaper to find like this.
        before, found, data = event.raw.partition(b"data: ")
        data = data.rstrip()
        if found and (not before or before[-1] == _LF) and b"data" not in before and _LF not in data:
            return data if _CR not in data else event.data
        return event.data

    def _take(self, event: Event, data: bytes) -> bytes:
        payload = decoded(data) if data else None
        return self._read(event, payload) if isinstance(payload, dict) else event.raw

    def _read_unended_event(self) -> None:
        """Some servers leave out the last blank line."""
        if (rest := self._splitter.rest()).strip() and not self._skipped_last:
            self._unended = self._pass(Event(rest))
        elif not (self._skipped_last and self._edits.wrap_up):
            self._unended = rest

    def _ending(self, message: Message, fault: Transport | None) -> Ending:
        if self._error:
            return Ending.FAILED
        is_repeating = self._text_watch.is_repeating or self._reasoning_watch.is_repeating
        if self._degenerate or (is_repeating and self._stated is Ending.CUT_OFF):
            return Ending.DEGENERATE
        if self._stated is not None:
            return _ending_of(message, self._stated)
        # The last event may have been there, and too long to read.
        return Ending.FINISHED if self._skipped_last and fault is None else Ending.BROKEN

    def _reported_usage(self) -> Usage | None:
        return self._usage

    def _usage_so_far(self) -> Usage:
        usage = self._reported_usage() or Usage()
        if self._stated is not None and usage.output_tokens:
            return usage
        # Repeated text can have very long tokens, but each piece of a stream holds at least one.
        floor = min(self._pieces, self._characters // _CHARACTERS_PER_TOKEN)
        return replace(usage, output_tokens=max(usage.output_tokens, floor))

    def _fail(self, error: object) -> None:
        self._error = encoded({"error": error})
        self._stated, self.answered = Ending.FAILED, True

    def _opening(self, text: str) -> str:
        """A piece of a wrap-up's text, as the client gets it."""
        was_opened, self._opened = self._opened, True
        return text if was_opened else opened(text)

    def _hear_text(self, text: str) -> None:
        self._add_output(text, self._text_watch, self._text)

    def _add_output(self, text: str, watch: RepetitionWatch, kept: bytearray | None = None) -> None:
        self._characters += len(text)
        self._pieces += bool(text)
        if watch.feed(text):
            self._degenerate = True
        if kept is not None and self._room > 0:
            data = text.encode()
            self._room -= len(data)
            kept += data

    def _has_room_for(self, size: int) -> bool:
        if self._room <= 0:
            return False
        self._room -= size + _ENTRY_BYTES
        return True

    @abstractmethod
    def _read(self, event: Event, payload: Object) -> bytes:
        """Take note of an event, and give what the client gets for it."""

    @abstractmethod
    def _message(self) -> Message: ...

    @abstractmethod
    def _closing(self) -> bytes:
        """Events that end the stream here: as cut off by length, or in a wrap-up with a plain stop."""


def _ending_of(message: Message, stated: Ending) -> Ending:
    """The provider's word on how an answer ended, checked against what the answer holds."""
    if stated is Ending.FINISHED and not (message.text.strip() or message.calls or message.results):
        return Ending.EMPTY
    return stated
