"""Cut a `text/event-stream` (WHATWG HTML 9.2), JSON lines or a JSON array into pieces, keeping every byte."""

import re

from msgspec import Struct

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n))(?:\r\n|\n|\r)")
_LONGEST_BLANK_LINE = 4
_CR = ord("\r")
_BOM = b"\xef\xbb\xbf"

_INSIDE_STRING = rb'(?:[^"\\]++|\\.)*+'
_TO_STRING_END = re.compile(_INSIDE_STRING, re.DOTALL)
_TO_NEXT_BRACE = re.compile(rb'(?:[^"{}]++|"%b")*+' % _INSIDE_STRING, re.DOTALL)
_QUOTE, _OPENING_BRACE = b'"{'


class Event(Struct, frozen=True, gc=False):
    raw: bytes  # As it came, with the blank line that ends it.
    whole: bool = True  # False for a piece of an event that is too long to read.
    goes_on: bool = False  # It is such a piece, and not the last.

    @property
    def name(self) -> str:
        return b"".join(self._values(b"event")[-1:]).decode("utf-8", "replace")

    @property
    def data(self) -> bytes:
        return b"\n".join(self._values(b"data"))

    def with_data(self, data: bytes) -> bytes:
        """The event's bytes with one line of other data. Its name, id and comments stay."""
        kept = [line for line in self._lines() if line and line.partition(b":")[0] != b"data"]
        return b"\n".join([*kept, b"data: " + data]) + b"\n\n"

    def _values(self, field: bytes) -> list[bytes]:
        parts = (line.partition(b":") for line in self._lines())
        return [value.removeprefix(b" ") for name, _, value in parts if name == field]

    def _lines(self) -> list[bytes]:
        return self.raw.removeprefix(_BOM).splitlines() if self.whole else []


def event_bytes(data: bytes, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + data + b"\n\n"


class EventSplitter:
    """The events that it gives, and then `rest()`, add up to exactly the bytes that it was fed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._overflowed = False

    @property
    def is_between_events(self) -> bool:
        return not (self._buffer or self._overflowed)

    def feed(self, chunk: bytes) -> list[Event]:
        if self.is_between_events and _CR not in chunk:
            *whole, rest = chunk.split(b"\n\n")
            if not rest:  # As in nearly every chunk of a live stream.
                return [Event(lines + b"\n\n") for lines in whole]
        buffer, events, start = self._buffer, [], 0
        searched = max(len(buffer) - _LONGEST_BLANK_LINE, 0)
        buffer += chunk
        for blank_line in _BLANK_LINE.finditer(buffer, searched):
            events.append(Event(bytes(buffer[start : blank_line.end()]), not self._overflowed))
            start, self._overflowed = blank_line.end(), False
        if len(buffer) - start > self._limit + _LONGEST_BLANK_LINE:
            end = len(buffer) - _LONGEST_BLANK_LINE
            events.append(Event(bytes(buffer[start:end]), whole=False, goes_on=True))
            start, self._overflowed = end, True
        self._buffer = buffer[start:] if start else buffer
        return events

    def rest(self) -> bytes:
        """Take the start of an event that has not ended."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        return rest


class LineSplitter:
    """Cuts newline-delimited JSON."""

    is_between_events = False  # It has lines, and no events.

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._overflowed = False

    def feed(self, chunk: bytes) -> list[Event]:
        *ended, rest = chunk.split(b"\n")
        lines = []
        for line in ended:
            lines.append(Event(self.rest() + line + b"\n", not self._overflowed))
            self._overflowed = False
        self._buffer += rest
        if len(self._buffer) > self._limit:
            lines.append(Event(self.rest(), whole=False, goes_on=True))
            self._overflowed = True
        return lines

    def rest(self) -> bytes:
        rest, self._buffer = bytes(self._buffer), bytearray()
        return rest


class ArraySplitter:
    """Cuts an array of objects. Each comes with the bracket or comma before it. A lone object is one."""

    is_between_events = False  # It has elements, and no events.

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._buffer = bytearray()
        self._scanned = 0
        self._depth = 0
        self._in_string = False
        self._overflowed = False

    def feed(self, chunk: bytes) -> list[Event]:
        self._buffer += chunk
        elements = []
        while self._scan():
            elements.append(Event(self._take(), not self._overflowed))
            self._overflowed = False
        if self._scanned > self._limit:
            elements.append(Event(self._take(), whole=False))
            self._overflowed = True
        return elements

    def rest(self) -> bytes:
        self._scanned = len(self._buffer)
        return self._take()

    def _take(self) -> bytes:
        taken = bytes(self._buffer[: self._scanned])
        del self._buffer[: self._scanned]
        self._scanned = 0
        return taken

    def _scan(self) -> bool:
        """Go on to the end of the next element, and say whether the buffer holds it."""
        buffer = self._buffer
        while True:
            skipped = (_TO_STRING_END if self._in_string else _TO_NEXT_BRACE).match(buffer, self._scanned)
            self._scanned = at = skipped.end() if skipped else self._scanned
            if at == len(buffer) or (self._in_string and buffer[at] != _QUOTE):
                return False
            self._scanned += 1
            if buffer[at] == _QUOTE:
                self._in_string = not self._in_string
            elif buffer[at] == _OPENING_BRACE:
                self._depth += 1
            else:
                self._depth = max(self._depth - 1, 0)
                if self._depth == 0:
                    return True
