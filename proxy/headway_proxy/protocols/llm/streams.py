"""What the APIs' answers share, streamed or whole."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol as Interface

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
    Role,
    UnreadableError,
    Usage,
)
from headway_proxy.protocols.llm.parsing import Object, as_text, decoded, encoded

# Notice output that has become one phrase, over and over.
#
# Only its length tells an endless answer from a table of like rows, so the bounds are far out.

_BLOCK = 1024  # Characters judged at a time.
_LONGEST_PHRASE = 16 * _BLOCK
_MOST_WHITESPACE = 8 * _BLOCK
_MOST_REPEATED = 256 * _BLOCK  # 6,000 rows of 40 characters, or 64,000 tokens.
_MOST_SIGNED = 2048 * _BLOCK  # Past any token limit.
_MOST_SENTENCES = 1024
_MOST_PROSE = 16 * _BLOCK
_LEAST_SUSPECT = 2 * _BLOCK
_LEAST_REPEATS = 8  # An answer may well hold the same file twice.
_SENTENCE_END = re.compile(r"[^\W\d_](?:[.!?]\s|。)")
_NOT_PROSE = re.compile(r"[^\w\s.,;:!?'\u2019\u2026\u3001\u3002\uff0c-]|[\d_]")


class RepetitionWatch:
    """Takes linear time and constant space, and judges alike however the text is cut into pieces."""

    def __init__(self, *, is_data: bool = False, is_signed: bool = False) -> None:
        """Sentences in data may be a file's content. Signed text is of no use unless its provider ends it."""
        self._is_data, self._is_signed = is_data, is_signed
        self._pending = ""
        self._recent = ""
        self._repeated = 0
        self._blank = 0

    @property
    def is_repeating(self) -> bool:
        """The text ends in repetition, which is a fault only if it went on until the token limit."""
        if self._repeated < _LEAST_SUSPECT:
            return False
        backwards = self._recent[::-1]
        return self._repeated >= _LEAST_REPEATS * backwards.find(backwards[:_BLOCK], 1)

    def feed(self, text: str) -> bool:
        """Whether the output degenerated in this piece."""
        self._pending = pending = self._pending + text
        if len(pending) < _BLOCK:
            return False
        end = len(pending) - len(pending) % _BLOCK
        self._pending = pending[end:]
        return any(self._judge(pending[start : start + _BLOCK]) for start in range(0, end, _BLOCK))

    def _judge(self, block: str) -> bool:
        self._blank = self._blank + _BLOCK if block.isspace() and not self._is_signed else 0
        earlier = self._recent[-_LONGEST_PHRASE:]
        self._recent = recent = earlier + block
        if recent.find(block) == len(earlier):
            self._repeated = 0
            return self._blank >= _MOST_WHITESPACE
        self._repeated += _BLOCK
        if self._is_signed:
            return self._repeated >= _MOST_SIGNED
        if self._repeated >= _MOST_REPEATED or self._blank >= _MOST_WHITESPACE:
            return True
        if self._is_data or self._repeated < _MOST_PROSE:
            return False
        period = block.find(block[: _BLOCK // 2], 1)
        if not 0 < period * _MOST_SENTENCES <= self._repeated or recent[period:] != recent[:-period]:
            return False
        return _SENTENCE_END.search(block) is not None and _NOT_PROSE.search(block) is None


# What the dialects' answers share, streamed or whole.


def opened(text: str) -> str:
    """The text of a wrap-up answer, or its first piece."""
    return f"{STOPPED_LINE}\n\n{text}" if text else STOPPED_LINE


def joined(messages: Iterable[Message]) -> Message:
    parts = list(messages)
    return Message(
        Role.MODEL,
        "".join(part.text for part in parts),
        tuple(call for part in parts for call in part.calls),
        tuple(result for part in parts for result in part.results),
    )


def ending_of(message: Message, stated: Ending) -> Ending:
    """The provider's word on how an answer ended, checked against what the answer holds."""
    if stated is Ending.FINISHED and not (message.text.strip() or message.calls or message.results):
        return Ending.EMPTY
    return stated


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
        ending = ending_of(message, stated)
    error_json = encoded({"error": error}) if error else b""
    return Completion(ending, message, completion_id, as_text(model), usage, error_json)


# What the dialects' stream readers share: forwarding, holding the last event, and the ending.

_CR, _LF = b"\r\n"
_CHARACTERS_PER_TOKEN = 4
_ENTRY_BYTES = 256  # Charged for each call or block, so that endless empty ones fill the limit too.
_lone_event = re.compile(rb"(?:event: .*+\n)?data: (\{.*+)\n\n").fullmatch


class Splitter(Interface):
    @property
    def is_between_events(self) -> bool: ...

    def feed(self, chunk: bytes) -> list[Event]: ...

    def rest(self) -> bytes: ...


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_event_stream(content_type: str) -> bool:
    return media_type(content_type) == "text/event-stream"


class CompletionStream(ABC):
    """Its answer is what the model said, also where the client is given something else."""

    def __init__(self, edits: Edits, limit: int) -> None:
        self.rewrites = edits.wrap_up
        self.answered = False
        self.ends_early = False
        self._edits = edits
        self._splitter: Splitter = EventSplitter(limit)
        self._takes_tokens = not edits.wrap_up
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
        self._text_watch = RepetitionWatch()
        self._reasoning_watch = RepetitionWatch()
        self._arguments_watch = RepetitionWatch(is_data=True)

    def feed(self, chunk: bytes) -> bytes:
        if self._expects_token and self._takes_as_token(chunk):
            return chunk
        forwarded = b""
        for event in self._splitter.feed(chunk):
            if self.answered:
                if not self.ends_early:
                    self._held += event.raw
                continue
            if self._takes_tokens and event.whole and self._takes_as_token(event.raw):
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
        is_plain = self._takes_tokens and not (self.answered or self._skipped_last)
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
            id="" if self.ends_early else self._id,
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
        """The short way, for the bytes of one event that only adds to the answer, as nearly all do."""
        lone = _lone_event(raw)
        try:
            if lone is None or _CR in raw or not self._read_token(lone[1]):
                return False
        except (ValueError, RecursionError):
            return False
        if self._degenerate:
            self._end_early()
        return True

    def _read_token(self, data: bytes) -> bool:
        """Take note of such an event as `_read` would. For any other, change nothing: say no, or raise."""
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
            return ending_of(message, self._stated)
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

    def _hear_text(self, text: str) -> None:
        self._hear(text, self._text_watch, self._text)

    def _hear(self, text: str, watch: RepetitionWatch, kept: bytearray | None = None) -> None:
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
